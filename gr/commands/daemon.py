import contextlib
import os
import signal
import socket
import sys
import time

import click

from gr.client.local import LocalConnector
from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import Invocation, Output, global_options, pass_client, pass_invocation
from protocol.client import Client
from protocol.environment import session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages.daemon import DaemonStatus, GetDaemonStatus, ReloadConfig, RestartDaemon, StopDaemon
from protocol.paths import is_locked, tilde

_POLL = 0.05


@gr_group("daemon", HelpSection.GRAITH, hosts="run_there_for_person")
@global_options
def command() -> None:
    """Control the daemon. Any other command starts it."""


@command.command()
@pass_invocation
def start(invocation: Invocation) -> Output:
    """Start the daemon, unless it is running."""
    _resume_suspended(invocation.local)
    with invocation.local.connect() as client:
        return _describe(client.request(GetDaemonStatus()))


@command.command()
@pass_invocation
def run(invocation: Invocation) -> None:
    """Start the daemon and stay until it stops, for systemd or launchd.

    It outlasts `gr daemon restart`. SIGTERM or Ctrl+C stops the daemon and every agent.
    """
    if session_token():
        raise GraithError("forbidden", "a session cannot run the daemon", "run this outside graith")
    connector = invocation.local
    manager = os.environ.pop("NOTIFY_SOCKET", "")  # Or an agent's programs would report to it too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with connector.connect() as client:
            invocation.print(_describe(client.request(GetDaemonStatus())))
        _tell_systemd(manager, b"READY=1")
        _await_end(connector)
    except KeyboardInterrupt:
        with contextlib.suppress(Disconnected):  # At a shutdown it has had a signal of its own.
            if running := _running(connector):
                _stop(connector, running)
        return
    if connector.paths.socket.exists():  # A daemon that is stopped takes it away.
        raise GraithError(
            "daemon_down", "the daemon and its keeper died", f"see {tilde(connector.paths.log)}"
        )


@command.command()
@pass_invocation
def status(invocation: Invocation) -> Output:
    """Say whether the daemon is running. This never starts it."""
    client = invocation.local.dial_if_alive()
    return _describe(client.request(GetDaemonStatus()) if client else _down(invocation.local))


@command.command()
@pass_invocation
def stop(invocation: Invocation) -> Output:
    """Stop the daemon and every agent. `gr restart --all` resumes them."""
    connector = invocation.local
    client = _running(connector)
    if client:
        connector.check_config()
        _stop(connector, client)
    return Output(_down(connector), "Stopped the daemon." if client else "The daemon is not running.")


@command.command()
@click.option("--force", is_flag=True, help="Stop the agents and the keeper too.")
@pass_invocation
def restart(invocation: Invocation, force: bool) -> Output:
    """Restart the daemon with the current code and config. Agents keep running."""
    connector = invocation.local
    if client := _running(connector):
        assert connector.hello
        if force:
            connector.config = connector.config or connector.hello.config_path
            connector.run_daemon("--check")
            _stop(connector, client)
        else:
            connector.check_config()
            client.request(RestartDaemon(sys.executable))
            _await_exit(client)
            with contextlib.suppress(GraithError):  # If the keeper cannot start it, `connect` finds out why.
                connector.reconnect(timeout=5).close()
    return _describe(connector.connect().request(GetDaemonStatus()), "Restarted the daemon")


@command.command()
@click.option("--no-start", is_flag=True, help="Only if the daemon is running.")
@pass_invocation
def stdio(invocation: Invocation, no_start: bool) -> None:
    """Join standard input and output to the daemon. `gr --host` runs this through ssh."""
    from gr.client.hosts.stdio import serve

    click.get_current_context().exit(serve(not no_start, invocation.local.config))


@command.command()
@pass_client
def reload(client: Client) -> Output:
    """Read the config file again. If it is bad, the old config stays."""
    return Output(client.request(ReloadConfig()), "Reloaded the config.")


def _alive(connector: LocalConnector) -> bool:
    """A keeper alone counts: it holds the agents, and starts the next daemon."""
    return is_locked(connector.paths.keeper_lock) or is_locked(connector.paths.daemon_lock)


def _resume_suspended(connector: LocalConnector) -> None:
    if _alive(connector) and not session_token():
        from gr.client.suspended import resume_holders

        resume_holders(connector.paths.daemon_lock, connector.paths.keeper_lock)


def _await_end(connector: LocalConnector) -> None:
    while _alive(connector):
        with contextlib.suppress(GraithError, OSError):  # The locks say whether it is over.
            if client := connector.dial(any_version=True):
                with client:
                    client.request(GetDaemonStatus())  # A daemon that leaves waits for a first request.
                    _await_exit(client)
        time.sleep(_POLL)


def _tell_systemd(address: str, state: bytes) -> None:
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.sendto(state, "\0" + address[1:] if address.startswith("@") else address)


def _running(connector: LocalConnector) -> Client | None:
    """A keeper's agents can be stopped only through a daemon, so one is started for it."""
    _resume_suspended(connector)
    alive = _alive(connector)
    return connector.dial(any_version=True) or (connector.connect(any_version=True) if alive else None)


def _stop(connector: LocalConnector, client: Client) -> None:
    client.request(StopDaemon())
    _await_exit(client)
    # A process's descriptors close one by one, and the socket may go a moment before the lock.
    deadline = time.monotonic() + 1
    while is_locked(connector.paths.daemon_lock) and time.monotonic() < deadline:
        time.sleep(0.005)


def _await_exit(client: Client) -> None:
    with client, contextlib.suppress(Disconnected):
        while True:
            client.next()


def _down(connector: LocalConnector) -> DaemonStatus:
    return DaemonStatus(False, None, None, None, connector.socket)


def _describe(status: DaemonStatus, running: str = "The daemon is running") -> Output:
    details = f"pid {status.pid}, keeper {status.keeper_pid}, version {status.version}"
    return Output(status, f"{running} ({details})." if status.running else "The daemon is not running.")
