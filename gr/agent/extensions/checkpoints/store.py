"""Where checkpoints are kept: each version of each file once, with the range of checkpoints that have it."""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gr.agent.extensions.checkpoints.tree import Tree
from gr.agent.history import transcript
from gr.agent.history.database import opened
from gr.agent.home import home
from protocol.errors import GraithError

KEPT_DAYS, MOST_KEPT = 14, 200
BATCH = 8 << 20  # Bytes to a transaction, so that other agents get their turn.

# A version is in the checkpoints with born <= id < died. One that has not died is how the file was last seen.
_SCHEMA = """
CREATE TABLE trees (id INTEGER PRIMARY KEY, root BLOB UNIQUE, used REAL);
CREATE TABLE contents (digest BLOB PRIMARY KEY, deflated BLOB);
CREATE TABLE versions (tree INT, name BLOB, mode INT, digest BLOB, stamp TEXT, born INT, died INT);
CREATE INDEX by_name ON versions (tree, died, name);
CREATE INDEX by_digest ON versions (digest);
CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT, tree INT, at REAL, conversation TEXT,
    prompt TEXT, went_to TEXT, files INT
);
CREATE INDEX by_tree ON checkpoints (tree, id);
CREATE TRIGGER unused AFTER DELETE ON versions
WHEN NOT EXISTS (SELECT 1 FROM versions WHERE digest = old.digest)
BEGIN DELETE FROM contents WHERE digest = old.digest; END
"""
_NEXT = "(SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence)"
_LIVING = "tree = ? AND died IS NULL"
_PRUNE = (
    """DELETE FROM checkpoints WHERE at < :oldest OR id IN (SELECT id FROM (
        SELECT id, row_number() OVER (PARTITION BY tree ORDER BY id DESC) AS n FROM checkpoints
    ) WHERE n > :most)""",
    "DELETE FROM versions WHERE tree IN (SELECT id FROM trees WHERE used < :oldest)",
    "DELETE FROM trees WHERE used < :oldest",
    """DELETE FROM versions WHERE tree IN (SELECT id FROM trees) AND died > 0 AND NOT EXISTS (
        SELECT 1 FROM checkpoints WHERE tree = versions.tree AND id >= born AND id < died)""",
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
    stamp: str = ""
    data: bytes = b""


class Store:
    """Its methods block."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._catching_up = threading.Lock()

    def catch_up(self) -> None:
        """Copies what has changed. The next mark makes a checkpoint of that."""
        with self._catching_up:
            stamps, spared = self.tree.listing()
            with self._opened() as (database, tree):
                rows = database.execute(f"SELECT name, stamp FROM versions WHERE {_LIVING}", [tree])
                known = {os.fsdecode(name): stamp for name, stamp in rows}
                batch = [_Seen(name, None) for name in known.keys() - stamps.keys() - spared]
                batch += [_Seen(name, SPARED, "spared") for name in spared if known.get(name) != "spared"]
                size = 0
                for name, stamp in stamps.items():
                    if not stamp or stamp != known.get(name):
                        batch.append(seen := self._look(name, stamp))
                        if (size := size + len(seen.data) + 4096) > BATCH:
                            _note(database, tree, batch)
                            batch, size = [], 0
                _note(database, tree, batch)

    def mark_prompt(self, conversation: str, number: int, text: str) -> None:
        self._mark(conversation, _key(number, text), None, True)

    def mark_rewind(self, conversation: str, went_to: str, files: bool) -> None:
        self._mark(conversation, None, went_to, files)

    def before_prompts(self, conversation: str, texts: list[str]) -> list[int | None]:
        """The checkpoint of each. A copy of a conversation has those of its source."""
        found: dict[str, int] = {}
        with self._opened() as (database, tree):
            for each in reversed(transcript.lineage(conversation)):
                query = "SELECT prompt, id FROM checkpoints WHERE tree = ? AND conversation = ? ORDER BY id"
                found.update(database.execute(query, [tree, each]))
        return [found.get(_key(number, text)) for number, text in enumerate(texts)]

    def rewinds(self) -> list[Rewind]:
        """The latest first."""
        query = (
            "SELECT id, at, conversation, went_to, files FROM checkpoints WHERE tree = ? AND prompt IS NULL"
        )
        with self._opened() as (database, tree):
            return [Rewind(*row) for row in database.execute(f"{query} ORDER BY id DESC", [tree])]

    def then_and_now(self, checkpoint: int) -> tuple[Files, Files]:
        """Of the files that have changed since, and of all that is spared."""
        query = """SELECT name, mode, digest, born, died FROM versions
            WHERE tree = :tree AND (mode = 0 OR born > :id OR died > :id)"""
        then, now = Files(), Files()
        with self._opened() as (database, tree):
            for name, mode, digest, born, died in database.execute(query, {"tree": tree, "id": checkpoint}):
                if born <= checkpoint and (died is None or checkpoint < died):
                    then[os.fsdecode(name)] = Version(mode, digest)
                if died is None:
                    now[os.fsdecode(name)] = Version(mode, digest)
            if not database.execute("SELECT 1 FROM checkpoints WHERE id = ?", [checkpoint]).fetchone():
                raise GraithError("not_found", "that checkpoint has just been pruned")
        return then, now

    def contents(self, versions: Iterable[Version]) -> Iterator[bytes]:
        with self._opened() as (database, _):
            for version in versions:
                rows = database.execute("SELECT deflated FROM contents WHERE digest = ?", [version.digest])
                try:
                    yield zlib.decompress((rows.fetchone() or [b""])[0])
                except zlib.error:
                    raise GraithError("damaged", "that checkpoint is damaged", "/rewind undo") from None

    def prune(self) -> None:
        with self._opened() as (database, _), database:
            for statement in _PRUNE:
                database.execute(statement, {"oldest": time.time() - KEPT_DAYS * 86400, "most": MOST_KEPT})

    def _mark(self, conversation: str, prompt: str | None, went_to: str | None, files: bool) -> None:
        with self._opened() as (database, tree), database:
            row = tree, time.time(), conversation, prompt, went_to, files
            database.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            database.execute("UPDATE trees SET used = ? WHERE id = ?", [time.time(), tree])

    def _look(self, name: str, stamp: str) -> _Seen:
        try:
            mode, data = self.tree.read(name)
        except FileNotFoundError:
            return _Seen(name, None)
        except OSError:
            return _Seen(name, SPARED)
        return _Seen(name, Version(mode, hashlib.sha256(data).digest()), stamp, data)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        root, now = os.fsencode(self.tree.root), time.time()
        fresh = "SELECT id FROM trees WHERE root = ? AND used > ?"
        with opened(home() / "checkpoints.sqlite", _SCHEMA) as database:
            while not (row := database.execute(fresh, [root, now - 3600]).fetchone()):
                with database:  # So that it is not pruned while it is in use.
                    claim = "INSERT INTO trees VALUES (NULL, ?, ?) ON CONFLICT (root) DO UPDATE SET used = ?"
                    database.execute(claim, [root, now, now])
            yield database, row[0]


def _key(number: int, text: str) -> str:
    """With its text, so that a line lost from the transcript cannot give a prompt another's files."""
    return f"{number} {zlib.crc32(text.encode())}"


def _note(database: sqlite3.Connection, tree: int, batch: list[_Seen]) -> None:
    def is_new(digest: bytes) -> bool:
        return not database.execute("SELECT 1 FROM contents WHERE digest = ?", [digest]).fetchone()

    # Before the lock is taken, since it is the slow part.
    data = {each.version.digest: each.data for each in batch if each.version and each.version.mode}
    deflated = {digest: zlib.compress(data[digest], 1) for digest in filter(is_new, data)}
    this = f"{_LIVING} AND name = ?"
    with database:
        for name, version, stamp, _ in batch:
            key = tree, os.fsencode(name)
            same = f"UPDATE versions SET stamp = ? WHERE {this} AND mode = ? AND digest = ?"
            if version and database.execute(same, [stamp, *key, *version]).rowcount:
                continue
            database.execute(f"UPDATE versions SET died = {_NEXT} WHERE {this}", key)
            if version:
                born = f"INSERT INTO versions VALUES (?, ?, ?, ?, ?, {_NEXT}, NULL)"
                database.execute(born, [*key, *version, stamp])
        for digest in filter(is_new, data):
            content = deflated.get(digest) or zlib.compress(data[digest], 1)
            database.execute("INSERT INTO contents VALUES (?, ?)", [digest, content])
