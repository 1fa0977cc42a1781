"""A checkout's checkpoints: each version of each file once, with the range of checkpoints that have it.

A content is copied only if HEAD lacks it, so a fresh worktree costs a row for each file.
"""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import NamedTuple

from gr.agent.data_dir import home
from gr.agent.extensions.checkpoints.git_blobs import Blobs, digest_of
from gr.agent.extensions.checkpoints.tree import Listed, Tree
from gr.agent.history import transcript
from gr.agent.history.database import opened, remove_unused
from protocol.errors import GraithError

KEPT_DAYS, MOST_KEPT = 14, 200
BATCH = 8 << 20  # Bytes that are held in memory before they are written.

# A version is in the checkpoints with born <= id < died. One that has not died is how the file was last seen.
_SCHEMA = """
CREATE TABLE contents (digest BLOB PRIMARY KEY, deflated BLOB);
CREATE TABLE versions (name BLOB, mode INT, digest BLOB, stamp INT, born INT, died INT);
CREATE UNIQUE INDEX living ON versions (name) WHERE died IS NULL;
CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, conversation TEXT, prompt TEXT, went_to TEXT, files INT
)
"""
_NEXT = "(SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence)"
_DIE = f"UPDATE versions SET died = {_NEXT} WHERE died IS NULL AND name = ?"
_BE_BORN = f"""INSERT INTO versions VALUES (?, ?, ?, ?, {_NEXT}, NULL)
    ON CONFLICT (name) WHERE died IS NULL DO UPDATE SET stamp = excluded.stamp"""
_PRUNE = (
    f"DELETE FROM checkpoints WHERE at < :oldest OR id < {_NEXT} - :most",
    """DELETE FROM versions WHERE died > 0
        AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE id >= born AND id < died)""",
    "DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM versions)",
)


class Version(NamedTuple):
    mode: int
    digest: bytes


SPARED = Version(0, b"")

Files = dict[str, Version]


class Rewind(NamedTuple):
    checkpoint: int  # Of how things were before it.
    at: float
    conversation: str
    went_to: str
    files: bool


class _Seen(NamedTuple):
    name: str
    version: Version | None  # None if it is gone.
    stamp: int = 0
    deflated: bytes = b""  # Empty if git has it.


