"""Fetches a session's diff from the daemon, and classifies its lines for display."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from protocol.client import Client
from protocol.messages.work import Changes, FileChange, PatchChunk, ReadDiff

DiffLineKind = Literal["file", "header", "hunk", "context", "added", "removed"]

DIFF_COLORS: dict[DiffLineKind, str] = {"added": "green", "removed": "red", "hunk": "cyan"}

_SIGNS: dict[str, DiffLineKind] = {"+": "added", "-": "removed", "\\": "header"}


class DiffLine(NamedTuple):
    kind: DiffLineKind
    text: str
    path: str
    number: int = 0  # The line number in the new file, or in the old file for a removed line.


def read_diff(client: Client, session: str, patch: bool = True) -> tuple[Changes, bytes]:
    changes, *chunks = client.stream(ReadDiff(session, patch))
    assert isinstance(changes, Changes)
    return changes, b"".join(chunk.data for chunk in chunks if isinstance(chunk, PatchChunk))


def parse_patch(patch: bytes) -> Iterator[DiffLine]:
    """Yield each line of a git patch with its kind, its file and its line number."""
    for section in re.split(r"^(?=diff --git )", patch.decode(errors="replace"), flags=re.M)[1:]:
        first, *lines = section.removesuffix("\n").split("\n")
        names = first.removeprefix("diff --git ")
        moved = re.search(r"^(?:rename|copy) to (.*)", section.partition("\n@@")[0], re.M)
        path = moved[1] if moved else names[(len(names) + 1) // 2 :].strip('"').removeprefix("b/")
        yield DiffLine("file", first, path)
        old = new = -1
        for line in lines:
            if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
                old, new = int(hunk[1]), int(hunk[2])
                yield DiffLine("hunk", line, path)
                continue
            kind = "header" if old < 0 else _SIGNS.get(line[:1], "context")
            yield DiffLine(
                kind,
                line.removesuffix("\r"),
                path,
                0 if kind == "header" else old if kind == "removed" else new,
            )
            old, new = old + (kind in ("context", "removed")), new + (kind in ("context", "added"))


def format_line_counts(files: list[FileChange]) -> str:
    """Return the total of added and removed lines, such as "+3 -1", or "binary" if every file is binary."""
    if files and all(each.added is None for each in files):
        return "binary"
    return f"+{sum(each.added or 0 for each in files)} -{sum(each.removed or 0 for each in files)}"
