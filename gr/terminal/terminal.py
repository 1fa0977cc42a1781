"""Puts the user's terminal into raw mode for an attach, and restores it afterwards."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import termios
import time
import tty
from collections.abc import Iterator
from typing import Self

from gr.terminal.key_parser import ColorReport, KeyParser
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.modes import ERASE_SCREEN, LEAVE_ALT_SCREEN, RESET_MARGINS, RESET_MODES

COLOR_TIMEOUT = 0.1

_ASK_COLORS = b"".join(
    b"\x1b]%s;?\x1b\\" % slot for slot in [*(b"4;%d" % n for n in range(16)), b"10", b"11"]
)
# Users and terminals have their own defaults for colours, tab stops, alternate scroll and grapheme clusters.
# So these are reset only if an agent has changed them.
_USER_SETTINGS = re.compile(rb"\x1b(\]4;|\]1[012];|H|\[3g|\[\?1007h|\[\?2027h)")
_PUSH_TITLE, _POP_TITLE = b"\x1b[22;0t", b"\x1b[23;0t"
_FATAL_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM


class UserTerminal:
    """The terminal on standard input and output. As a context manager, it restores the settings on exit.

    `typed_ahead` holds input that has been read but not yet handled, for whatever reads keys next.
    """

    def __init__(self) -> None:
        self.colors = Colors()
        self.typed_ahead = b""
        self._asked_colors = False
        self._raw = False
        self._changed: set[bytes] = set()
        # The name is unique, since any other terminal has another device or belongs to another login.
        self.name = f"{os.fstat(0).st_rdev}:{os.getsid(0)}"

    def __enter__(self) -> Self:
        self._settings = termios.tcgetattr(0)
        self._handlers = {number: signal.signal(number, exit_on_signal) for number in _FATAL_SIGNALS}
        tty.setcbreak(0, termios.TCSANOW)  # Otherwise the terminal's reports would be echoed.
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError, termios.error):  # The window may have been closed.
            self.leave()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @property
    def size(self) -> Size:
        rows, cols, width, height = struct.unpack("HHHH", fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))
        return Size(cols, rows, width // (cols or 1), height // (rows or 1))

    def _ask_colors(self) -> None:
        """Query the terminal's colours, once. The answers arrive as input, and go to `record_color`."""
        if not self._asked_colors:
            self._asked_colors = True
            _write(_ASK_COLORS)

    def record_color(self, report: ColorReport) -> None:
        if isinstance(report.slot, int):
            self.colors.palette[report.slot] = report.rgb
        else:
            setattr(self.colors, report.slot, report.rgb)

    def wait_for_colors(self) -> Colors | None:
        """Ask the terminal for its colours, and return them, or None if it does not soon give its background.

        Keys that are read meanwhile are kept in `typed_ahead`.
        """
        self._ask_colors()
        parser = KeyParser({"prefix": "ctrl+b"})
        deadline = time.monotonic() + COLOR_TIMEOUT
        while (
            not self.colors.background and select.select([0], [], [], max(0, deadline - time.monotonic()))[0]
        ):
            if not (data := os.read(0, 4096)):
                break
            self.typed_ahead += data
            for event in parser.feed(data):
                if isinstance(event, ColorReport):
                    self.record_color(event)
        return self.colors if self.colors.background else None

    def enter(self) -> None:
        """Enter raw mode, and scroll the screen into the scrollback, where no repaint can erase it."""
        if not self._raw:
            self._raw = True
            tty.setraw(0, termios.TCSANOW)
            self._ask_colors()  # Asking before the first paint gets the answers in before the first key.
            _write(_PUSH_TITLE + b"\n" * (self.size.rows - 1))

    def show(self, output: bytes) -> None:
        """Write output to the terminal, entering raw mode first if need be.

        Changes that it makes to colours, tab stops and some modes are recorded, for `undo_changes` to reset.
        """
        self.enter()
        _write(output)
        if b"\x1b" in output:
            self._changed.update(_USER_SETTINGS.findall(output))

    def undo_changes(self) -> None:
        """Restore the window title, and reset the colours, tab stops and modes that `show` saw changed."""
        _write(b"".join(_undo(change, self.size.cols) for change in self._changed) + _POP_TITLE + _PUSH_TITLE)
        self._changed.clear()

    def leave(self, keep_screen: bool = False) -> None:
        """Reset the terminal's modes and leave raw mode. The screen is erased unless `keep_screen` is set."""
        try:
            self._reset(keep_screen)
        finally:
            termios.tcsetattr(0, termios.TCSANOW, self._settings)

    def _reset(self, keep_screen: bool = False) -> None:
        """Reset the terminal modes that an agent may have set, but leave the termios settings raw.

        Unless `keep_screen` is set, the screen is erased, so that a later attach does not show its lines
        twice.
        """
        if self._raw:
            self._raw = False
            self.undo_changes()
            modes = b"\x1b[?2026l" + LEAVE_ALT_SCREEN + RESET_MARGINS + RESET_MODES + _POP_TITLE
            _write(modes + (b"\r\n\x1b[J" if keep_screen else ERASE_SCREEN))

    @contextlib.contextmanager
    def suspended(self, restore_settings: bool) -> Iterator[None]:
        """Reset and erase the terminal, and leave it to a dialog or another program during the block.

        Without `restore_settings` the terminal stays raw, so keys that are typed meanwhile are not echoed.
        """
        (self.leave if restore_settings else self._reset)()
        try:
            yield
        finally:
            self.enter()


def _undo(change: bytes, cols: int) -> bytes:
    """Return the escape sequence that resets a setting that `_USER_SETTINGS` matched."""
    if change.startswith(b"]"):
        return b"\x1b]%d\x1b\\" % (100 + int(change[1:-1]))
    if change.endswith(b"h"):
        return b"\x1b%sl" % change[:-1]
    return b"\x1b7\x1b[3g%s\x1b8" % b"".join(b"\x1b[%dG\x1bH" % x for x in range(9, cols + 1, 8))


def _write(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(1, data) :]
        except BlockingIOError:  # Some other program left the terminal non-blocking.
            select.select([], [1], [])


def exit_on_signal(number: int, frame: object) -> None:
    raise SystemExit(128 + number)
