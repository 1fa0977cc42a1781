"""Stores a repository's memories in a folder, as one Markdown file each."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gr.agent import outside
from gr.agent.data_dir import agent_home, data_lock, write_private
from gr.agent.history.entries import storable
from protocol.agent_data import SHARED_BY_SANDBOXES, project_folder, slug
from protocol.config.load import did_you_mean
from protocol.errors import GraithError
from protocol.messages.builtin import ChangeSharedFile

MAX_MEMORIES = 200
MAX_MEMORY_CHARS = 4000


class MemoryNote(NamedTuple):
    name: str
    text: str
    changed: float


def open_memories(project: str) -> "MemoryStore":
    return SandboxMemoryStore() if outside.is_sandboxed() else MemoryStore(_root() / project_folder(project))


def memories_from_sandboxes(project: str) -> "MemoryStore":
    """Return the memories that a repository's sandboxed sessions share, as seen from outside them."""
    return MemoryStore(agent_home() / SHARED_BY_SANDBOXES / project_folder(project) / "memory")


def may_have_memories() -> bool:
    return outside.is_sandboxed() or _root().is_dir()


class MemoryStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def notes(self) -> list[MemoryNote]:
        """Return all the memories, the most recently changed first. Of two with a name, the later counts."""
        latest = {note.name: note for note in sorted(self._read_all(), key=lambda note: note.changed)}
        return sorted(latest.values(), key=lambda note: (-note.changed, note.name))

    def names(self) -> list[str]:
        return sorted(note.name for note in self.notes())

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
            taken = self.names()
            if not name:
                first = slug(" ".join(text.split()[:4]))
                names = [first, *(f"{first}-{number}" for number in range(2, len(taken) + 2))]
                name = next(each for each in names if each not in taken)
            name = name if name in taken else slug(name)
            if name in taken and not replace:
                raise GraithError("exists", f"there is a memory {name} already", "replace it, or rename this")
            if name not in taken and len(taken) >= MAX_MEMORIES:
                raise GraithError("limit", f"this repository has {MAX_MEMORIES} memories", "delete one first")
            self._write(name, f"{text}\n")
        return name

    def get(self, name: str) -> MemoryNote:
        if name not in (notes := {note.name: note for note in self.notes()}):
            raise GraithError("not_found", f"there is no memory {name[:80]!r}", did_you_mean(name, notes))
        return notes[name]

    def delete(self, name: str) -> MemoryNote:
        with data_lock():
            note = self.get(name)
            self._remove(name)
        return note

    def _files(self) -> dict[str, Path]:
        return {storable(path.stem): path for path in self.folder.glob("[!.]*.md") if path.is_file()}

    def _read_all(self) -> Iterator[MemoryNote]:
        for name, path in self._files().items():
            # Another agent may just have deleted it.
            with (
                contextlib.suppress(FileNotFoundError),
                path.open(encoding="utf-8-sig", errors="replace") as file,
            ):
                yield _note(name, file.read(2 * MAX_MEMORY_CHARS), path.stat().st_mtime)

    def _write(self, name: str, text: str) -> None:
        write_private(self._files().get(name) or self.folder / f"{name}.md", text.encode())

    def _remove(self, name: str) -> None:
        self._files()[name].unlink()


class SandboxMemoryStore(MemoryStore):
    """The memories in a session's sandbox: the person's, and those of the repository's sandboxed sessions.

    Only the latter are changed. A sandbox that an earlier release made may also have a folder of its own.
    """

    def __init__(self) -> None:
        super().__init__(next(_root().glob("*"), _root()))

    def _read_all(self) -> Iterator[MemoryNote]:
        yield from super()._read_all()
        for file in outside.read_files("memory"):
            yield _note(file.name.removesuffix(".md"), file.text, file.changed)

    def _write(self, name: str, text: str) -> None:
        outside.request(ChangeSharedFile(f"memory/{name}.md", self._shared_text(name), text))

    def _remove(self, name: str) -> None:
        if is_private := name in self._files():
            super()._remove(name)
        if (text := self._shared_text(name)) is not None:
            outside.request(ChangeSharedFile(f"memory/{name}.md", text, None))
        elif not is_private:
            hint = "it can be replaced here, or forgotten in `gr agent` outside any session"
            raise GraithError("forbidden", f"the memory {name} was saved outside this sandbox", hint)

    def _shared_text(self, name: str) -> str | None:
        files = outside.read_files("memory")
        return next((file.text for file in files if file.shared and file.name == f"{name}.md"), None)


def _root() -> Path:
    return agent_home() / "memory"


def _note(name: str, text: str, changed: float) -> MemoryNote:
    text = text.strip()
    return MemoryNote(
        name, f"{text[:MAX_MEMORY_CHARS]} […]" if len(text) > MAX_MEMORY_CHARS else text, changed
    )
