"""Opens a connection to a running daemon: finds its socket, picks the token and makes the handshake."""

import os
import time
from typing import TYPE_CHECKING, Self

from protocol import PROTOCOL_VERSION
from protocol.client import Client
from protocol.environment import DOORBELL, SOCKET, session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages import HandshakeErr, HandshakeOk

if TYPE_CHECKING:  # The hook runs for every tool call, and has no use for the paths.
    from protocol.paths import Paths

# Dialling raises one of these if no daemon is running, or if the daemon exits before it has answered.
DAEMON_ABSENT = FileNotFoundError, ConnectionError, Disconnected
RETRY_INTERVAL = 0.05


def daemon_down_error() -> GraithError:
    return GraithError("daemon_down", "the daemon is not running", "`gr daemon start` starts it")


class Dialer:
    """Connects to one daemon, as a session or as the person. It never starts a daemon.

    A handshake that takes longer than its `timeout` raises `TimeoutError`.
    """

    def __init__(self, socket: str, identity: "str | Paths", doorbell: str | None = None) -> None:
        """Remember where and as whom to connect, without connecting yet.

        `identity` is a session's token or, to connect as the person, the `Paths` that locate their token
        file. `doorbell` is the FIFO through which to reach the daemon if a sandbox forbids sockets.
        """
        self.socket = socket
        self._identity = identity
        self._doorbell = doorbell

    @classmethod
    def for_session(cls) -> Self:
        """Return a dialer that connects as the session that this process runs in, and never as the person.

        Outside a session, this raises `KeyError`.
        """
        return cls(os.environ[SOCKET], session_token() or "", os.environ.get(DOORBELL))

    @classmethod
    def for_person(cls, paths: "Paths") -> Self:
        """Return a dialer that connects with the person's token, which has full authority."""
        return cls(str(paths.socket), paths)

    @classmethod
    def for_caller(cls, paths: "Paths") -> Self:
        """Return a dialer that connects as this process's session if it has one, or else as the person."""
        doorbell = os.environ.get(DOORBELL)
        if token := session_token():
            # A session speaks to the daemon that started it, whatever it has done to its XDG variables.
            return cls(os.environ.get(SOCKET) or str(paths.socket), token, doorbell)
        return cls(str(paths.socket), paths, doorbell)

    @property
    def is_session(self) -> bool:
        return isinstance(self._identity, str)

    def connect(self, timeout: float | None = None) -> Client:
        """Return a connection that is ready for requests, or raise the daemon's refusal."""
        client, reply = self.greet(timeout)
        if isinstance(reply, HandshakeErr):
            client.close()
            raise reply.exception()
        return client

    def connect_with_retries(self, seconds: float) -> Client:
        """Connect, and wait up to `seconds` for a daemon that is restarting."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.connect(timeout=seconds)
            except DAEMON_ABSENT:
                if time.monotonic() > deadline:
                    raise daemon_down_error() from None
            time.sleep(RETRY_INTERVAL)

    def greet(
        self, timeout: float | None = None, version: int = PROTOCOL_VERSION
    ) -> tuple[Client, HandshakeOk | HandshakeErr]:
        """Return a new connection and the daemon's answer to the handshake, even if that is a refusal."""
        client = self.open()
        try:
            return client, self.handshake(client, timeout, version)
        except BaseException:
            client.close()
            raise

    def open(self) -> Client:
        """Connect without a handshake, so that another thread can hang up on a handshake that blocks."""
        if not isinstance(self._identity, str):
            self._identity.check_run_dir()
        return Client(self.socket, self._doorbell)

    def handshake(
        self, client: Client, timeout: float | None = None, version: int = PROTOCOL_VERSION
    ) -> HandshakeOk | HandshakeErr:
        identity = self._identity
        # The token file is read only after connecting, since the first daemon creates it as it starts.
        token = identity if isinstance(identity, str) else identity.token.read_text().strip()
        return client.handshake(token, version, timeout)
