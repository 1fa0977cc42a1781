"""Reserves disk space for state.json, so that a delete or a purge can be recorded when the disk is full.

Two spare files hold the space. They are overwritten in place and swapped with the state, since space that was
freed would go to whatever is filling the disk. With two, one is large enough after any swap.
"""

import contextlib
import os
from pathlib import Path

from protocol.files import sync_to_disk

MARGIN = 16 << 10


def keep_room(path: Path, size: int) -> None:
    """Grow the spare files to hold `size` bytes and a margin, as far as the disk allows."""
    for spare in _spares(path):
        if (held := _size(spare)) < size + MARGIN // 2:
            with contextlib.suppress(OSError), open(spare, "ab", opener=_private) as file:
                # A file system may compress all but random bytes.
                file.write(os.urandom(size + MARGIN - held))


def write_in_spare(path: Path, content: bytes) -> None:
    """Replace a JSON file atomically, with no new disk space. Spaces pad it until its next write."""
    spare, old = max(_spares(path), key=_size), path.with_name(f"{path.name}.old")
    with spare.open("r+b") as file:
        file.write(content.ljust(_size(spare)))
        file.flush()
        sync_to_disk(file.fileno())
    old.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every file system has hard links.
        os.link(path, old)
    spare.replace(path)
    with contextlib.suppress(OSError):
        old.replace(spare)


def release_room(path: Path) -> None:
    """Delete the spare files, for a file system that needs new space even to overwrite a file."""
    for spare in _spares(path):
        spare.unlink(missing_ok=True)


def _spares(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}.spare{number}") for number in (1, 2)]


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
