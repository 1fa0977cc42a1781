"""The state of one run of `gr`: its global flags, its connection to a daemon, and how it prints."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import click
import msgspec

from gr.client.connector import Connector, host_of
from gr.client.local import LocalConnector
from gr.commands.shared.parameters import named_sessions
from gr.completion import candidates
from protocol.environment import AGENT_MARKERS
from protocol.errors import GraithError
from protocol.messages import Error, Notice, Reply, Request
from protocol.text import inert_block, inert_line

_Function = TypeVar("_Function", bound=Callable[..., Any])


class CommandOutput(NamedTuple):
    """A command's result: `value` is printed as JSON for scripts, and `text` for people."""

    value: object
    text: str
    styled: bool = False  # The command has escaped the text itself, and added colours that must be kept.


class Invocation:
    """One run of `gr`. Every command receives it from `pass_invocation`."""

    def __init__(self, args: list[str]) -> None:
        self.args = args
        self.host: str | None = None  # The value of --host.
        forced = os.environ.get("GR_AGENT_MODE", "").lower()
        detected = any(os.environ.get(name) for name in AGENT_MARKERS)
        self.agent_mode = forced not in ("0", "false", "no") if forced else detected
        self.json = self.agent_mode
        self.local = LocalConnector(self.notice)
        self.connector: Connector = self.local  # The connector for the host that the command is for.
        self._progress = ""

    @property
    def has_terminal(self) -> bool:
        return os.isatty(0) and os.isatty(1)

    def select_host(self, *sessions: str) -> None:
        """Point `connector` at the host that --host or the names of `sessions` refer to.

        If the command has to run on that host, ssh replaces this process, and this does not return.
        """
        if self.host is not None or any(map(host_of, sessions)):
            from gr.commands.shared.host_routing import route

            self.connector = route(self.local, self.host, [*sessions], self.args, self.json)

    def ask_hosts(
        self, request: Request[Reply], everywhere: bool, start: bool = False
    ) -> tuple[list[Reply], dict[str, object]]:
        """Send a request to the command's host and, with `everywhere`, to all the other hosts too.

        Return the replies, and the fields to add to the JSON output to say which hosts could not be reached.
        """
        with self.connector.connect() as client:
            if not (everywhere and self.connector.other_hosts):
                return [client.request(request)], {}
            from gr.client.hosts.all_hosts import HostSurvey

            survey = HostSurvey([*map(self.connector.remote, self.connector.other_hosts)], request, start)
            own, (replies, states) = client.request(request), survey.finish()
        for state in states:
            if state.problem:
                self.notice(Notice(state.problem))
        return [own, *replies.values()], {"hosts": [state.as_json() for state in states]}

    def require_terminal(self, what: str, instead: str) -> None:
        if not self.has_terminal:
            raise GraithError("no_terminal", f"{what} needs a terminal", instead)

    def print(self, output: CommandOutput) -> None:
        self._clear_progress()
        if self.json:
            click.echo(msgspec.json.encode(output.value))
        elif output.text:
            click.echo(output.text if output.styled else inert_block(output.text))

    def notice(self, notice: Notice) -> None:
        """Print a notice to stderr. On a terminal, each progress line replaces the one before."""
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
        """Print an error, and return the exit code for it."""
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
    """Add the global flags. Every command has them, so that they work before and after its name."""
    option = functools.partial(click.option, expose_value=False, callback=_set_global)
    config = click.Path(exists=True, dir_okay=False)
    function = option(
        "--config", type=config, help="Use this config file, also for a daemon that gr starts."
    )(function)
    function = option(
        "--host", metavar="NAME", shell_complete=candidates.hosts, help="Run the command for this host."
    )(function)
    function = option("--agent-mode", is_flag=True, help="Print JSON, and never attach unless told to.")(
        function
    )
    return option("--json", is_flag=True, help="Print JSON.")(function)


def pass_invocation(function: Callable[..., CommandOutput | None]) -> Callable[..., None]:
    """Decorate a command so that it has the global flags and gets the `Invocation`. Its result is printed.

    The host is chosen first, so a command that has to run on another host is not called on this one.
    """

    @global_options
    @click.pass_obj
    @functools.wraps(function)
    def call(invocation: Invocation, /, **parameters: object) -> None:
        invocation.connector.prefix_names = not invocation.json
        invocation.select_host(*named_sessions(click.get_current_context()))
        if output := function(invocation, **parameters):
            invocation.print(output)

    return call


def pass_client(function: Callable[..., CommandOutput]) -> Callable[..., None]:
    """Decorate a command so that it gets a client for its host's daemon. Its result is printed.

    The daemon is started if it is not running.
    """

    @pass_invocation
    @functools.wraps(function)
    def call(invocation: Invocation, **parameters: object) -> CommandOutput:
        with invocation.connector.connect() as client:
            return function(client, **parameters)

    return call
