"""Generates the escape sequences that bring a real terminal to the state of a screen model."""

from graithd.terminal.layout import Layout
from graithd.terminal.rows import encode_row
from graithd.terminal.screen import Mark, Screen
from protocol.modes import ERASE_SCREEN, OFF_BY_DEFAULT, PLAIN_PEN, POP_KITTY_KEYS, RESET_MODES
from protocol.text import inert_line

_BEGIN = b"\x1b[?2026h\x1b[?25l\x1b[?6l\x1b[r\x1b[4l\x1b[?7h" + PLAIN_PEN
_END = b"\x1b[?2026l"
# Alternate scroll and grapheme clusters have no common default to return to, so they are only ever set.
_REPLAYED_MODES = (*OFF_BY_DEFAULT, 1007, 2027)


class Painter:
    """Paints a screen model into a terminal. A terminal that is smaller gets the part with the cursor."""

    def __init__(self, screen: Screen, layout: Layout) -> None:
        self._screen = screen
        self._layout = layout

    def everything(self, since: Mark | None, bar: bytes = b"") -> bytes:
        """Return output that brings a terminal in any state to that of the screen model.

        It paints the history after `since`, the primary and the alternate screen, the modes and the `bar`.
        """
        screen, primary = self._screen, self._screen.primary()
        parts = [_BEGIN, POP_KITTY_KEYS, b"\x1b[?1049l", RESET_MODES, _BEGIN]
        parts += [self._scrollback(primary.history(since)), self._rows(primary)]
        if screen.on_alt:
            parts += [primary.settings(), self._move(primary), primary.pen(), _kitty_keys(primary)]
            parts += [b"\x1b[?1049h\x1b[0 q", PLAIN_PEN, self._rows(screen)]
        parts += [self.modes(), self._finish(bar)]
        return b"".join(parts)

    def contents(self, since: Mark | None, bar: bytes) -> bytes:
        """Return output that repaints a terminal which already has the right modes and active screen."""
        history = b"" if self._screen.on_alt else self._screen.history(since)
        return _BEGIN + self._scrollback(history) + self._rows(self._screen) + self._finish(bar)

    def modes(self) -> bytes:
        """Return output that sets the model's modes and title on a terminal that has the default modes."""
        screen = self._screen
        parts = [b"\x1b[?%dh" % mode for mode in _REPLAYED_MODES if screen.mode(mode)]
        if screen.mode(66):  # Application keypad.
            parts.append(b"\x1b=")
        if screen.mode(20, ansi=True):  # A line feed also returns the carriage.
            parts.append(b"\x1b[20h")
        parts += [_kitty_keys(screen), screen.settings()]
        if title := screen.title:
            parts.append(f"\x1b]2;{inert_line(title)}\x07".encode())
        return b"".join(parts)

    def margins(self) -> bytes:
        """Return output that sets a scroll region which leaves out the status bar. It homes the cursor."""
        rows, offset = self._layout.size.rows, self._layout.offset
        top, bottom = self._screen.region if rows == self._screen.size.rows else (0, rows - 1)
        return b"\x1b[%d;%dr" % (top + offset + 1, bottom + offset + 1)

    def bar(self, line: bytes) -> bytes:
        """Return output that draws the status bar and puts the cursor back.

        It cannot use DECSC to save the cursor, because the terminal's one slot for that belongs to the agent.
        """
        leave = b"\x1b[?6l" + PLAIN_PEN if self._screen.mode(6) else PLAIN_PEN
        return b"%s\x1b[%dH\x1b[2K%s%s" % (leave, self._layout.bar_row, line, self.cursor())

    def cursor(self) -> bytes:
        """Return output that restores the cursor's position, and the text style, link and character sets."""
        screen = self._screen
        origin = screen.mode(6) and screen.size == self._layout.size
        parts = [b"\x1b[?6h" if origin else b"", PLAIN_PEN]
        x, y, pending_wrap = screen.cursor
        if pending_wrap and screen.size.cols == self._layout.size.cols:
            # Only printing in the last column leaves a terminal about to wrap.
            cells = screen.row(y)[0][: x + 1]
            last = cells[-2:] if cells[-1].width == 0 else cells[-1:]
            parts += [self._move(screen, origin, len(cells) - len(last)), encode_row(last, solid=True)]
        else:
            parts.append(self._move(screen, origin))
        return b"".join([*parts, screen.pen()])

    def _finish(self, bar: bytes) -> bytes:
        screen = self._screen
        parts = [self.margins(), self.bar(bar) if bar else self.cursor()]
        if screen.mode(4, ansi=True):  # Insert mode.
            parts.append(b"\x1b[4h")
        if not screen.mode(7):  # Automatic wrapping.
            parts.append(b"\x1b[?7l")
        if screen.mode(25):  # A visible cursor.
            parts.append(b"\x1b[?25h")
        return b"".join([*parts, _END])

    def _first_row(self, screen: Screen) -> int:
        return max(0, screen.cursor.y + 1 - self._layout.size.rows)

    def _move(self, screen: Screen, origin: bool = False, x: int | None = None) -> bytes:
        shift = -screen.region[0] if origin else self._layout.offset - self._first_row(screen)
        return b"\x1b[%d;%dH" % (screen.cursor.y + shift + 1, (screen.cursor.x if x is None else x) + 1)

    def _scrollback(self, history: bytes) -> bytes:
        # From any row, one line feed fewer than the height scrolls off just what is above the cursor.
        return ERASE_SCREEN + history + b"\n" * (self._layout.height - 1) if history else b""

    def _rows(self, screen: Screen) -> bytes:
        size, first = self._layout.size, self._first_row(screen)
        count = min(size.rows, screen.size.rows - first)
        parts = [ERASE_SCREEN]
        wraps_with = 0  # The width of a character that, printed next, would wrap into this row.
        for line in range(count):
            cells, wraps = screen.row(first + line)
            wraps = wraps and len(cells) == size.cols and line < count - 1
            cells = cells[: size.cols]
            if cells[-1].width == 2:
                cells.pop()
            if not (0 < wraps_with <= cells[0].width and (cells[0].text or wraps)):
                parts.append(b"\x1b[%dH" % (line + self._layout.offset + 1))
            parts.append(encode_row(cells, solid=wraps))
            wraps_with = 1 + size.cols - sum(cell.width for cell in cells) if wraps else 0
        return b"".join(parts)


def _kitty_keys(screen: Screen) -> bytes:
    return b"\x1b[>%du" % screen.kitty_flags if screen.kitty_flags else b""
