"""What the rest of graith needs from a screen model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size

# What agents are told until a terminal has reported its own.
DEFAULT_FOREGROUND = (0xD8, 0xD8, 0xD8)
DEFAULT_BACKGROUND = (0, 0, 0)


class Cursor(NamedTuple):
    x: int
    y: int
    pending_wrap: bool = False


class Cell(NamedTuple):
    text: str  # Empty where nothing was printed, or it was erased.
    sgr: str = ""  # Parameters, such as "1;31".
    link: str = ""
    width: int = 1  # 0 for the filler beside a wide character.


class Mark:
    """A place in the primary screen's history. It follows its row through scrolling and reflow."""


class Screen(Protocol):
    """It is fed whole escape sequences and characters, and answers the program's queries through `reply`."""

    reply: Callable[[bytes], object]

    def feed(self, data: bytes) -> None: ...
    def resize(self, size: Size) -> None: ...
    def set_colors(self, colors: Colors) -> None: ...

    def compact(self) -> None:
        """Save memory, at the cost of a slower next read of the history."""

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
        """The first and last row that scroll, from 0."""

    def mode(self, number: int, ansi: bool = False) -> bool: ...

    def pen(self) -> bytes:
        """Takes a plain pen to the current one: SGR, link and character sets."""

    def settings(self) -> bytes:
        """Sets what `mode` does not cover, where it is not the default. May move the cursor."""

    def row(self, y: int) -> tuple[list[Cell], bool]:
        """The cells of a screen row, and whether it wraps into the next."""

    def primary(self) -> "Screen":
        """For reading only: the screen as it would be once the program left the alternate one."""

    def mark(self, back: int = 0) -> Mark:
        """The place `back` rows before the end of the history."""

    def rows_since(self, mark: Mark | None) -> int: ...

    def history(self, since: Mark | None = None) -> bytes:
        """Rows that have scrolled off the primary screen, as styled lines that each end in CRLF."""

    def lines(self, since: Mark | None = None) -> list[str]:
        """The history and the primary screen as plain lines, with soft wraps joined."""

    def text(self) -> list[str]:
        """The rows that are showing."""