class Store:
    """Its methods block."""

    def __init__(self, tree: Tree, is_secret: Callable[[str], bool]) -> None:
        self.tree = tree
        self.path = home() / "checkpoints" / f"{sha256(os.fsencode(tree.root)).hexdigest()[:16]}.sqlite"
        self._is_secret = is_secret
        self._catching_up = threading.RLock()
        self._has_pruned = False

    def save_before(self, conversation: str, number: int, text: str) -> None:
        with self._catching_up:
            self.catch_up()
            self._mark(conversation, _key(number, text), None, True)
        if not self._has_pruned:
            self._has_pruned = True
            self.prune()

    def catch_up(self) -> None:
        """Notes what has changed. The next mark makes a checkpoint of that."""
        with self._catching_up:
            files, spared = self.tree.listing()
            with self._opened() as database:
                rows = database.execute("SELECT name, stamp FROM versions WHERE died IS NULL")
                known = {os.fsdecode(name): stamp for name, stamp in rows}
                batch = [_Seen(name, None) for name in known.keys() - files.keys() - spared]
                batch += [_Seen(name, SPARED) for name in spared]
                size = 0
                for name, listed in files.items():
                    if not listed.stamp or listed.stamp != known.get(name):
                        batch.append(seen := self._look(name, listed))
                        if (size := size + len(seen.deflated) + 256) > BATCH:
                            _note(database, batch)
                            batch, size = [], 0
                _note(database, batch)

    def mark_rewind(self, conversation: str, went_to: str, files: bool) -> None:
        self._mark(conversation, None, went_to, files)

    def before_prompts(self, conversation: str, texts: list[str]) -> list[int | None]:
        """The checkpoint of each. A copy of a conversation has those of its source."""
        found: dict[str, int] = {}
        with self._opened() as database:
            for each in reversed(transcript.lineage(conversation)):
                query = "SELECT prompt, id FROM checkpoints WHERE conversation = ? ORDER BY id"
                found.update(database.execute(query, [each]))
        return [found.get(_key(number, text)) for number, text in enumerate(texts)]

    def rewinds(self) -> list[Rewind]:
        """The latest first."""
        query = "SELECT id, at, conversation, went_to, files FROM checkpoints WHERE prompt IS NULL"
        with self._opened() as database:
            return [Rewind(*row) for row in database.execute(f"{query} ORDER BY id DESC")]

    def then_and_now(self, checkpoint: int) -> tuple[Files, Files]:
        """Of the files that have changed since, and of all that is spared."""
        query = (
            "SELECT name, mode, digest, born, died FROM versions WHERE mode = 0 OR born > :id OR died > :id"
        )
        then, now = Files(), Files()
        with self._opened() as database:
            for name, mode, digest, born, died in database.execute(query, {"id": checkpoint}):
                if born <= checkpoint and (died is None or checkpoint < died):
                    then[os.fsdecode(name)] = Version(mode, digest)
                if died is None:
                    now[os.fsdecode(name)] = Version(mode, digest)
            if not database.execute("SELECT 1 FROM checkpoints WHERE id = ?", [checkpoint]).fetchone():
                raise GraithError("not_found", "that checkpoint has just been pruned")
        return then, now

    def contents(self, versions: Iterable[Version]) -> Iterator[bytes | None]:
        """None for one that is damaged, or that git has dropped."""
        with self._opened() as database, Blobs(self.tree.root) as blobs:
            for _, digest in versions:
                row = database.execute("SELECT deflated FROM contents WHERE digest = ?", [digest]).fetchone()
                try:
                    data = zlib.decompress(row[0]) if row else blobs.read(digest)
                except zlib.error:
                    data = b""
                yield data if digest_of(data) == digest else None

    def prune(self) -> None:
        oldest = time.time() - KEPT_DAYS * 86400
        with self._opened() as database, database:
            for statement in _PRUNE:
                database.execute(statement, {"oldest": oldest, "most": MOST_KEPT})
        remove_unused(self.path.parent, since=oldest)

    def _mark(self, conversation: str, prompt: str | None, went_to: str | None, files: bool) -> None:
        with self._opened() as database, database:
            row = time.time(), conversation, prompt, went_to, files
            database.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def _look(self, name: str, listed: Listed) -> _Seen:
        try:
            mode, data = self.tree.read(name)
        except OSError as error:
            return _Seen(name, None if isinstance(error, FileNotFoundError) else SPARED)
        version = Version(mode, digest_of(data))
        if version.digest == listed.committed:
            return _Seen(name, version, listed.stamp)
        if self._is_secret(f"{self.tree.root}/{name}"):
            return _Seen(name, SPARED)
        return _Seen(name, version, listed.stamp, zlib.compress(data, 1))

    def _opened(self) -> AbstractContextManager[sqlite3.Connection]:
        return opened(self.path, _SCHEMA)


def _key(number: int, text: str) -> str:
    """With its text, so that a line lost from the transcript cannot give a prompt another's files."""
    return f"{number} {zlib.crc32(text.encode())}"


def _note(database: sqlite3.Connection, batch: list[_Seen]) -> None:
    """Another agent in this checkout may have noted the same, so SQL decides what is new."""
    gone = [[os.fsencode(each.name)] for each in batch if not each.version]
    there = [(os.fsencode(name), *version, stamp) for name, version, stamp, _ in batch if version]
    copies = [(each.version.digest, each.deflated) for each in batch if each.version and each.deflated]
    with database:
        database.executemany(_DIE, gone)
        database.executemany(f"{_DIE} AND (mode, digest) != (?, ?)", (row[:3] for row in there))
        database.executemany(_BE_BORN, there)
        database.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", copies)
