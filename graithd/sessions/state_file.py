"""state.json. A file that is damaged, newer or foreign is never overwritten, and never read as empty."""

import contextlib
import errno
import fcntl
import os
import sys
from pathlib import Path
from typing import TypeVar

import msgspec

from graithd.sessions.records import Record
from graithd.sessions.spare_room import keep_room, release_room, write_in_spare
from protocol.errors import GraithError

FORMAT = "graith-py"
VERSION = 1

_Content = TypeVar("_Content")


class _Header(msgspec.Struct):
    format: object = None
    version: object = None


class _State(msgspec.Struct):
    format: str
    version: int
    sessions: list[Record]


def read_state(path: Path) -> list[Record]:
    return state.sessions if (state := read_versioned(path, FORMAT, VERSION, _State)) else []


def read_versioned(path: Path, format_name: str, version: int, kind: type[_Content]) -> _Content | None:
    """None if there is no such file."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.format != format_name:
            hint = "move it aside, or set XDG_DATA_HOME to another folder"
            raise GraithError("foreign_data", f"{path} was not written by this graith", hint)
        if isinstance(header.version, int) and header.version > version:
            raise GraithError("newer_data", f"{path} was written by a newer graith", "upgrade graith")
        return msgspec.json.decode(content, type=kind, dec_hook=lambda wanted, value: wanted(value))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        backup = _backup(path)
        hint = (
            f"copy the last good state, {backup}, over it" if backup.exists() else "mend it, or move it aside"
        )
        raise GraithError("damaged_data", f"{path} is damaged ({error})", hint) from None


def write_state(path: Path, records: list[Record]) -> None:
    content = msgspec.json.encode(_State(FORMAT, VERSION, records))
    try:
        _write_even_if_full(path, content)
    except OSError as error:
        raise GraithError("io", f"cannot save {path} ({error.strerror})", "nothing was changed") from None
    keep_room(path, len(content))
    with contextlib.suppress(OSError):
        write_atomically(_backup(path), content, sync=False)


def _write_even_if_full(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        try:
            write_in_spare(path, content)
        except OSError:
            release_room(path)
            write_atomically(path, content)


def write_atomically(path: Path, content: bytes, sync: bool = True, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        if sync:
            os.fsync(file.fileno())
            if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
                with contextlib.suppress(OSError):  # Not every file system has it.
                    fcntl.fcntl(file, fcntl.F_FULLFSYNC)
    draft.replace(path)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _backup(path: Path) -> Path:
    return path.with_name(f"{path.name}.bak")
