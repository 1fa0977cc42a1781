"""Reads and writes state.json. A damaged, newer or foreign file is never overwritten or read as empty."""

import contextlib
import errno
from pathlib import Path

import msgspec

from graithd.state.disk_reserve import keep_room, release_room, write_in_spare
from graithd.state.records import Record
from protocol.errors import GraithError
from protocol.files import backup_path, read_versioned, write_atomically

FORMAT = "graith-py"
VERSION = 1


class _StateFile(msgspec.Struct):
    format: str
    version: int
    sessions: list[Record]


def read_state(path: Path) -> list[Record]:
    return state.sessions if (state := read_versioned(path, FORMAT, VERSION, _StateFile)) else []


def write_state(path: Path, records: list[Record]) -> None:
    content = msgspec.json.encode(_StateFile(FORMAT, VERSION, records))
    try:
        _write_even_if_full(path, content)
    except OSError as error:
        raise GraithError("io", f"cannot save {path} ({error.strerror})", "nothing was changed") from None
    keep_room(path, len(content))
    with contextlib.suppress(OSError):
        write_atomically(backup_path(path), content, sync=False, sole_writer=True)


def _write_even_if_full(path: Path, content: bytes) -> None:
    """Write state.json, using the space that `keep_room` reserved for it if the disk is full."""
    try:
        write_atomically(path, content, sole_writer=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        try:
            write_in_spare(path, content)
        except OSError:
            release_room(path)
            write_atomically(path, content, sole_writer=True)
