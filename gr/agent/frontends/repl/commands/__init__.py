"""The slash commands. A function's docstring is its help, and what it returns is sent as a prompt."""

import importlib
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
_MODULES = "basics", "customization", "goal", "delegation", "recall", "mcp", "lsp", "sandbox", "help"


def command(
    name: str, usage: str = "", immediate: bool = False, completions: ArgumentCompleter = lambda repl: ()
) -> Callable[[CommandHandler], CommandHandler]:
    def register(function: CommandHandler) -> CommandHandler:
        COMMANDS[name] = SlashCommand(
            function, f"/{name} {usage}".strip(), function.__doc__ or "", immediate, completions
        )
        return function

    return register


def all_commands() -> dict[str, SlashCommand]:
    for module in _MODULES:  # Only now, so that the prompt is up first.
        importlib.import_module(f"{__name__}.{module}")
    return COMMANDS


def find(name: str, custom: Iterable[str] = ()) -> SlashCommand:
    known = all_commands()
    if found := known.get(_ALIASES.get(name, name)):
        return found
    raise GraithError(
        "usage", f"there is no command /{name}", nearest(name, [*known, *custom]) or "/help lists them"
    )
