"""Extends pyte's grid with the scrolling, erasing and wide characters of modern terminals."""

import copy
from collections import deque
from typing import Any

import pyte
from pyte import modes
from pyte.screens import Char, Margins
from wcwidth import wcwidth

from graithd.terminal.rows import encode_row, row_text
from graithd.terminal.screen import Cell

# A cell's `fg` holds all of its SGR parameters, and `bg` those that an erase keeps.
ERASED = Char("\0", fg="", bg="")
_MAX_CLUSTER_LENGTH = 32


class Grid(pyte.Screen):
    """The primary or the alternate screen. Rows that scroll off go to `history`, styled and as plain text."""

    def __init__(self, columns: int, lines: int, scrollback: int) -> None:
        super().__init__(columns, lines)
        self.history: deque[tuple[bytes, str]] = deque(maxlen=scrollback)
        self.scrolled = 0
        self.kitty_flags: deque[int] = deque(maxlen=8)
        self.cursor.attrs = ERASED
        self._saved: tuple[Any, ...] | None = None

    @property
    def default_char(self) -> Char:
        return ERASED

    @property
    def region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def cells(self, y: int) -> list[Cell]:
        line = self.buffer[y]
        cells: list[Cell] = []
        for x in range(self.columns):
            char = line[x]
            if cells and cells[-1].width == 2:
                cells.append(Cell("", width=0))
            elif char.data in ("\0", ""):
                cells.append(Cell("", char.bg))
            else:
                cells.append(Cell(char.data, char.fg, width=max(1, wcwidth(char.data[0]))))
        return cells

    def draw(self, data: str) -> None:
        for char in data.translate(self.g1_charset if self.charset else self.g0_charset):
            width = wcwidth(char)
            if width == 0:
                self._append_combining(char)
            elif width > 0:
                if width == 2 and self.cursor.x == self.columns - 1 and modes.DECAWM in self.mode:
                    self.cursor.x = self.columns
                super().draw(char)

    def _append_combining(self, char: str) -> None:
        line, x = self.buffer[self.cursor.y], self.cursor.x - 1
        x -= line[x].data == ""
        if x >= 0 and line[x].data != "\0" and len(line[x].data) < _MAX_CLUSTER_LENGTH:
            line[x] = line[x]._replace(data=line[x].data + char)

    def index(self) -> None:
        if self.cursor.y == self.region.bottom:
            self.scroll_up()
        else:
            self.cursor.y = min(self.cursor.y + 1, self.lines - 1)

    def scroll_up(self, count: int = 1) -> None:
        top, bottom = self.region
        for _ in range(min(count or 1, self.lines)):
            if top == 0 and self.history.maxlen:
                cells = self.cells(0)
                self.history.append((encode_row(cells), row_text(cells)))
                self.scrolled += 1
            self._shift(top, bottom, 1)

    def scroll_down(self, count: int = 1) -> None:
        self._shift(*self.region, -(count or 1))

    def delete_lines(self, count: int | None = None) -> None:
        self._shift_from_cursor(count or 1)

    def insert_lines(self, count: int | None = None) -> None:
        self._shift_from_cursor(-(count or 1))

    def _shift_from_cursor(self, count: int) -> None:
        if self.region.top <= self.cursor.y <= self.region.bottom:
            self._shift(self.cursor.y, self.region.bottom, count)
            self.carriage_return()

    def _shift(self, top: int, bottom: int, up: int) -> None:
        rows = {y - up: self.buffer.pop(y) for y in range(top, bottom + 1) if y in self.buffer}
        self.buffer.update({y: row for y, row in rows.items() if top <= y <= bottom})

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        if how <= 2:
            super().erase_in_line(how)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        if how == 3:
            self.history.clear()
        rows = {0: range(self.cursor.y + 1, self.lines), 1: range(self.cursor.y), 2: range(self.lines)}
        for y in rows.get(how, ()):
            self.buffer.pop(y, None)
            if self.cursor.attrs.bg:
                self.buffer[y].update(dict.fromkeys(range(self.columns), self.cursor.attrs))
        if how <= 1:
            self.erase_in_line(how)

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        super().set_margins(top or 1, bottom or self.lines)

    def cursor_to_line(self, line: int | None = None) -> None:
        self.cursor_position(line, self.cursor.x + 1)

    def save_cursor(self) -> None:
        self._saved = copy.copy(self.cursor), self.g0_charset, self.g1_charset, self.charset

    def restore_cursor(self) -> None:
        if not self._saved:
            self.cursor_position()
            return
        cursor, self.g0_charset, self.g1_charset, self.charset = self._saved
        self.cursor.x, self.cursor.y = min(cursor.x, self.columns), min(cursor.y, self.lines - 1)
        self.cursor.attrs = cursor.attrs

    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        assert lines and columns
        self.margins = None
        for _ in range(self.cursor.y + 1 - lines):
            self.scroll_up()
        for y in range(lines, self.lines):
            self.buffer.pop(y, None)
        for line in self.buffer.values():
            for x in range(columns, self.columns):
                line.pop(x, None)
        if columns != self.columns:
            self.tabstops = set(range(8, columns, 8))
            self.cursor.x = min(self.cursor.x, columns - 1)
        self.lines, self.columns = lines, columns
        self.cursor.y = min(self.cursor.y, lines - 1)
