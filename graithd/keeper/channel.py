"""Carries messages between daemon and keeper: lines of JSON, each with at most one file descriptor.

A daemon first sends the key that the keeper has written to its lock file, which no sandbox can read.
An old keeper meets new daemons, so messages only ever gain fields, and unknown ones are ignored.

    keeper → daemon   held {launch, pid, started, child} + fd, exited {launch, code},
                      failed {launch, error}, ready {version, pid}
    daemon → keeper   spawn {launch, argv, env, cwd, cols, rows, umask, open_files},
                      hold {launch, pid, started} + fd, release {launch}, revive_with {argv}, quit
    either way        memo {key, value}, for what must outlive a daemon and stay off the disk
"""

import errno
import json
import os
import socket
from collections import deque
from typing import Any

VERSION = 1
KEY_SIZE = 32

# macOS has its own error numbers for a buffer with no room for a descriptor, and for a peer that has gone.
_FULL = errno.EAGAIN, errno.EMSGSIZE, errno.ENOBUFS
_GONE = errno.EPIPE, errno.ECONNRESET, errno.ENOTCONN, errno.EPROTOTYPE

KeeperMessage = dict[str, Any]


class KeeperChannel:
    """One end of the connection between daemon and keeper.

    It never blocks, since both ends may have hundreds of descriptors to hand over at once.
    """

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._inbox = b""
        self._descriptors: deque[int] = deque()

    @property
    def has_unsent(self) -> bool:
        return bool(self._outbox)

    def send(self, kind: str, fd: int | None = None, **fields: object) -> None:
        line = json.dumps({"type": kind, "fd": fd is not None, **fields}).encode() + b"\n"
        self._outbox.append((line, [] if fd is None else [os.dup(fd)]))
        self.flush()

    def flush(self) -> None:
        while self._outbox:
            data, fds = self._outbox[0]
            try:
                sent = socket.send_fds(self.socket, [data], fds) if fds else self.socket.send(data)
            except OSError as error:
                if error.errno in _FULL:
                    return
                if error.errno not in _GONE:
                    raise
                sent = len(data)  # `receive` reports the loss.
            self._outbox.popleft()
            for fd in fds:
                os.close(fd)
            if sent < len(data):
                self._outbox.appendleft((data[sent:], []))

    def receive(self) -> list[KeeperMessage]:
        """Return the messages that have arrived, or raise `EOFError` once the peer has gone.

        A message's `fd` is None, or a descriptor that the caller now owns.
        """
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, 1 << 16, 64)
        except BlockingIOError:
            return []
        except OSError as error:
            raise EOFError if error.errno in _GONE else error from None
        if not data:
            raise EOFError
        for fd in fds:
            os.set_inheritable(fd, False)
        self._descriptors += fds
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        messages: list[KeeperMessage] = [json.loads(line) for line in lines]
        for message in messages:
            message["fd"] = self._descriptors.popleft() if message["fd"] and self._descriptors else None
        return messages

    def close(self) -> None:
        for fd in [*self._descriptors, *(fd for _, fds in self._outbox for fd in fds)]:
            os.close(fd)
        self._descriptors.clear()
        self._outbox.clear()
        self.socket.close()
