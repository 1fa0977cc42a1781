"""A blocking connection to the daemon."""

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
from protocol.pipes import Pipes


def _connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


class Client:
    def __init__(self, path: str | socket.socket, doorbell: str | None = None) -> None:
        """Raises `OSError` where nothing listens. The `doorbell` is for where sockets are forbidden."""
        self.on_notice: Callable[[Notice], None] = lambda notice: None
        self._decoder = FrameDecoder()
        self._backlog: deque[Message | bytes] = deque()
        try:
            self._socket: socket.socket | Pipes = _connect(path) if isinstance(path, str) else path
        except PermissionError:
            if not doorbell:
                raise
            self._socket = Pipes(doorbell)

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
        self.send(request)
        return cast(Reply, self._next_reply())

    def stream(self, request: Request[Done]) -> Iterator[Message]:
        """The events that `request` is answered with, up to its `Done`."""
        self.send(request)
        while not isinstance(event := self._next_reply(), Done):
            yield event

    def send(self, message: Message | bytes) -> None:
        """Send a control message, or terminal input."""
        try:
            self._socket.sendall(data_frames(message) if isinstance(message, bytes) else encode(message))
        except ConnectionError:
            raise Disconnected from None

    def next(self, patience: float | None = None) -> Message | bytes:
        """The next control message, or terminal output. Silence for `patience` seconds is a lost daemon."""
        while not self._backlog:
            if patience and not select.select([self._socket], [], [], patience)[0]:
                raise Disconnected
            self.fill()
        return self._backlog.popleft()

    def fill(self) -> None:
        """Read from the socket once. For callers that `select` on the client, and then drain `received`."""
        try:
            data = self._socket.recv(100_000)  # From 128 KiB, each call would cost an mmap.
        except ConnectionError:
            data = b""
        if not data:
            raise Disconnected
        for channel, payload in self._decoder.feed(data):
            self._backlog.append(self._decode(payload) if channel == CONTROL else payload)

    def _decode(self, payload: bytes) -> Message:
        return decode(payload)

    def received(self) -> Iterator[Message | bytes]:
        """What has arrived already."""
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
        """Wakes a thread that is waiting on this connection."""
        with contextlib.suppress(OSError):
            if isinstance(self._socket, socket.socket):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
