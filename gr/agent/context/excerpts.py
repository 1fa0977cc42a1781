"""Cuts a file's lines, cells, pages or rows down to as many as fit in one tool result."""

from collections.abc import Iterable
from typing import NamedTuple

from protocol.text import counted


class ReadWindow(NamedTuple):
    """The lines, cells, pages or rows of a file that the model has asked for, and a limit on their size."""

    first: int  # Parts are numbered from 1.
    limit: int
    max_characters: int

    def numbers(self, total: int) -> range:
        return range(self.first, min(self.first + self.limit, total + 1))

    def excerpt(self, parts: Iterable[str], total: int, unit: str, whole: str = "file") -> "Excerpt":
        """Join as many of `parts` as fit in `max_characters`, and add the offset at which to read on.

        `parts` must be the texts of the lines, cells, pages or rows that `numbers` gives. The first of them
        is included however long it is.
        """
        shown, room = list[str](), self.max_characters
        for part in parts:
            if (room := room - len(part) - 1) < 0 and shown:
                break
            shown.append(part)
        count = len(shown)
        if not count or self.first + count <= total:
            more = f" Go on with offset {self.first + count}." if count else ""
            shown.append(f"[The {whole} has {counted(total, unit)}.{more}]")
        return Excerpt("\n".join(shown), count, unit)


class Excerpt(NamedTuple):
    text: str
    parts: int
    unit: str

    @property
    def size(self) -> str:
        return counted(self.parts, self.unit)


def truncate_line(line: str, longest: int) -> str:
    """Shorten a line to `longest` characters, and say how many were left out."""
    return line if len(line) <= longest else f"{line[:longest]}[… {len(line) - longest} more characters]"
