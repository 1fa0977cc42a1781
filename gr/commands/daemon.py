import contextlib
import os
import signal
import socket
import sys
import time

import click

from gr.client.local import LocalConnector
from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import (
    CommandOutput,
    Invocation,
    global_options,
    pass_client,
    pass_invocation,
)
from protocol.client import Client
from protocol.environment import session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages.daemon import DaemonStatus, GetDaemonStatus, ReloadConfig, RestartDaemon, StopDaemon
from protocol.paths import is_locked, tilde

_POLL_INTERVAL = 0.05


@gr_group("daemon", HelpSection.GRAITH, hosts="run_there_for_person")
@global_options
def command() -> None:
    """Start, stop or inspect the daemon.

    Commands that need the daemon start it by themselves.
    """


@command.command()
@pass_invocation
def start(invocation: Invocation) -> CommandOutput:
    """Start the daemon, unless it is running."""
    _resume_suspended(invocation.local)
    with invocation.local.connect() as client:
        return _describe(client.request(GetDaemonStatus()))


@command.command()
@pass_invocation
def run(invocation: Invocation) -> None:
    """Run the daemon in the foreground, for systemd or launchd.

    This command keeps running through `gr daemon restart`. SIGTERM or Ctrl+C stops the daemon and every
    agent.
    """
    if session_token():
        raise GraithError("forbidden", "a session cannot run the daemon", "run this outside graith")
    connector = invocation.local
    # The variable is removed so that agents' programs do not report to systemd too.
    manager = os.environ.pop("NOTIFY_SOCKET", "")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with connector.connect() as client:
            invocation.print(_describe(client.request(GetDaemonStatus())))
        _tell_systemd(manager, b"READY=1")
        _wait_until_stopped(connector)
    except KeyboardInterrupt:
        with contextlib.suppress(Disconnected):  # At a system shutdown, the daemon has had its own signal.
            if running := _connect_if_alive(connector):
                _stop(connector, running)
        return
    if connector.paths.socket.exists():  # A daemon that stops cleanly removes its socket.
        raise GraithError(
            "daemon_down", "the daemon and its keeper died", f"see {tilde(connector.paths.log)}"
        )


@command.command()
@pass_invocation
def status(invocation: Invocation) -> CommandOutput:
    """Say whether the daemon is running. This never starts it."""
    client = invocation.local.dial_if_alive()
    return _describe(client.request(GetDaemonStatus()) if client else _stopped_status(invocation.local))


@command.command()
@pass_invocation
def stop(invocation: Invocation) -> CommandOutput:
    """Stop the daemon and every agent.

    `gr restart --all` resumes the agents.
    """
    connector = invocation.local
    client = _connect_if_alive(connector)
    if client:
        connector.check_config()
        _stop(connector, client)
    return CommandOutput(
        _stopped_status(connector), "Stopped the daemon." if client else "The daemon is not running."
    )


@command.command()
@click.option("--force", is_flag=True, help="Stop the agents and the keeper too.")
@pass_invocation
def restart(invocation: Invocation, force: bool) -> CommandOutput:
    """Restart the daemon with the current code and config.

    The agents keep running.
    """
    connector = invocation.local
    if client := _connect_if_alive(connector):
        assert connector.handshake
        if force:
            connector.config = connector.config or connector.handshake.config_path
            connector.run_daemon("--check")
            _stop(connector, client)
        else:
            connector.check_config()
            client.request(RestartDaemon(sys.executable))
            _wait_for_disconnect(client)
            with contextlib.suppress(GraithError):  # If the keeper cannot start it, `connect` finds out why.
                connector.reconnect(timeout=5).close()
    return _describe(connector.connect().request(GetDaemonStatus()), "Restarted the daemon")


@command.command()
@click.option("--no-start", is_flag=True, help="Do not start the daemon if it is not running.")
@pass_invocation
def stdio(invocation: Invocation, no_start: bool) -> None:
    """Connect standard input and output to the daemon.

    `gr --host` runs this on the other machine, through ssh.
    """
    from gr.client.hosts.stdio import serve

    click.get_current_context().exit(serve(not no_start, invocation.local.config))


@command.command()
@pass_client
def reload(client: Client) -> CommandOutput:
    """Read the config file again.

    If the file has an error, the daemon keeps the old config.
    """
    return CommandOutput(client.request(ReloadConfig()), "Reloaded the config.")


def _is_alive(connector: LocalConnector) -> bool:
    """Whether the daemon is running, or its keeper, which holds the agents and starts the next daemon."""
    return is_locked(connector.paths.keeper_lock) or is_locked(connector.paths.daemon_lock)


def _resume_suspended(connector: LocalConnector) -> None:
    if _is_alive(connector) and not session_token():
        from gr.client.suspended import resume_holders

        resume_holders(connector.paths.daemon_lock, connector.paths.keeper_lock)


def _wait_until_stopped(connector: LocalConnector) -> None:
    """Block until both the daemon and its keeper have gone, following the daemon through restarts."""
    while _is_alive(connector):
        with contextlib.suppress(GraithError, OSError):  # Only the locks decide whether it has stopped.
            if client := connector.dial(any_version=True):
                with client:
                    # An exiting daemon waits for each connection's first request.
                    client.request(GetDaemonStatus())
                    _wait_for_disconnect(client)
        time.sleep(_POLL_INTERVAL)


def _tell_systemd(address: str, state: bytes) -> None:
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, contextlib.suppress(OSError):
            manager.sendto(state, "\0" + address[1:] if address.startswith("@") else address)


def _connect_if_alive(connector: LocalConnector) -> Client | None:
    """Connect to the daemon, or return None if neither it nor its keeper is running.

    Either is resumed if it is suspended. If only the keeper is running, a daemon is started, because only a
    daemon can stop the keeper's agents.
    """
    _resume_suspended(connector)
    alive = _is_alive(connector)
    return connector.dial(any_version=True) or (connector.connect(any_version=True) if alive else None)


def _stop(connector: LocalConnector, client: Client) -> None:
    client.request(StopDaemon())
    _wait_for_disconnect(client)
    # A process's descriptors close one by one, and the socket may go a moment before the lock.
    deadline = time.monotonic() + 1
    while is_locked(connector.paths.daemon_lock) and time.monotonic() < deadline:
        time.sleep(0.005)


def _wait_for_disconnect(client: Client) -> None:
    with client, contextlib.suppress(Disconnected):
        while True:
            client.next()


def _stopped_status(connector: LocalConnector) -> DaemonStatus:
    return DaemonStatus(False, None, None, None, connector.socket)


def _describe(status: DaemonStatus, running: str = "The daemon is running") -> CommandOutput:
    details = f"pid {status.pid}, keeper {status.keeper_pid}, version {status.version}"
    return CommandOutput(
        status, f"{running} ({details})." if status.running else "The daemon is not running."
    )
