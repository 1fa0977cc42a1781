"""Connects to the daemon through FIFOs, for a command that may not use sockets.

Codex's sandbox forbids them, and so does graith's own where it has no namespaces.

Each session has a "doorbell": a FIFO that the daemon reads. The command makes two more FIFOs beside it, one
for each direction, and writes the id in their names to the doorbell.
"""

import contextlib
import errno
import os
import select

from protocol.errors import GraithError

FIRST_REPLY_TIMEOUT = 10.0


def fifo_paths(doorbell: str, caller: str) -> tuple[str, str]:
    """Return the paths of the two FIFOs of the connection with id `caller`: to the daemon, and from it.

    They are beside `doorbell`, the FIFO on which the daemon listens for a session's new connections.
    """
    return f"{doorbell}.{caller}.up", f"{doorbell}.{caller}.down"


class FifoConnection:
    """A pair of FIFOs to the daemon, with those methods of a socket that `Client` uses."""

    def __init__(self, doorbell: str) -> None:
        caller = os.urandom(8).hex()
        self._ends = up, down = fifo_paths(doorbell, caller)
        try:
            bell = os.open(doorbell, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            raise ConnectionRefusedError if error.errno == errno.ENXIO else error from None
        try:
            for end in self._ends:
                os.mkfifo(end, 0o600)
            self._down = os.open(down, os.O_RDONLY | os.O_NONBLOCK)
            self._up = os.open(up, os.O_RDWR)  # O_RDWR does not wait for a reader.
            os.write(bell, f"{caller}\n".encode())
        except OSError as error:
            cause = f"this sandbox lets gr use neither a socket nor a FIFO ({error.strerror})"
            raise GraithError("forbidden", cause, "ask to run the command outside it") from None
        finally:
            os.close(bell)
        self._answered = False
        self._is_shut_down = False
        self._wakeup, self._waker = os.pipe()

    def sendall(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._up, data) :]

    def recv(self, size: int) -> bytes:
        timeout = None if self._answered else FIRST_REPLY_TIMEOUT
        readable = not self._is_shut_down and select.select([self._down, self._wakeup], [], [], timeout)[0]
        if self._is_shut_down:
            return b""
        data = os.read(self._down, size) if readable else b""
        if not self._answered:
            self._answered = True
            try:
                # Without a reader of our own, a write fails once the daemon has gone.
                writer = os.open(self._ends[0], os.O_WRONLY)
                os.dup2(writer, self._up, inheritable=False)
                os.close(writer)
            finally:
                self._unlink()
        return data

    def shutdown(self, how: int) -> None:
        """Wake a thread that waits in `recv`, which from now on returns nothing."""
        self._is_shut_down = True
        os.write(self._waker, b".")

    def settimeout(self, seconds: float | None) -> None:
        """Do nothing. Only the handshake sets a timeout, and `FIRST_REPLY_TIMEOUT` covers that."""

    def fileno(self) -> int:
        return self._down

    def close(self) -> None:
        self._unlink()
        for fd in self._up, self._down, self._wakeup, self._waker:
            if fd >= 0:
                os.close(fd)
        self._up = self._down = self._wakeup = self._waker = -1

    def _unlink(self) -> None:
        for end in self._ends:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(end)
