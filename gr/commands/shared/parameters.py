"""The parameter types, arguments and options that several commands share."""

import contextlib
from typing import IO, TYPE_CHECKING

import click

from gr.completion import candidates
from protocol.durations import parse_duration
from protocol.errors import GraithError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class SessionType(click.types.StringParamType):
    """The type of a parameter that names a session.

    Tab completes the name, and a `HOST:` prefix in it sends the command to that host.
    """

    name = "session"

    def __init__(self, completer: candidates.Completer) -> None:
        self._completer = completer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem[str]]":
        from click.shell_completion import CompletionItem

        return [CompletionItem(name) for name in self._completer(ctx, param, incomplete)]


class TextType(click.types.StringParamType):
    """The type of a parameter that does not choose the host, even if it looks like `HOST:NAME`.

    A test fails on an argument that has no type, so that nobody forgets to choose between this and `SESSION`.
    """


SESSION = SessionType(candidates.sessions)
SESSION_OR_FAN_OUT = SessionType(candidates.sessions_and_fan_outs)
DELETED_SESSION = SessionType(candidates.deleted_sessions)
DELETED_SESSION_OR_FAN_OUT = SessionType(candidates.deleted_sessions_and_fan_outs)
TEXT = TextType()
TEXT_FILE = click.File(encoding="utf-8-sig")  # It may have a BOM, and either kind of line ending.


def named_sessions(context: click.Context) -> list[str]:
    """Return every session name that the command was given."""
    values = (context.params[str(x.name)] for x in context.command.params if isinstance(x.type, SessionType))
    return [name for value in values if value for name in (value if isinstance(value, tuple) else [value])]


def duration(text: str) -> float:
    """Parse a duration such as 30m into seconds. A bare number means seconds, as for timeout(1)."""
    return parse_duration(text if text[-1:].isalpha() else f"{text}s")


def dollars(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (amount := float(text.removeprefix("$"))) <= 1e9:
            return amount
    shell = "" if text else "; a shell takes $5 for a variable unless it is in single quotes"
    raise ValueError(f"{text!r} is not an amount such as '$5' or 0.50{shell}")


def read_text(file: IO[str], limit: int) -> str:
    """Read at most one character more than `limit`, so that a huge or endless file can be refused at once."""
    try:
        return file.read(limit + 1)
    except UnicodeDecodeError:
        raise GraithError("invalid", f"{file.name} is not UTF-8 text", "save it as UTF-8") from None


session_argument = click.argument("session", type=SESSION)
sessions_argument = click.argument("sessions", type=SESSION_OR_FAN_OUT, nargs=-1, required=True)
timeout_option = click.option(
    "--timeout", type=duration, help="Give up after this long, such as 30s, and exit with code 124."
)
