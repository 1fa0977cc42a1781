"""Reaches the daemon, and starts it if need be."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from protocol import PROTOCOL_VERSION, __version__
from protocol.client import Client
from protocol.environment import DOORBELL, SOCKET, session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages import HandshakeErr, HandshakeOk, Notice, Reply, Request
from protocol.paths import Paths, is_locked, tilde

if TYPE_CHECKING:
    from gr.client.hosts.remote import RemoteConnector

START_TIMEOUT = 45.0
RECONNECT_TIMEOUT = 30.0
HANDSHAKE_TIMEOUT = 30.0
SUSPEND_CHECK_AFTER = 1.0
STUCK_WARNING_AFTER = 6.0  # A daemon whose socket file is gone or replaced makes a new one well within this.
_POLL = 0.02


class NoHost(GraithError):
    pass


def host_of(session: str | None) -> str | None:
    """Of a name or an id, such as box:fix. No session's own name has a colon."""
    return session.partition(":")[0] if session and ":" in session else None


class Connector:
    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        self.config: str | None = None
        self.hello: HandshakeOk | None = None
        self.paths = Paths()
        self.on_notice = on_notice
        self.host: str | None = None
        self.home = self  # The one for this machine.
        self.labels = True  # Whether the names of other hosts' sessions begin with the host's.
        self.problem: GraithError | None = None  # Why another host could not be dialed.
        self.greeted_at = 0.0  # When another host last answered, by its own clock.
        self._remotes: dict[str, RemoteConnector] = {}
        self._deaths = 0
        # A session speaks to the daemon that started it, whatever it has done to its XDG variables.
        self._session_token = session_token()
        self.socket = (self._session_token and os.environ.get(SOCKET)) or str(self.paths.socket)

    @property
    def config_path(self) -> Path:
        """The file that counts: `--config`, else the running daemon's, else the usual one."""
        return Path(self.config) if self.config else self.paths.config_in_force()

    @property
    def others(self) -> list[str]:
        """The hosts whose sessions are shown with this one's. It is known once the daemon has answered."""
        return self.hello.hosts if self.hello and not self.host else []

    def at(self, host: str | None) -> "Connector":
        if host == self.host:
            return self
        return self.home if host is None else self.home.remote(host)

    def of(self, session: str | None) -> "Connector":
        return self.at(host_of(session))

    def remote(self, host: str) -> "RemoteConnector":
        if host not in self._remotes:
            from gr.client.hosts.remote import configured_hosts, remote_connector

            hosts = configured_hosts(self)
            self._remotes = {
                name: remote_connector(self, name, hosts) for name in [host, *hosts]
            } | self._remotes
        return self._remotes[host]

    def redial(self) -> Client | None:
        """Like `dial`, but it never waits for a network."""
        return self.dial()

    def connect(self, any_version: bool = False) -> Client:
        if self._session_token:
            return self.reconnect(timeout=10)
        deadline, silence = time.monotonic() + START_TIMEOUT, _Silence(self)
        while not (client := self.dial(any_version)):
            if time.monotonic() > deadline:
                raise GraithError("daemon_start", "the daemon did not start", f"see {tilde(self.paths.log)}")
            if is_locked(self.paths.daemon_lock):
                silence.check()
                time.sleep(_POLL)
            else:
                self._start()
                silence = _Silence(self)
        return client

    def dial_if_alive(self) -> Client | None:
        """Like `dial`, but it waits for a live daemon that has no working socket."""
        silence = _Silence(self)
        while not (client := self.dial(any_version=True)) and is_locked(self.paths.daemon_lock):
            if silence.seconds > START_TIMEOUT:
                raise silence.error()
            silence.check()
            time.sleep(_POLL)
        return client

    def reconnect(self, timeout: float = RECONNECT_TIMEOUT) -> Client:
        """Wait for the daemon to come back. It never starts one: the person may have stopped it."""
        deadline = time.monotonic() + timeout
        while not (client := self.dial()):
            if time.monotonic() > deadline:
                raise GraithError("daemon_down", "the daemon is not running", "`gr daemon start` starts it")
            time.sleep(_POLL)
        return client

    def dial(self, any_version: bool = False, version: int = PROTOCOL_VERSION) -> Client | None:
        """None if no daemon is there. `any_version` is for the requests that every version takes."""
        if not (greeted := self._greet(version)):
            return None
        client, reply = greeted
        if isinstance(reply, HandshakeErr):
            if any_version and reply.code == "version" and reply.version != version:
                return self.dial(version=reply.version)
            raise reply.exception()
        if not any_version and version == PROTOCOL_VERSION and not self.hello:
            self._check(reply)
        self.hello = reply
        client.on_notice = self.on_notice
        return client

    def _greet(self, version: int) -> tuple[Client, HandshakeOk | HandshakeErr] | None:
        """Dials again with ever more patience, since a silent socket may not be the daemon's."""
        silence = _Silence(self)
        timeout = HANDSHAKE_TIMEOUT if self._session_token else SUSPEND_CHECK_AFTER
        while True:
            try:
                if not self._session_token:
                    self.paths.check_run_dir()
                client = Client(self.socket, os.environ.get(DOORBELL))
            except (FileNotFoundError, ConnectionError):
                return None
            try:
                token = self._session_token or self.paths.token.read_text().strip()
                return client, client.handshake(token, version, timeout)
            except Disconnected:
                client.close()
                return None
            except TimeoutError:
                client.close()
            if self._session_token:  # It may be unable to see the daemon's process, or its files.
                raise GraithError("daemon_stuck", "the daemon does not answer", "tell the person")
            if silence.seconds >= HANDSHAKE_TIMEOUT:
                raise silence.error()
            silence.check()
            timeout *= 2

    def check_config(self) -> None:
        assert self.hello
        running = self.hello.config_path
        if self.config and os.path.realpath(self.config) != os.path.realpath(running):
            hint = "to change over, run `gr daemon restart --force` with this --config; it stops the agents"
            raise GraithError("config_mismatch", f"the daemon uses {running}, not {self.config}", hint)

    def _check(self, hello: HandshakeOk) -> None:
        self.hello = hello
        self.check_config()
        if hello.daemon_version != __version__:
            versions = f"gr is version {__version__}, and the daemon {hello.daemon_version}"
            self.on_notice(Notice(f"{versions}; `gr daemon restart` gives it gr's, and keeps the agents"))

    def _start(self) -> None:
        try:
            warnings = self.run_daemon("--detach")
        except GraithError as error:
            # It may have been killed, through no fault of its own.
            self._deaths += 1
            if error.code == "daemon_start" and self._deaths < 3:
                return
            raise
        for warning in warnings:
            self.on_notice(Notice(warning))

    def run_daemon(self, mode: str) -> list[str]:
        """Run `graithd --detach` or `--check`. Raises what it reports, and returns its warnings."""
        import subprocess

        import msgspec

        from protocol.messages.startup import StartReport, daemon_argv

        paths = self.paths
        paths.make_run_dir()
        with paths.stderr.open("ab") as errors:
            output = subprocess.run(
                daemon_argv(
                    sys.executable, str(paths.data), mode, *(["--config", self.config] if self.config else [])
                ),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        if not output.stdout:
            cause = paths.stderr.read_text(errors="replace").strip().rpartition("\n")[2]
            raise GraithError(
                "daemon_start", f"the daemon died at its start ({cause})", f"see {paths.stderr}"
            )
        report = msgspec.json.decode(output.stdout, type=StartReport)
        if report.error:
            raise report.error.exception()
        return report.warnings


class _Silence:
    """A wait for a daemon that is alive and has not answered, which says early what to do about it."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._began = time.monotonic()
        self._checked = self._warned = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def check(self) -> None:
        if not self._checked and self.seconds >= SUSPEND_CHECK_AFTER:
            from gr.client.suspended import lock_holders

            self._checked = True
            for process in lock_holders(self._connector.paths.daemon_lock, only_suspended=True):
                cause = f"the daemon (pid {process.pid}) is suspended"
                raise GraithError("daemon_stuck", cause, "`gr daemon start` lets it go on")
        if not self._warned and self.seconds >= STUCK_WARNING_AFTER:
            self._warned = True
            self._connector.on_notice(Notice(str(self.error())))

    def error(self) -> GraithError:
        from gr.client.suspended import lock_holders

        holders = lock_holders(self._connector.paths.daemon_lock)
        kill = f"`kill -9 {holders[0].pid if holders else 'PID'}`"
        hint = f"if it is not just starting or stopping, run {kill}: another takes over, and the agents stay"
        return GraithError("daemon_stuck", "the daemon does not answer", hint)


class Persistent:
    """Repeats a request that the daemon's restart cut off. Only for those that are safe to repeat."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._client = connector.connect()

    def request(self, request: Request[Reply]) -> Reply:
        while True:
            try:
                return self._client.request(request)
            except Disconnected:
                self._client.close()
                self._client = self._connector.reconnect()

    def close(self) -> None:
        self._client.close()
