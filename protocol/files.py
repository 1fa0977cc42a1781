"""Replaces a file so that a crash cannot leave half of it, and reads files that carry a format version."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from protocol.errors import GraithError

_Content = TypeVar("_Content")


class _FormatHeader(msgspec.Struct):
    format: object = None
    version: object = None


@contextlib.contextmanager
def replacing(path: Path, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path` for the block to create, and then rename it over `path`.

    If the block raises, or creates nothing, `path` stays as it was. A symbolic link at `path` is replaced,
    and not followed.

    The temporary name is random, so that concurrent writers cannot mix their bytes. A writer that is killed
    leaves its temporary file behind. With `sole_writer`, the caller promises that no other process or thread
    writes `path` meanwhile, and the name is fixed, so that the next write clears such a leftover away.
    """
    if sole_writer:
        draft = path.with_name(f"{path.name}.new")
        draft.unlink(missing_ok=True)
    else:
        draft = path.with_name(f".graith-{os.urandom(4).hex()}")
    try:
        yield draft
        if os.path.lexists(draft):
            draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def write_atomically(
    path: Path,
    content: bytes,
    sync: bool = True,
    mode: int = 0o600,
    *,
    sole_writer: bool = False,
    keep_mode: bool = False,
) -> None:
    """Write a file so that a reader finds either all of the new content or all of the old.

    With `sync`, the new content also survives a power cut. The file gets `mode`, less the umask, unless it
    exists and `keep_mode` is set. `replacing` explains `sole_writer`, and what happens to a symbolic link.
    """
    with (
        replacing(path, sole_writer) as draft,
        open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        if keep_mode and path.exists():
            os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
        file.write(content)
        file.flush()
        if sync:
            sync_to_disk(file.fileno())
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def sync_to_disk(fd: int) -> None:
    os.fsync(fd)
    if sys.platform == "darwin":  # On macOS, fsync leaves the data in the drive's cache.
        with contextlib.suppress(OSError):  # Not every file system has F_FULLFSYNC.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def check_version(source: str | Path, found: int, supported: int) -> None:
    """Refuse data whose format is newer than this graith can read. `source` names the data in the error."""
    if found > supported:
        raise GraithError("newer_data", f"{source} was written by a newer graith", "upgrade graith")


def damaged_error(source: str | Path, reason: object, hint: str = "mend it, or move it aside") -> GraithError:
    """Return the error for a stored file that cannot be decoded."""
    return GraithError("damaged_data", f"{source} is damaged ({reason})", hint)


def foreign_error(source: str | Path) -> GraithError:
    """Return the error for a file in the data directory that belongs to another program."""
    hint = "move it aside, or set XDG_DATA_HOME to another folder"
    return GraithError("foreign_data", f"{source} was not written by this graith", hint)


def read_versioned(path: Path, format_name: str, version: int, kind: type[_Content]) -> _Content | None:
    """Decode a JSON file that has `format` and `version` keys, or return None if the file does not exist.

    A file that is damaged, newer than `version` or in another format raises `GraithError`.
    """
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    try:
        header = msgspec.json.decode(content, type=_FormatHeader)
        if header.format != format_name:
            raise foreign_error(path)
        if isinstance(header.version, int):
            check_version(path, header.version, version)
        return msgspec.json.decode(content, type=kind, dec_hook=lambda wanted, value: wanted(value))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if (backup := backup_path(path)).exists():
            raise damaged_error(path, error, f"copy the last good state, {backup}, over it") from None
        raise damaged_error(path, error) from None


def backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.bak")
