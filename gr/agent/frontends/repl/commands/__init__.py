"""The slash commands. A function's docstring is its help, and what it returns is sent as a prompt."""

import functools
import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from gr.agent.frontends.repl.state import ReplState
from protocol.config.load import nearest
from protocol.errors import GraithError

CommandHandler = Callable[[ReplState, str], Awaitable[str | None]]
ArgumentCompleter = Callable[[ReplState], Iterable[str]]


class SlashCommand(NamedTuple):
    run: CommandHandler
    usage: str
    summary: str
    immediate: bool = False  # It need not wait for a turn to end.
    completions: ArgumentCompleter = lambda repl: ()  # What its argument completes to.


class ExitRepl(Exception):
    pass


COMMANDS: dict[str, SlashCommand] = {}
_ALIASES = {"quit": "exit", "new": "clear"}


def command(
    name: str, usage: str = "", immediate: bool = False, completions: ArgumentCompleter = lambda repl: ()
) -> Callable[[CommandHandler], CommandHandler]:
    def register(function: CommandHandler) -> CommandHandler:
        if name in COMMANDS:
            raise TypeError(f"/{name} is defined twice")
        if not (summary := function.__doc__):
            raise TypeError(f"/{name} needs a docstring, which is its help")
        COMMANDS[name] = SlashCommand(function, f"/{name} {usage}".strip(), summary, immediate, completions)
        return function

    return register


@functools.cache
def all_commands() -> dict[str, SlashCommand]:
    """Import every module of this package, and return the commands in the order of their names.

    The modules are not imported sooner, so that the prompt appears first.
    """
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(COMMANDS.items()))


def find(name: str, custom: Iterable[str] = ()) -> SlashCommand:
    known = all_commands()
    if found := known.get(_ALIASES.get(name, name)):
        return found
    raise GraithError(
        "usage", f"there is no command /{name}", nearest(name, [*known, *custom]) or "/help lists them"
    )
