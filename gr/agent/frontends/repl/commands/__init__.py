"""The slash commands. A function's docstring is its help, and what it returns is sent as a prompt."""

import importlib
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from gr.agent.frontends.repl.state import Sitting
from protocol.config.load import nearest
from protocol.errors import GraithError

Function = Callable[[Sitting, str], Awaitable[str | None]]
Words = Callable[[Sitting], Iterable[str]]


class Command(NamedTuple):
    run: Function
    usage: str
    summary: str
    at_once: bool = False  # It need not wait for a turn to end.
    words: Words = lambda sitting: ()  # What its argument completes to.


class Leave(Exception):
    pass


COMMANDS: dict[str, Command] = {}
_ALIASES = {"quit": "exit", "new": "clear"}
_MODULES = "basics", "customization", "goal", "delegation", "recall", "mcp", "lsp", "sandbox", "help"


def command(
    name: str, usage: str = "", at_once: bool = False, words: Words = lambda sitting: ()
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMMANDS[name] = Command(function, f"/{name} {usage}".strip(), function.__doc__ or "", at_once, words)
        return function

    return register


def every() -> dict[str, Command]:
    for module in _MODULES:  # Only now, so that the prompt is up first.
        importlib.import_module(f"{__name__}.{module}")
    return COMMANDS


def find(name: str, theirs: Iterable[str] = ()) -> Command:
    known = every()
    if found := known.get(_ALIASES.get(name, name)):
        return found
    raise GraithError(
        "usage", f"there is no command /{name}", nearest(name, [*known, *theirs]) or "/help lists them"
    )
