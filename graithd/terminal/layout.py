"""Divides a viewer's terminal between the agent and the status bar."""

import re
from typing import Literal, NamedTuple

from protocol.messages.terminal import Size

BarSide = Literal["top", "bottom"]

DEFAULT_SIZE = Size(80, 24)
MAX_COLS, MAX_ROWS = 1000, 500

_MOUSE_REPORT = re.compile(rb"(\x1b\[<\d+;\d+;)(\d{1,5})(?=[Mm])")


class Layout(NamedTuple):
    size: Size  # The size of the agent's part.
    bar: BarSide | None = None

    @classmethod
    def of(cls, terminal: Size, bar: BarSide | None) -> "Layout":
        """Divide a terminal of this size between the agent and the status bar, after clamping the size.

        A terminal with under three rows gets no bar.
        """
        cols = min(max(terminal.cols or DEFAULT_SIZE.cols, 2), MAX_COLS)
        rows = min(terminal.rows or DEFAULT_SIZE.rows, MAX_ROWS)
        bar = bar if rows > 2 else None
        return cls(Size(cols, rows - bool(bar), terminal.cell_width, terminal.cell_height), bar)

    @property
    def offset(self) -> int:
        """The number of terminal rows above the agent's: 1 if the status bar is at the top, or else 0."""
        return int(self.bar == "top")

    @property
    def height(self) -> int:
        return self.size.rows + bool(self.bar)

    @property
    def bar_row(self) -> int:
        """The status bar's row, counted from 1. With no bar, it is the last row, which notices cover."""
        return 1 if self.bar == "top" else self.height

    def to_agent(self, typed: bytes) -> bytes:
        """Return a viewer's input with the rows in its mouse reports corrected for a status bar on top."""
        if not self.offset:
            return typed
        return _MOUSE_REPORT.sub(lambda report: b"%s%d" % (report[1], max(1, int(report[2]) - 1)), typed)
