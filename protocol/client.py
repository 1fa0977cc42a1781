"""Speaks the protocol over a blocking connection. `protocol.dial` opens one to the daemon."""

import contextlib
import select
import socket
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self, cast

from protocol import PROTOCOL_VERSION
from protocol.errors import Disconnected, ProtocolError
from protocol.frames import CONTROL, FrameDecoder, data_frames
from protocol.messages import (
    Done,
    Error,
    Handshake,
    HandshakeErr,
    HandshakeOk,
    Message,
    Notice,
    Reply,
    Request,
    Unknown,
    decode,
    encode,
)
from protocol.pipes import FifoConnection


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


class Client:
    """A blocking connection that sends requests and terminal input, and receives replies and output."""

    def __init__(self, path: str | socket.socket, doorbell: str | None = None) -> None:
        """Connect to the socket at `path`, or raise `OSError` if nothing listens there.

        `path` may also be a socket that is connected already. If a sandbox forbids sockets, the connection is
        made through FIFOs instead. `doorbell` is the FIFO on which the daemon listens for those: see
        `protocol.pipes`.
        """
        self.on_notice: Callable[[Notice], None] = lambda notice: None
        self._decoder = FrameDecoder()
        self._backlog: deque[Message | bytes] = deque()
        try:
            self._socket: socket.socket | FifoConnection = _connect(path) if isinstance(path, str) else path
        except PermissionError:
            if not doorbell:
                raise
            self._socket = FifoConnection(doorbell)

    def handshake(
        self, token: str, version: int = PROTOCOL_VERSION, timeout: float | None = None
    ) -> HandshakeOk | HandshakeErr:
        self._socket.settimeout(timeout)
        self.send(Handshake(version, token))
        reply = self.next()
        self._socket.settimeout(None)
        if not isinstance(reply, HandshakeOk | HandshakeErr):
            raise ProtocolError("the daemon did not answer the handshake")
        return reply

    def request(self, request: Request[Reply]) -> Reply:
        """Send a request and return its reply. An error from the daemon is raised as a `GraithError`."""
        self.send(request)
        return cast(Reply, self._next_reply())

    def stream(self, request: Request[Done]) -> Iterator[Message]:
        """Send a request, and yield the events that answer it until the daemon says `Done`."""
        self.send(request)
        while not isinstance(event := self._next_reply(), Done):
            yield event

    def send(self, message: Message | bytes) -> None:
        """Send a control message, or terminal input."""
        try:
            self._socket.sendall(data_frames(message) if isinstance(message, bytes) else encode(message))
        except ConnectionError:
            raise Disconnected from None

    def next(self, timeout: float | None = None) -> Message | bytes:
        """Return the next control message or piece of terminal output.

        If nothing arrives for `timeout` seconds, the daemon counts as lost and `Disconnected` is raised.
        """
        while not self._backlog:
            if timeout and not select.select([self._socket], [], [], timeout)[0]:
                raise Disconnected
            self.fill()
        return self._backlog.popleft()

    def fill(self) -> None:
        """Read from the socket once. A caller that uses `select` calls this, and then drains `received`."""
        try:
            data = self._socket.recv(100_000)  # A buffer of 128 KiB or more would cost an mmap on each call.
        except ConnectionError:
            data = b""
        if not data:
            raise Disconnected
        for channel, payload in self._decoder.feed(data):
            self._backlog.append(self._decode(payload) if channel == CONTROL else payload)

    def _decode(self, payload: bytes) -> Message:
        return decode(payload)

    def received(self) -> Iterator[Message | bytes]:
        """Yield and remove the messages and terminal output that `fill` has read. This never waits."""
        while self._backlog:
            yield self._backlog.popleft()

    def _next_reply(self) -> Message:
        while True:
            match item := self.next():
                case Error():
                    raise item.exception()
                case Notice():
                    self.on_notice(item)
                case Message() if not isinstance(item, Unknown):
                    return item

    def fileno(self) -> int:
        return self._socket.fileno()

    def hang_up(self) -> None:
        """Shut the socket down, which wakes a thread that is blocked on this connection."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
