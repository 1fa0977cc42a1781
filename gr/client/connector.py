"""The interface through which commands and screens connect to a daemon, on this machine or another.

`gr/client/local.py` and `gr/client/hosts/remote.py` implement it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from protocol.client import Client
from protocol.errors import Disconnected, GraithError
from protocol.messages import HandshakeOk, Notice, Reply, Request
from protocol.paths import Paths

START_TIMEOUT = 45.0
RECONNECT_TIMEOUT = 30.0
HANDSHAKE_TIMEOUT = 30.0


class UnknownHost(GraithError):
    """The config has no host of the given name."""


def host_of(session: str | None) -> str | None:
    """Return the host in a name or id such as `box:fix`, or None. A session's own name has no colon."""
    return session.partition(":")[0] if session and ":" in session else None


def without_host(session: str) -> str:
    """Return a name or id without its `HOST:` prefix."""
    return session.partition(":")[2] if host_of(session) else session


class Connector(ABC):
    """Opens connections to one host's daemon."""

    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        self.on_notice = on_notice
        self.host: str | None = None  # None means this machine.
        self.local: Connector = self  # The connector for this machine.
        self.paths = Paths()
        self.config: str | None = None  # The file that `--config` names.
        self.prefix_names = True  # Whether the names of other hosts' sessions get a `HOST:` prefix.
        self.handshake: HandshakeOk | None = None  # The daemon's answer to the latest handshake.
        self.problem: GraithError | None = None  # Why the latest attempt to reach another host failed.
        self.greeted_at = 0.0  # When another host last answered, by its own clock.

    @property
    def config_path(self) -> Path:
        """The config file in use: that of `--config`, else the running daemon's, else the default one."""
        return Path(self.config) if self.config else self.paths.config_in_force()

    @property
    def other_hosts(self) -> list[str]:
        """The names of the other hosts whose sessions are shown with this machine's.

        The list is empty until the daemon has been connected to, and on the connector for another host.
        """
        return self.handshake.hosts if self.handshake and not self.host else []

    def for_host(self, host: str | None) -> "Connector":
        """Return the connector for `host`, where None means this machine."""
        if host == self.host:
            return self
        return self.local if host is None else self.remote(host)

    def for_session(self, session: str | None) -> "Connector":
        """Return the connector for the host in a session's name or id."""
        return self.for_host(host_of(session))

    @abstractmethod
    def remote(self, host: str) -> "Connector":
        """Return the connector for a host in the config, or raise `UnknownHost`."""

    @abstractmethod
    def connect(self, *, may_ask: bool = True) -> Client:
        """Connect to the daemon, and start it if it is not running.

        With `may_ask`, ssh may ask the person for a password, or whether to trust a new host.
        """

    @abstractmethod
    def reconnect(self, timeout: float = RECONNECT_TIMEOUT) -> Client:
        """Connect to the daemon, waiting up to `timeout` seconds for it, and raise an error after that.

        This never starts the daemon, since the person may have stopped it.
        """

    @abstractmethod
    def dial(self) -> Client | None:
        """Try once to connect, and return None if no daemon is there."""

    def redial(self) -> Client | None:
        """Try to connect to the daemon without blocking on the network. Call it until it returns a client."""
        return self.dial()


class RetryingClient:
    """A client that reconnects and repeats a request that a restart of the daemon cut off.

    Use it only for requests that are safe to repeat.
    """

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
