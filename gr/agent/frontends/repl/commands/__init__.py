"""The built-in slash commands.

A command is an async function with the `@command` decorator, in any module of this package. Its docstring is
its help. If it returns text, that is sent to the model as a prompt.
"""

import functools
import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from gr.agent.frontends.repl.state import ReplState
from protocol.config.load import did_you_mean
from protocol.errors import GraithError

CommandHandler = Callable[[ReplState, str], Awaitable[str | None]]
ArgumentCompleter = Callable[[ReplState], Iterable[str]]


class SlashCommand(NamedTuple):
    run: CommandHandler
    usage: str
    summary: str
    immediate: bool = False  # An immediate command does not wait for the turn to end.
    completions: ArgumentCompleter = lambda repl: ()  # This gives the completions for the command's argument.


class ExitRepl(Exception):
    """A command raises this to end the interactive agent."""


COMMANDS: dict[str, SlashCommand] = {}
_ALIASES = {"quit": "exit", "new": "clear"}


def command(
    name: str, usage: str = "", immediate: bool = False, completions: ArgumentCompleter = lambda repl: ()
) -> Callable[[CommandHandler], CommandHandler]:
    """Register the decorated function as `/name`. `usage` describes its arguments in the help."""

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
    """Import every module of this package, and return the built-in slash commands, sorted by name.

    The modules are not imported sooner, so that the input prompt is drawn without waiting for them.
    """
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(sorted(COMMANDS.items()))


def find(name: str, custom: Iterable[str] = ()) -> SlashCommand:
    """Return a built-in slash command by its name or alias.

    If there is none, raise an error that suggests a similar name, from the built-in ones or `custom`.
    """
    known = all_commands()
    if found := known.get(_ALIASES.get(name, name)):
        return found
    raise GraithError(
        "usage", f"there is no command /{name}", did_you_mean(name, [*known, *custom]) or "/help lists them"
    )
