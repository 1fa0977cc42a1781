"""Defines the interface of a screen model. `graithd.terminal.screens` has the implementations."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size

# Agents are told these colours until a viewer's terminal has reported its own.
DEFAULT_FOREGROUND = (0xD8, 0xD8, 0xD8)
DEFAULT_BACKGROUND = (0, 0, 0)


class Cursor(NamedTuple):
    x: int
    y: int
    pending_wrap: bool = False


class Cell(NamedTuple):
    text: str  # The text is empty if nothing was printed here, or it was erased.
    sgr: str = ""  # The style, as SGR parameters such as "1;31".
    link: str = ""
    width: int = 1  # The filler cell beside a wide character has width 0.


class Mark:
    """A place in the primary screen's history. It follows its row through scrolling and reflow."""


class Screen(Protocol):
    """A terminal emulator without a display, which tracks what an agent's screen shows.

    It must be fed whole escape sequences and characters. It answers the program's queries through `reply`.
    """

    reply: Callable[[bytes], object]

    def feed(self, data: bytes) -> None: ...
    def resize(self, size: Size) -> None: ...
    def set_colors(self, colors: Colors) -> None: ...

    def compact(self) -> None:
        """Compress the history to save memory, at the cost of a slower next read of it."""

    @property
    def size(self) -> Size: ...
    @property
    def cursor(self) -> Cursor: ...
    @property
    def on_alt(self) -> bool: ...
    @property
    def title(self) -> str: ...
    @property
    def kitty_flags(self) -> int: ...

    @property
    def region(self) -> tuple[int, int]:
        """The first and last row of the scroll region, counted from 0."""

    def mode(self, number: int, ansi: bool = False) -> bool: ...

    def pen(self) -> bytes:
        """Return output that takes a terminal from no style to the current style, link and character sets."""

    def settings(self) -> bytes:
        """Return output that restores what `mode` does not cover, like tab stops. It may move the cursor."""

    def row(self, y: int) -> tuple[list[Cell], bool]:
        """Return the cells of a screen row, and whether the row wraps into the next."""

    def primary(self) -> "Screen":
        """Return the screen as it would be if the program left the alternate screen. Only read from it."""

    def mark(self, back: int = 0) -> Mark:
        """Return a `Mark` that keeps track of the row which is now `back` rows before the history's end."""

    def rows_since(self, mark: Mark | None) -> int: ...

    def history(self, since: Mark | None = None) -> bytes:
        """Return the rows that have scrolled off the primary screen, as styled lines that end in CRLF."""

    def lines(self, since: Mark | None = None) -> list[str]:
        """Return the history and the primary screen as plain lines, with soft wraps joined."""

    def text(self) -> list[str]:
        """Return the visible rows as plain text."""
