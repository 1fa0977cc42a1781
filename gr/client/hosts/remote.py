"""Connects to the daemon on another host, through ssh."""

import os
import threading
import time
from pathlib import Path

from gr.client.connector import HANDSHAKE_TIMEOUT, RECONNECT_TIMEOUT, START_TIMEOUT, Connector, UnknownHost
from gr.client.hosts.channel import RemoteClient, SshChannel
from gr.client.hosts.ssh import Ssh
from gr.client.hosts.translation import PathMap, Translation
from protocol import __version__
from protocol.client import Client
from protocol.config.load import did_you_mean, load_config
from protocol.config.schema import HostConfig
from protocol.environment import session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages import HandshakeErr, Notice
from protocol.paths import tilde

FIRST_RETRY_DELAY, MAX_RETRY_DELAY = 0.1, 5.0  # The pause doubles with each failure.


def configured_hosts(home: Connector) -> dict[str, HostConfig]:
    """Return the hosts in the config. In a sandboxed session, which may use none of them, raise an error."""
    if session_token():
        from protocol.messages.sessions import GetSession

        with home.connect() as client:
            if client.request(GetSession()).sandboxed:
                raise GraithError("forbidden", "a sandboxed session cannot use other hosts")
    path = Path(home.handshake.config_path) if home.handshake and not home.config else home.config_path
    return load_config(path)[0].hosts


def remote_connector(home: Connector, name: str, hosts: dict[str, HostConfig]) -> "RemoteConnector":
    if name not in hosts:
        hint = did_you_mean(name, hosts) or f"add [hosts.NAME] to {tilde(home.config_path)}"
        raise UnknownHost("no_host", f"there is no host {name[:80]!r}", hint)
    return RemoteConnector(home, name, hosts[name])


def remote_of(connector: Connector, host: str) -> "RemoteConnector":
    """Return the connector for `host` as a `RemoteConnector`, for a caller that needs `ssh` or `path_map`."""
    remote = connector.remote(host)
    assert isinstance(remote, RemoteConnector)
    return remote


class RemoteConnector(Connector):
    host: str

    def __init__(self, home: Connector, name: str, settings: HostConfig) -> None:
        super().__init__(home.on_notice)
        self.local, self.host = home, name
        self.settings = settings
        self.ssh = Ssh(settings, home.paths)
        self.path_map = PathMap(settings.repos, "~")  # The host's greeting later gives its real home folder.
        self._failures = 0
        self._next_try = 0.0
        self._redialing: threading.Thread | None = None
        self._redialed: Client | None = None

    def remote(self, host: str) -> Connector:
        return self.local.remote(host)

    def connect(self, *, may_ask: bool = True) -> Client:
        may_ask = may_ask and os.isatty(2) and not session_token()
        with self.ssh.one_at_a_time():
            was_connected = self.ssh.is_connected
            try:
                client = self._open(start=True, may_ask=may_ask and not was_connected)
            except GraithError:
                if not (may_ask and was_connected) or self.ssh.is_connected:
                    raise
                # The socket had outlived its connection, as at a power cut, and ssh has removed it.
                client = self._open(start=True, may_ask=True)
        if self.handshake and self.handshake.daemon_version != __version__:
            self.on_notice(
                Notice(f"gr is version {__version__}, and {self.host} has {self.handshake.daemon_version}")
            )
        return client

    def reconnect(self, timeout: float = RECONNECT_TIMEOUT) -> Client:
        deadline = time.monotonic() + timeout
        while not (client := self.dial()):
            if time.monotonic() > deadline:
                raise self.problem or Disconnected()
            time.sleep(0.05)
        return client

    def dial(self) -> Client | None:
        """Try once to connect, unless an attempt has just failed. After a failure, `problem` says why."""
        with self.ssh.one_at_a_time():
            try:
                return self._open(start=False, may_ask=False) if time.monotonic() > self._next_try else None
            except GraithError:
                return None

    def redial(self) -> Client | None:
        """Start to connect in a background thread, and return None. A later call returns the client.

        This never blocks, so that the person can still detach while the host is unreachable.
        """
        if not (self._redialing and self._redialing.is_alive()):
            if client := self._redialed:
                self._redialed = None
                return client
            if time.monotonic() > self._next_try:
                self._redialing = threading.Thread(target=self._redial, daemon=True)
                self._redialing.start()
        return None

    def _redial(self) -> None:
        self._redialed = self.dial()

    def _open(self, start: bool, may_ask: bool) -> Client:
        """Run `gr daemon stdio` on the host and shake hands. A failure delays the next `dial`."""
        channel = SshChannel(self.host, self.ssh, start, may_ask)
        try:
            client = self._shake_hands(channel, None if may_ask else START_TIMEOUT + 15 if start else 20)
        except BaseException as error:
            channel.close()
            if isinstance(error, GraithError):
                self.problem, self._failures = error, self._failures + 1
                self._next_try = time.monotonic() + min(
                    FIRST_RETRY_DELAY * 2 ** min(self._failures, 9), MAX_RETRY_DELAY
                )
            raise
        self.problem, self._failures, self._next_try = None, 0, 0.0
        self.ssh.silence_marker.unlink(missing_ok=True)
        return client

    def _shake_hands(self, channel: SshChannel, timeout: float | None) -> Client:
        greeting = channel.greeting(timeout)
        self.path_map = PathMap(self.settings.repos, greeting.home)
        self.greeted_at = greeting.time
        if not greeting.running:
            hint = f"`gr --host {self.host} daemon start` starts it"
            raise GraithError("daemon_down", f"the daemon on {self.host} is not running", hint)
        client = RemoteClient(channel, Translation(self.host, self.path_map, self.local.prefix_names))
        client.on_notice = self.on_notice
        try:
            hello = client.handshake("", timeout=HANDSHAKE_TIMEOUT)
        except TimeoutError:
            raise GraithError("host_down", f"the daemon on {self.host} does not answer") from None
        if isinstance(hello, HandshakeErr):
            raise hello.exception()
        self.handshake = hello
        return client
