"""Opens the SQLite files in the agent's data folder, which all of a user's agents share."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gr.agent.data_dir import data_lock
from protocol.errors import GraithError
from protocol.files import check_version, damaged_error
from protocol.paths import tilde

VERSION = 1
BUSY_TIMEOUT = 30.0

_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB


@contextlib.contextmanager
def open_database(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    """Open a SQLite database for the block, and create it with `schema` if it is new.

    A file that is damaged, or that a newer graith wrote, raises `GraithError` and is left as it is. For a
    transaction, use the connection in a `with` block of its own.
    """
    try:
        with contextlib.ExitStack() as stack:
            with data_lock():
                path.parent.mkdir(0o700, exist_ok=True)
                # `touch` does not open a file that exists. Closing one would drop this process's SQLite
                # locks.
                path.touch(0o600)
                database = sqlite3.connect(path, BUSY_TIMEOUT, isolation_level="IMMEDIATE")
                stack.callback(database.close)
                _prepare(database, path, schema)
            yield database
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            raise damaged_error(tilde(path), error, "move it away") from None
        raise GraithError("io", f"{tilde(path)}: {error}") from None


def remove_unused(folder: Path, since: float) -> None:
    """Delete the databases in `folder` that have not been opened since the time `since`."""
    with data_lock():
        for path in folder.glob("*.sqlite"):
            if path.stat().st_mtime < since:
                for ending in "-wal", "-shm", "":
                    Path(f"{path}{ending}").unlink(missing_ok=True)


def _prepare(database: sqlite3.Connection, path: Path, schema: str) -> None:
    [version] = database.execute("PRAGMA user_version").fetchone()
    check_version(tilde(path), version, VERSION)
    if not version:
        database.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
            f"BEGIN; {schema}; PRAGMA user_version = {VERSION}; COMMIT"
        )
