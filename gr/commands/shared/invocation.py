"""One run of `gr`: its global flags, its way to the daemon, and how it prints."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeVar

import click
import msgspec

from gr.client.connector import Connector, host_of
from gr.completion import candidates
from protocol.durations import parse_duration
from protocol.environment import AGENT_MARKERS
from protocol.errors import GraithError
from protocol.messages import Error, Notice, Reply, Request
from protocol.text import inert_block, inert_line

_Function = TypeVar("_Function", bound=Callable[..., Any])


_NAMING = (
    "session",
    "sessions",
    "source",
    "target",
    "names",
    "share_worktree",
)  # Parameters that name sessions.


class Output(NamedTuple):
    """A command's result, for scripts and for people."""

    value: object
    text: str
    styled: bool = False  # The text is inert already, but for colours that the command gave it.


class Invocation:
    def __init__(self, args: list[str]) -> None:
        self.args = args
        self.host: str | None = None  # As --host gave it.
        forced = os.environ.get("GR_AGENT_MODE", "").lower()
        detected = any(os.environ.get(name) for name in AGENT_MARKERS)
        self.agent_mode = forced not in ("0", "false", "no") if forced else detected
        self.json = self.agent_mode
        self.connector = Connector(self.notice)
        self._progress = ""

    @property
    def has_terminal(self) -> bool:
        return os.isatty(0) and os.isatty(1)

    def turn_to(self, *sessions: str) -> None:
        """From here on, `connector` is for the host that --host or their names give."""
        if self.host is not None or any(map(host_of, sessions)):
            from gr.commands.shared.host_routing import turn_to_host

            turn_to_host(self, [*sessions])

    def ask_around(
        self, request: Request[Reply], everywhere: bool, start: bool = False
    ) -> tuple[list[Reply], dict[str, object]]:
        """This host's reply and those of the others; and what to add to the JSON, to say which are down."""
        with self.connector.connect() as client:
            if not (everywhere and self.connector.others):
                return [client.request(request)], {}
            from gr.client.hosts.all_hosts import Survey

            survey = Survey([*map(self.connector.remote, self.connector.others)], request, start)
            own, (replies, states) = client.request(request), survey.finish()
        for state in states:
            if state.problem:
                self.notice(Notice(state.problem))
        return [own, *replies.values()], {"hosts": [state.as_json() for state in states]}

    def require_terminal(self, what: str, instead: str) -> None:
        if not self.has_terminal:
            raise GraithError("no_terminal", f"{what} needs a terminal", instead)

    def print(self, output: Output) -> None:
        self._clear_progress()
        if self.json:
            click.echo(msgspec.json.encode(output.value))
        elif output.text:
            click.echo(output.text if output.styled else inert_block(output.text))

    def notice(self, notice: Notice) -> None:
        text = inert_line(notice.text)
        if notice.level != "progress":
            self._clear_progress()
            click.echo(f"warning: {text}" if notice.level == "warning" else text, err=True)
            return
        step = text.partition(":")[0]
        if os.isatty(2):
            click.echo(f"\r\x1b[K{text[: (os.get_terminal_size(2).columns or 80) - 2]}…", err=True, nl=False)
        elif step != self._progress:
            click.echo(f"{step}…", err=True)
        self._progress = step

    def fail(self, error: GraithError) -> int:
        self._clear_progress()
        if self.json:
            texts = (text.encode(errors="replace").decode() for text in (error.message, error.hint))
            click.echo(msgspec.json.encode({"error": Error(error.code, *texts)}))
        else:
            click.echo(f"gr: {inert_line(str(error))}", err=True)
        return error.exit_code

    def _clear_progress(self) -> None:
        if self._progress and os.isatty(2):
            click.echo("\r\x1b[K", err=True, nl=False)
        self._progress = ""


def _set_global(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    invocation: Invocation = context.obj
    if isinstance(value, str) and option.name == "host":
        invocation.host = value
    elif isinstance(value, str):
        invocation.connector.config = os.path.abspath(value)
    elif value:
        invocation.json = True
        invocation.agent_mode |= option.name == "agent_mode"


def global_options(function: _Function) -> _Function:
    """On every command, so that they work before and after its name."""
    option = functools.partial(click.option, expose_value=False, callback=_set_global)
    config = click.Path(exists=True, dir_okay=False)
    function = option("--config", type=config, help="The config file for a daemon that this starts.")(
        function
    )
    function = option(
        "--host", metavar="NAME", shell_complete=candidates.hosts, help="The machine that it is for."
    )(function)
    function = option("--agent-mode", is_flag=True, help="Print JSON, and never attach unasked.")(function)
    return option("--json", is_flag=True, help="Print JSON.")(function)


def pass_invocation(function: Callable[..., Output | None]) -> Callable[..., None]:
    """Call a command with the `Invocation`, and print what it returns."""

    @global_options
    @click.pass_obj
    @functools.wraps(function)
    def call(invocation: Invocation, /, **parameters: object) -> None:
        given = (parameters.get(name) or () for name in _NAMING)
        invocation.connector.labels = not invocation.json
        invocation.turn_to(
            *(name for each in given for name in (each if isinstance(each, tuple) else [str(each)]))
        )
        if output := function(invocation, **parameters):
            invocation.print(output)

    return call


def pass_client(function: Callable[..., Output]) -> Callable[..., None]:
    """Like `pass_invocation`, for a command that needs only the daemon."""

    @pass_invocation
    @functools.wraps(function)
    def call(invocation: Invocation, **parameters: object) -> Output:
        with invocation.connector.connect() as client:
            return function(client, **parameters)

    return call


def duration(text: str) -> float:
    """A bare number is seconds, as for timeout(1)."""
    return parse_duration(text if text[-1:].isalpha() else f"{text}s")


def dollars(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (amount := float(text.removeprefix("$"))) <= 1e9:
            return amount
    shell = "" if text else "; a shell takes $5 for a variable unless it is in single quotes"
    raise ValueError(f"{text!r} is not an amount such as '$5' or 0.50{shell}")


session_argument = click.argument("session", shell_complete=candidates.sessions)
timeout_option = click.option(
    "--timeout", type=duration, help="Give up after this long, such as 30s, with code 124."
)

# As people save them: with or without a BOM, and with either kind of line end.
TEXT_FILE = click.File(encoding="utf-8-sig")


def read_text(file: IO[str], limit: int) -> str:
    """Stops just past `limit`, so that a huge or endless file is refused at once."""
    try:
        return file.read(limit + 1)
    except UnicodeDecodeError:
        raise GraithError("invalid", f"{file.name} is not UTF-8 text", "save it as UTF-8") from None
