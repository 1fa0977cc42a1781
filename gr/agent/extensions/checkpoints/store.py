"""Stores in SQLite the checkpoints of a checkout's files, which `/rewind` restores.

Each version of a file is stored once, with the range of checkpoints that have it. Its content is copied only
if HEAD lacks it, so a fresh worktree costs just one row for each file.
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

from gr.agent.data_dir import agent_home
from gr.agent.extensions.checkpoints.git_blobs import GitBlobReader, blob_id
from gr.agent.extensions.checkpoints.tree import CheckpointTree, ListedFile
from gr.agent.history import transcript
from gr.agent.history.database import open_database, remove_unused
from protocol.errors import GraithError

RETENTION_DAYS, MAX_CHECKPOINTS = 14, 200
BATCH_BYTES = 8 << 20  # A scan holds this much in memory before it writes to the database.

# A version belongs to the checkpoints with born <= id < died. If `died` is NULL, it is the latest version
# seen.
_SCHEMA = """
CREATE TABLE contents (digest BLOB PRIMARY KEY, deflated BLOB);
CREATE TABLE versions (name BLOB, mode INT, digest BLOB, stamp INT, born INT, died INT);
CREATE UNIQUE INDEX living ON versions (name) WHERE died IS NULL;
CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL, conversation TEXT, prompt TEXT, went_to TEXT, files INT
)
"""
_NEXT_ID = "(SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence)"
_END_VERSION = f"UPDATE versions SET died = {_NEXT_ID} WHERE died IS NULL AND name = ?"
_ADD_VERSION = f"""INSERT INTO versions VALUES (?, ?, ?, ?, {_NEXT_ID}, NULL)
    ON CONFLICT (name) WHERE died IS NULL DO UPDATE SET stamp = excluded.stamp"""
_PRUNE = (
    f"DELETE FROM checkpoints WHERE at < :oldest OR id < {_NEXT_ID} - :most",
    """DELETE FROM versions WHERE died > 0
        AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE id >= born AND id < died)""",
    "DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM versions)",
)


class FileVersion(NamedTuple):
    mode: int
    digest: bytes


SKIPPED = FileVersion(0, b"")

FileVersions = dict[str, FileVersion]


class RewindRecord(NamedTuple):
    """A past rewind, which `/rewind undo` can reverse."""

    checkpoint: int  # This checkpoint holds the files as they were before the rewind.
    at: float
    conversation: str
    went_to: str
    files: bool


class _ScannedFile(NamedTuple):
    name: str
    version: FileVersion | None  # None means that the file is gone.
    stamp: int = 0
    deflated: bytes = b""  # The file's compressed content, or empty if HEAD has the same content.


class CheckpointStore:
    """The database of one checkout's files as they were before each prompt. Every method blocks."""

    def __init__(self, tree: CheckpointTree, is_secret: Callable[[str], bool]) -> None:
        self.tree = tree
        self.path = agent_home() / "checkpoints" / f"{sha256(os.fsencode(tree.root)).hexdigest()[:16]}.sqlite"
        self._is_secret = is_secret
        self._scan_lock = threading.RLock()
        self._has_pruned = False

    def save_before(self, conversation: str, number: int, text: str) -> None:
        """Save the files as a checkpoint for the prompt with this position and text in a conversation.

        The first call also deletes old checkpoints, with `prune`.
        """
        with self._scan_lock:
            self.scan()
            self._add_checkpoint(conversation, _prompt_key(number, text), None, True)
        if not self._has_pruned:
            self._has_pruned = True
            self.prune()

    def scan(self) -> None:
        """Record the files that have changed since the last scan. The next checkpoint includes them."""
        with self._scan_lock:
            files, skipped = self.tree.listing()
            with self._open() as database:
                rows = database.execute("SELECT name, stamp FROM versions WHERE died IS NULL")
                known = {os.fsdecode(name): stamp for name, stamp in rows}
                batch = [_ScannedFile(name, None) for name in known.keys() - files.keys() - skipped]
                batch += [_ScannedFile(name, SKIPPED) for name in skipped]
                size = 0
                for name, listed in files.items():
                    if not listed.stamp or listed.stamp != known.get(name):
                        batch.append(seen := self._scan_file(name, listed))
                        if (size := size + len(seen.deflated) + 256) > BATCH_BYTES:
                            _write_batch(database, batch)
                            batch, size = [], 0
                _write_batch(database, batch)

    def record_rewind(self, conversation: str, went_to: str, files: bool) -> None:
        self._add_checkpoint(conversation, None, went_to, files)

    def checkpoints_before(self, conversation: str, texts: list[str]) -> list[int | None]:
        """Return the id of the checkpoint saved before each prompt, or None for a prompt that has none.

        `texts` is all of the conversation's prompts, in order. A conversation that was copied from another
        inherits the original's checkpoints.
        """
        found: dict[str, int] = {}
        with self._open() as database:
            for each in reversed(transcript.lineage(conversation)):
                query = "SELECT prompt, id FROM checkpoints WHERE conversation = ? ORDER BY id"
                found.update(database.execute(query, [each]))
        return [found.get(_prompt_key(number, text)) for number, text in enumerate(texts)]

    def rewinds(self) -> list[RewindRecord]:
        """Return the past rewinds, the latest first."""
        query = "SELECT id, at, conversation, went_to, files FROM checkpoints WHERE prompt IS NULL"
        with self._open() as database:
            return [RewindRecord(*row) for row in database.execute(f"{query} ORDER BY id DESC")]

    def then_and_now(self, checkpoint: int) -> tuple[FileVersions, FileVersions]:
        """Return the versions of files at a checkpoint, and their versions at the latest `scan`.

        Only files that have changed since the checkpoint are included, and paths that are not saved, such as
        ignored files, whose version is `SKIPPED`.
        """
        query = (
            "SELECT name, mode, digest, born, died FROM versions WHERE mode = 0 OR born > :id OR died > :id"
        )
        then, now = FileVersions(), FileVersions()
        with self._open() as database:
            for name, mode, digest, born, died in database.execute(query, {"id": checkpoint}):
                if born <= checkpoint and (died is None or checkpoint < died):
                    then[os.fsdecode(name)] = FileVersion(mode, digest)
                if died is None:
                    now[os.fsdecode(name)] = FileVersion(mode, digest)
            if not database.execute("SELECT 1 FROM checkpoints WHERE id = ?", [checkpoint]).fetchone():
                raise GraithError("not_found", "that checkpoint has just been pruned")
        return then, now

    def contents(self, versions: Iterable[FileVersion]) -> Iterator[bytes | None]:
        """Yield the content of each file version, or None if its copy is damaged or git has dropped it."""
        with self._open() as database, GitBlobReader(self.tree.root) as blobs:
            for _, digest in versions:
                row = database.execute("SELECT deflated FROM contents WHERE digest = ?", [digest]).fetchone()
                try:
                    data = zlib.decompress(row[0]) if row else blobs.read(digest)
                except zlib.error:
                    data = b""
                yield data if blob_id(data) == digest else None

    def prune(self) -> None:
        """Delete the checkpoints that are too old or too many, and the databases of unused checkouts."""
        oldest = time.time() - RETENTION_DAYS * 86400
        with self._open() as database, database:
            for statement in _PRUNE:
                database.execute(statement, {"oldest": oldest, "most": MAX_CHECKPOINTS})
        remove_unused(self.path.parent, since=oldest)

    def _add_checkpoint(
        self, conversation: str, prompt: str | None, went_to: str | None, files: bool
    ) -> None:
        with self._open() as database, database:
            row = time.time(), conversation, prompt, went_to, files
            database.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def _scan_file(self, name: str, listed: ListedFile) -> _ScannedFile:
        try:
            mode, data = self.tree.read(name)
        except OSError as error:
            return _ScannedFile(name, None if isinstance(error, FileNotFoundError) else SKIPPED)
        version = FileVersion(mode, blob_id(data))
        if version.digest == listed.head_digest:
            return _ScannedFile(name, version, listed.stamp)
        if self._is_secret(f"{self.tree.root}/{name}"):
            return _ScannedFile(name, SKIPPED)
        return _ScannedFile(name, version, listed.stamp, zlib.compress(data, 1))

    def _open(self) -> AbstractContextManager[sqlite3.Connection]:
        return open_database(self.path, _SCHEMA)


def _prompt_key(number: int, text: str) -> str:
    """Identify a prompt by its position and a checksum of its text.

    With the position alone, a line lost from the transcript would give a prompt another prompt's files.
    """
    return f"{number} {zlib.crc32(text.encode())}"


def _write_batch(database: sqlite3.Connection, batch: list[_ScannedFile]) -> None:
    """Write files' current versions to the checkpoint database, and end the versions that they replace.

    SQL decides which versions are new, since another agent may have stored them already.
    """
    gone = [[os.fsencode(each.name)] for each in batch if not each.version]
    present = [(os.fsencode(name), *version, stamp) for name, version, stamp, _ in batch if version]
    copies = [(each.version.digest, each.deflated) for each in batch if each.version and each.deflated]
    with database:
        database.executemany(_END_VERSION, gone)
        database.executemany(f"{_END_VERSION} AND (mode, digest) != (?, ?)", (row[:3] for row in present))
        database.executemany(_ADD_VERSION, present)
        database.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?)", copies)
