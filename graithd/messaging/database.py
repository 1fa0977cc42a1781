"""Opens messages.sqlite. A file that is damaged, newer or foreign is left as it is."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import aiosqlite

from protocol.errors import GraithError
from protocol.files import check_version, damaged_error

VERSION = 1
APPLICATION_ID = int.from_bytes(b"GRTH")
_MOVE_ASIDE_HINT = "move it aside to start with no messages"

# A stream's messages are numbered without gaps from `first` to `last`, so counting them reads no rows.
_SCHEMA = f"""
BEGIN;
CREATE TABLE streams (name TEXT PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE messages (
    id TEXT NOT NULL, seq INTEGER NOT NULL, stream TEXT NOT NULL, body TEXT NOT NULL,
    sender_id TEXT NOT NULL, sender_name TEXT NOT NULL, thread_id TEXT, reply_to TEXT,
    created_at REAL NOT NULL
);
CREATE UNIQUE INDEX by_stream ON messages (stream, seq);
CREATE INDEX by_thread ON messages (stream, thread_id, seq) WHERE thread_id IS NOT NULL;
CREATE TABLE cursors (
    subscriber TEXT NOT NULL, stream TEXT NOT NULL, thread_id TEXT NOT NULL, seq INTEGER NOT NULL,
    PRIMARY KEY (subscriber, stream, thread_id)
) WITHOUT ROWID;
CREATE TRIGGER appended AFTER INSERT ON messages BEGIN
    INSERT INTO streams VALUES (new.stream, new.seq, new.seq) ON CONFLICT (name) DO UPDATE SET last = new.seq;
END;
CREATE TRIGGER pruned AFTER DELETE ON messages BEGIN
    UPDATE streams SET first = max(first, old.seq + 1) WHERE name = old.stream;
END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
_IDENTIFY = """
SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
FROM pragma_application_id, pragma_user_version
"""


async def open_database(path: Path) -> aiosqlite.Connection:
    """Open or create the database in autocommit mode: each statement is synced before it returns."""
    database = await aiosqlite.connect(path, isolation_level=None)
    try:
        await _prepare(database, path)
    except BaseException:
        await database.close()
        raise
    return database


def check_readable(path: Path) -> None:
    """Raise the error that opening the database would raise, without changing the file."""
    if path.exists():
        with (
            _as_graith_errors(path),
            contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
        ):
            _check_is_ours(path, *database.execute(_IDENTIFY).fetchone())


async def _prepare(database: aiosqlite.Connection, path: Path) -> None:
    with _as_graith_errors(path):
        [(application, version, tables)] = await database.execute_fetchall(_IDENTIFY)
        _check_is_ours(path, application, version, tables)
        await database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        if not tables:
            await database.executescript(_SCHEMA)


def _check_is_ours(path: Path, application: int, version: int, tables: int) -> None:
    if tables and application != APPLICATION_ID:
        raise GraithError("foreign_data", f"{path} was not written by this graith", _MOVE_ASIDE_HINT)
    check_version(path, version, VERSION)


@contextlib.contextmanager
def _as_graith_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise GraithError("io", f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise damaged_error(path, error, _MOVE_ASIDE_HINT) from None
