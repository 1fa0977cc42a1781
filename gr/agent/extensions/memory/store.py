"""Stores a repository's memories in a folder, as one Markdown file each."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from gr.agent.data_dir import agent_home, data_lock, write_private
from gr.agent.history.entries import storable
from protocol.config.load import did_you_mean
from protocol.errors import GraithError

MAX_MEMORIES = 200
MAX_MEMORY_CHARS = 4000


class MemoryNote(NamedTuple):
    name: str
    text: str
    changed: float


def memory_root() -> Path:
    return agent_home() / "memory"


class MemoryStore:
    def __init__(self, project: str) -> None:
        digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
        self.folder = memory_root() / f"{_slug(Path(project).name)}-{digest}"

    @property
    def files(self) -> dict[str, Path]:
        paths = sorted(self.folder.glob("[!.]*.md"))
        return {storable(path.stem): path for path in paths if path.is_file()}

    def notes(self) -> list[MemoryNote]:
        """Return all the memories, the most recently changed first."""
        notes = []
        for name, path in self.files.items():
            with contextlib.suppress(FileNotFoundError):  # Another agent has just deleted it.
                notes.append(_read(name, path))
        return sorted(notes, key=lambda note: -note.changed)

    def search(self, query: str) -> list[MemoryNote]:
        """Return the memories that have any word of the query, the best first. Rare words count for more."""
        notes = self.notes()
        if not (words := set(re.findall(r"\w+", query.casefold()))):
            return notes
        texts = {note: f"{note.name} {note.text}".casefold() for note in notes}
        scores = dict.fromkeys(notes, 0.0)
        for word in words:
            for note in (matching := [note for note in notes if word in texts[note]]):
                scores[note] += 1 / len(matching)
        return sorted(filter(scores.get, notes), key=lambda note: -scores[note])

    def save(self, text: str, name: str = "", replace: bool = False) -> str:
        """Save a memory and return its name. If no name is given, one is made from its first words."""
        if not (text := storable(text).strip()):
            raise GraithError("usage", "there is nothing to remember")
        if len(text) > MAX_MEMORY_CHARS:
            raise GraithError("too_large", f"the memory is over the limit of {MAX_MEMORY_CHARS:,} characters")
        with data_lock():
            files = self.files
            if not name:
                first = _slug(" ".join(text.split()[:4]))
                names = [first, *(f"{first}-{number}" for number in range(2, len(files) + 2))]
                name = next(each for each in names if each not in files)
            name = name if name in files else _slug(name)
            path = files.get(name) or self.folder / f"{name}.md"
            if path.exists() and not replace:
                raise GraithError("exists", f"there is a memory {name} already", "replace it, or rename this")
            if not path.exists() and len(files) >= MAX_MEMORIES:
                raise GraithError("limit", f"this repository has {MAX_MEMORIES} memories", "delete one first")
            write_private(path, f"{text}\n".encode())
        return name

    def get(self, name: str) -> MemoryNote:
        if name not in (files := self.files):
            raise GraithError("not_found", f"there is no memory {name[:80]!r}", did_you_mean(name, files))
        return _read(name, files[name])

    def delete(self, name: str) -> MemoryNote:
        with data_lock():
            note = self.get(name)
            self.files[name].unlink()
        return note


def _read(name: str, path: Path) -> MemoryNote:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(2 * MAX_MEMORY_CHARS).strip()
    if len(text) > MAX_MEMORY_CHARS:
        text = f"{text[:MAX_MEMORY_CHARS]} […]"
    return MemoryNote(name, text, path.stat().st_mtime)


def _slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower()))[:48].rstrip("-") or "note"
