"""Keeps room on the disk for state.json, so that a delete or a purge can be recorded when the disk is full.

The room is held by two spare files. They are overwritten in place and swapped with the state, since room that
was given up would go to whatever is filling the disk. With two, one is large enough after any swap.
"""

import contextlib
import os
from pathlib import Path

MARGIN = 16 << 10


def keep_room(path: Path, size: int) -> None:
    """Grow the spares to hold `size` bytes and some more, as far as the disk allows."""
    for spare in _spares(path):
        if (held := _size(spare)) < size + MARGIN // 2:
            with contextlib.suppress(OSError), open(spare, "ab", opener=_private) as file:
                file.write(os.urandom(size + MARGIN - held))  # A file system may compress anything else.


def write_in_spare(path: Path, content: bytes) -> None:
    """Replace a JSON file atomically, with no new room. It ends in spaces until it is next written."""
    spare, old = max(_spares(path), key=_size), path.with_name(f"{path.name}.old")
    with spare.open("r+b") as file:
        file.write(content.ljust(_size(spare)))
        file.flush()
        os.fsync(file.fileno())
    old.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every file system has hard links.
        os.link(path, old)
    spare.replace(path)
    with contextlib.suppress(OSError):
        old.replace(spare)


def release_room(path: Path) -> None:
    """Give up the spares, for a file system that needs new room even to overwrite."""
    for spare in _spares(path):
        spare.unlink(missing_ok=True)


def _spares(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}.spare{number}") for number in (1, 2)]


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
