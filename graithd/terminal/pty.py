"""Reads and writes the master side of an agent's PTY, without letting one session stall the event loop."""

import asyncio
import contextlib
import fcntl
import os
import struct
import termios
import time
from collections.abc import Awaitable, Callable

from graithd.timer import Timer
from protocol.errors import GraithError
from protocol.messages.terminal import Size

MAX_UNREAD_INPUT = 8 << 20
# For this long after a key, other sessions' output is read in short batches with a pause after each, so that
# the key's echo waits neither for the event loop nor for a core. At other times, batches are long.
TYPING_PAUSE = 0.5
FLOOD_PAUSE = 0.001
# Batches are sized to hold the loop for this long. After one that takes far longer, reading pauses as long.
TARGET_BATCH_TIME = 0.005
_READ_SIZE = 4096
_MIN_BATCH, _MAX_BATCH = 512, 64 << 10
_MAX_BATCH_ESCAPES = 1024


class InputGate:
    """The only writer to a PTY. It never blocks, however long the agent leaves its input unread."""

    def __init__(self, fd: int) -> None:
        self._fd: int | None = fd
        self._unwritten = bytearray()
        self._held_keys = b""
        self._submitting = asyncio.Lock()

    def write(self, data: bytes) -> bool:
        """Write or queue `data`. Return False if it was dropped, as when too much input is unread."""
        if self._fd is None or len(self._unwritten) + len(data) > MAX_UNREAD_INPUT:
            return False
        if not self._unwritten:
            data = data[self._write_some(self._fd, data) :]
            if data:
                asyncio.get_running_loop().add_writer(self._fd, self._flush, self._fd)
        self._unwritten += data
        return True

    @property
    def busy(self) -> bool:
        """Whether graith is in the middle of typing a prompt."""
        return self._submitting.locked()

    def press(self, keys: bytes) -> bool:
        """Write a person's keys to the PTY, and return False if they were dropped.

        While graith types a prompt, the keys are held back until it has finished, so that they stay out of
        it.
        """
        if not self.busy:
            return self.write(keys)
        self._held_keys += keys
        return True

    async def type(
        self,
        text: str,
        enter: bool,
        paste: bool,
        pause: Callable[[], Awaitable[None]],
        check: Callable[[], None],
    ) -> None:
        """Type `text`, as a bracketed paste if `paste` is set, and with `enter` press Enter after `pause`.

        `check` is called before the text and again before the Enter, and can raise to stop either.
        """
        if paste:
            # An ESC in the text could end the paste, and have the rest run as keys.
            text = "\x1b[200~" + text.replace("\x1b", "␛") + "\x1b[201~"
        async with self._submitting:
            try:
                check()
                self._write_or_refuse(text.encode())
                if enter:
                    await pause()
                    check()
                    self._write_or_refuse(b"\r")
            finally:
                held, self._held_keys = self._held_keys, b""
                self.write(held)

    def close(self) -> None:
        if self._fd is not None:
            asyncio.get_running_loop().remove_writer(self._fd)
        self._fd = None
        self._unwritten.clear()

    def _write_or_refuse(self, data: bytes) -> None:
        if not self.write(data):
            raise GraithError("input_full", "the agent is not reading its input")

    def _flush(self, fd: int) -> None:
        del self._unwritten[: self._write_some(fd, self._unwritten[: 1 << 16])]
        if not self._unwritten:
            asyncio.get_running_loop().remove_writer(fd)

    @staticmethod
    def _write_some(fd: int, data: bytes | bytearray) -> int:
        try:
            return os.write(fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)  # The agent has closed its terminal.


class Pty:
    """Passes a PTY's output to `on_output`, in batches. It borrows `fd`, and never closes it."""

    # All sessions share these, as they share the event loop.
    _typed_at = 0.0
    _typed_into: "Pty | None" = None

    def __init__(self, fd: int, on_output: Callable[[bytes], None]) -> None:
        os.set_blocking(fd, False)
        self.input = InputGate(fd)
        self._batch = _READ_SIZE
        self._fd = fd
        self._on_output = on_output
        self._pause_timer = Timer()
        self.listen()

    def press(self, keys: bytes) -> bool:
        """Write what a person has typed, and return False if it was dropped."""
        written = self.input.press(keys)
        Pty._typed_at, Pty._typed_into = time.monotonic(), self
        return written

    @property
    def foreground(self) -> int:
        """The id of the terminal's foreground process group, or 0 if it has none."""
        try:
            return os.tcgetpgrp(self._fd)
        except OSError:
            return 0

    def resize(self, size: Size) -> None:
        pixels = min(size.cols * size.cell_width, 0xFFFF), min(size.rows * size.cell_height, 0xFFFF)
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("HHHH", size.rows, size.cols, *pixels))

    def close(self) -> None:
        self.pause()
        self.input.close()

    def pause(self) -> None:
        """Pass on the output that is waiting, and read no more until `listen` is called."""
        # The bound is for a process that goes on printing.
        for _ in range(64):
            if not (data := self._read(_READ_SIZE)):
                break
            self._on_output(data)
        self._pause_timer.cancel()
        asyncio.get_running_loop().remove_reader(self._fd)

    def listen(self) -> None:
        asyncio.get_running_loop().add_reader(self._fd, self._read_batch)

    def _read_batch(self) -> None:
        data = self._read(min(self._batch, _READ_SIZE))
        if len(data) < _MIN_BATCH:
            if data:
                self._on_output(data)
            return
        began = time.monotonic()
        typing = Pty._typed_into is not self and began - Pty._typed_at < TYPING_PAUSE
        # Escape sequences can make a batch cost far more than the last one did, so they are counted too.
        limit, escapes = min(self._batch, 2 * _READ_SIZE) if typing else self._batch, data.count(0x1B)
        while len(data) < limit and escapes < _MAX_BATCH_ESCAPES and (more := self._read(limit - len(data))):
            data += more
            escapes += more.count(0x1B)
        self._on_output(data)
        took = time.monotonic() - began
        affordable_bytes = int(len(data) * TARGET_BATCH_TIME / max(took, 1e-6))
        self._batch = max(_MIN_BATCH, min(affordable_bytes, 2 * self._batch, _MAX_BATCH))
        if typing or took > 4 * TARGET_BATCH_TIME:
            asyncio.get_running_loop().remove_reader(self._fd)
            self._pause_timer.start(took if took > 4 * TARGET_BATCH_TIME else FLOOD_PAUSE, self.listen)

    def _read(self, limit: int) -> bytes:
        try:
            if data := os.read(self._fd, limit):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass  # Linux says EIO, and macOS end of file, once no process has the terminal open.
        asyncio.get_running_loop().remove_reader(self._fd)
        return b""
