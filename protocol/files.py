"""Writes a file so that a crash cannot leave half of it, and reads one that carries a format version."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path
from typing import TypeVar

import msgspec

from protocol.errors import GraithError

_Content = TypeVar("_Content")


class _Header(msgspec.Struct):
    format: object = None
    version: object = None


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
        backup = backup_path(path)
        hint = (
            f"copy the last good state, {backup}, over it" if backup.exists() else "mend it, or move it aside"
        )
        raise GraithError("damaged_data", f"{path} is damaged ({error})", hint) from None


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.bak")
