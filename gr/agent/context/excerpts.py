"""As much of a file as fits in one result."""

from collections.abc import Iterable
from typing import NamedTuple

from protocol.text import counted


class Window(NamedTuple):
    first: int  # From 1.
    most: int
    room: int  # In characters.

    def numbers(self, total: int) -> range:
        return range(self.first, min(self.first + self.most, total + 1))

    def excerpt(self, parts: Iterable[str], total: int, unit: str, whole: str = "file") -> "Excerpt":
        """`parts` are those of `numbers`. The first is shown however long it is."""
        shown, room = list[str](), self.room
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


def cut(line: str, longest: int) -> str:
    return line if len(line) <= longest else f"{line[:longest]}[… {len(line) - longest} more characters]"
