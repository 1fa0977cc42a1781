"""How a viewer's terminal is shared between the agent and the status bar."""

import re
from typing import NamedTuple

from protocol.messages.terminal import Size

DEFAULT_SIZE = Size(80, 24)
MAX_COLS, MAX_ROWS = 1000, 500

_MOUSE_REPORT = re.compile(rb"(\x1b\[<\d+;\d+;)(\d{1,5})(?=[Mm])")


class Layout(NamedTuple):
    size: Size  # The agent's part.
    bar: str | None = None  # "top" or "bottom"

    @classmethod
    def of(cls, terminal: Size, bar: str | None) -> "Layout":
        cols = min(max(terminal.cols or DEFAULT_SIZE.cols, 2), MAX_COLS)
        rows = min(terminal.rows or DEFAULT_SIZE.rows, MAX_ROWS)
        bar = bar if rows > 2 else None
        return cls(Size(cols, rows - bool(bar), terminal.cell_width, terminal.cell_height), bar)

    @property
    def offset(self) -> int:
        """The rows above the agent's."""
        return int(self.bar == "top")

    @property
    def height(self) -> int:
        return self.size.rows + bool(self.bar)

    @property
    def bar_row(self) -> int:
        """Counted from 1. With no bar, notices cover the last row."""
        return 1 if self.bar == "top" else self.height

    def to_agent(self, typed: bytes) -> bytes:
        """Input, with the mouse's row counted as the agent counts it."""
        if not self.offset:
            return typed
        return _MOUSE_REPORT.sub(lambda report: b"%s%d" % (report[1], max(1, int(report[2]) - 1)), typed)
