"""Turns a row of cells back into terminal output."""

import re
from itertools import groupby

from graithd.terminal.screen import Cell

_UNTOUCHED = Cell("")
_COLOR = re.compile(r"\b[345]8;(?:5;\d+|2;\d+;\d+;\d+)")


def encode_row(cells: list[Cell], solid: bool = False) -> bytes:
    """Return output that paints a row of cells over a blank row. It starts and ends with no style or link.

    Erased cells stay erased, so that the viewer copies and reflows them as it would have. A `solid` row
    prints spaces there, as a soft wrap needs.
    """
    end = len(cells)
    while end and cells[end - 1] == _UNTOUCHED and not solid:
        end -= 1
    parts = []
    pen = link = ""
    printing = (cell for cell in cells[:end] if cell.width)
    for (sgr, url, erased), group in groupby(printing, lambda cell: (cell.sgr, cell.link, not cell.text)):
        run = [cell.text for cell in group]
        if sgr != pen:
            parts.append(f"\x1b[0;{sgr}m" if sgr else "\x1b[0m")
        if url != link:
            parts.append(f"\x1b]8;;{url}\x1b\\")
        pen, link = sgr, url
        if not erased:
            parts += run
        elif solid:
            parts.append(" " * len(run))
        else:
            parts.append(f"\x1b[{len(run)}X\x1b[{len(run)}C" if sgr else f"\x1b[{len(run)}C")
    parts += ["\x1b[0m" if pen else "", "\x1b]8;;\x1b\\" if link else ""]
    return "".join(parts).encode(errors="replace")


def row_text(cells: list[Cell]) -> str:
    return "".join(cell.text or " " for cell in cells if cell.width).rstrip()


def split_row(cells: list[Cell], x: int) -> tuple[str, str]:
    """Return the text before and after a cursor at `x`, less any faint placeholder text after it."""
    before = "".join(cell.text or " " for cell in cells[:x] if cell.width)
    return before, row_text([Cell("") if _is_faint(cell.sgr) else cell for cell in cells[x:]])


def _is_faint(sgr: str) -> bool:
    return "2" in _COLOR.sub("", sgr).split(";")
