"""Connects to the daemon on this machine, and starts it if necessary."""

import os
import sys
import time
from collections.abc import Callable

from gr.client.connector import HANDSHAKE_TIMEOUT, RECONNECT_TIMEOUT, START_TIMEOUT, Connector
from protocol import PROTOCOL_VERSION, __version__
from protocol.client import Client
from protocol.dial import DAEMON_ABSENT, Dialer, daemon_down_error
from protocol.errors import GraithError
from protocol.messages import HandshakeErr, HandshakeOk, Notice
from protocol.paths import is_locked, tilde

SUSPEND_CHECK_AFTER = 1.0
# A daemon whose socket file has been removed or replaced makes a new one well within this time.
STUCK_WARNING_AFTER = 6.0
_POLL_INTERVAL = 0.02


class LocalConnector(Connector):
    """The connector for this machine's daemon. It also creates the connectors for the other hosts."""

    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        super().__init__(on_notice)
        self._remotes: dict[str, Connector] = {}
        self._failed_starts = 0
        self._dialer = Dialer.for_caller(self.paths)
        self.socket = self._dialer.socket

    def remote(self, host: str) -> Connector:
        if host not in self._remotes:
            from gr.client.hosts.remote import configured_hosts, remote_connector

            hosts = configured_hosts(self)
            self._remotes = {
                name: remote_connector(self, name, hosts) for name in [host, *hosts]
            } | self._remotes
        return self._remotes[host]

    def connect(self, *, may_ask: bool = True, any_version: bool = False) -> Client:
        if self._dialer.is_session:
            return self.reconnect(timeout=10)
        deadline, silence = time.monotonic() + START_TIMEOUT, _SilentDaemon(self)
        while not (client := self.dial(any_version)):
            if time.monotonic() > deadline:
                raise GraithError("daemon_start", "the daemon did not start", f"see {tilde(self.paths.log)}")
            if is_locked(self.paths.daemon_lock):
                silence.check()
                time.sleep(_POLL_INTERVAL)
            else:
                self._start()
                silence = _SilentDaemon(self)
        return client

    def dial_if_alive(self) -> Client | None:
        """Connect to the daemon if its process exists, waiting for its socket to work if necessary."""
        silence = _SilentDaemon(self)
        while not (client := self.dial(any_version=True)) and is_locked(self.paths.daemon_lock):
            if silence.seconds > START_TIMEOUT:
                raise silence.error()
            silence.check()
            time.sleep(_POLL_INTERVAL)
        return client

    def reconnect(self, timeout: float = RECONNECT_TIMEOUT) -> Client:
        deadline = time.monotonic() + timeout
        while not (client := self.dial()):
            if time.monotonic() > deadline:
                raise daemon_down_error()
            time.sleep(_POLL_INTERVAL)
        return client

    def dial(self, any_version: bool = False, version: int = PROTOCOL_VERSION) -> Client | None:
        """Try once to connect, and return None if no daemon is there.

        With `any_version`, fall back to the daemon's own protocol version. That is safe only for the requests
        in `protocol/messages/daemon.py`, which never change.
        """
        if not (greeted := self._handshake(version)):
            return None
        client, reply = greeted
        if isinstance(reply, HandshakeErr):
            if any_version and reply.code == "version" and reply.version != version:
                return self.dial(version=reply.version)
            raise reply.exception()
        if not any_version and version == PROTOCOL_VERSION and not self.handshake:
            self._check_first_handshake(reply)
        self.handshake = reply
        client.on_notice = self.on_notice
        return client

    def _handshake(self, version: int) -> tuple[Client, HandshakeOk | HandshakeErr] | None:
        """Connect to the daemon's socket and shake hands, or return None if nothing is listening.

        After a timeout this connects afresh and waits twice as long, because the silent socket may not be the
        daemon's.
        """
        silence = _SilentDaemon(self)
        timeout = HANDSHAKE_TIMEOUT if self._dialer.is_session else SUSPEND_CHECK_AFTER
        while True:
            try:
                return self._dialer.greet(timeout, version)
            except DAEMON_ABSENT:
                return None
            except TimeoutError:
                pass
            if self._dialer.is_session:  # A session may be unable to see the daemon's process or its files.
                raise GraithError("daemon_stuck", "the daemon does not answer", "tell the person")
            if silence.seconds >= HANDSHAKE_TIMEOUT:
                raise silence.error()
            silence.check()
            timeout *= 2

    def check_config(self) -> None:
        """Fail if `--config` names a different file from the one that the running daemon uses."""
        assert self.handshake
        running = self.handshake.config_path
        if self.config and os.path.realpath(self.config) != os.path.realpath(running):
            hint = "to switch, run `gr daemon restart --force` with this --config, which stops the agents"
            raise GraithError("config_mismatch", f"the daemon uses {running}, not {self.config}", hint)

    def _check_first_handshake(self, hello: HandshakeOk) -> None:
        self.handshake = hello
        self.check_config()
        if hello.daemon_version != __version__:
            versions = f"gr is version {__version__}, and the daemon {hello.daemon_version}"
            self.on_notice(Notice(f"{versions}; run `gr daemon restart`, which keeps the agents"))

    def _start(self) -> None:
        try:
            warnings = self.run_daemon("--detach")
        except GraithError as error:
            # Something else may have killed the daemon, so it gets three tries.
            self._failed_starts += 1
            if error.code == "daemon_start" and self._failed_starts < 3:
                return
            raise
        for warning in warnings:
            self.on_notice(Notice(warning))

    def run_daemon(self, mode: str) -> list[str]:
        """Run `graithd --detach` or `--check`. Return its warnings, or raise the error that it reports."""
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


class _SilentDaemon:
    """Times the wait for a daemon that is alive but not answering, and tells the person what to do."""

    def __init__(self, connector: LocalConnector) -> None:
        self._connector = connector
        self._began = time.monotonic()
        self._checked = self._warned = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def check(self) -> None:
        """Fail if the daemon is suspended, and warn once if the wait has grown long."""
        if not self._checked and self.seconds >= SUSPEND_CHECK_AFTER:
            from gr.client.suspended import lock_holders

            self._checked = True
            for process in lock_holders(self._connector.paths.daemon_lock, only_suspended=True):
                cause = f"the daemon (pid {process.pid}) is suspended"
                raise GraithError("daemon_stuck", cause, "`gr daemon start` resumes it")
        if not self._warned and self.seconds >= STUCK_WARNING_AFTER:
            self._warned = True
            self._connector.on_notice(Notice(str(self.error())))

    def error(self) -> GraithError:
        from gr.client.suspended import lock_holders

        holders = lock_holders(self._connector.paths.daemon_lock)
        kill = f"`kill -9 {holders[0].pid if holders else 'PID'}`"
        hint = f"if it is not just starting or stopping, run {kill}: another takes over, and the agents stay"
        return GraithError("daemon_stuck", "the daemon does not answer", hint)
