"""Reserves disk space for state.json, so that a delete or a purge can be recorded when the disk is full.

Two spare files hold the space. On a full disk a spare is overwritten in place and swapped with state.json,
since any space that was freed would go to whatever is filling the disk. There are two so that a large enough
spare remains after a swap.
"""

import contextlib
import os
from pathlib import Path

from protocol.files import sync_to_disk

MARGIN = 16 << 10


def keep_room(path: Path, size: int) -> None:
    """Reserve disk space for a later write of `size` bytes to `path`, by growing two spare files beside it.

    A failure, as on a full disk, is ignored.
    """
    for spare in _spares(path):
        if (held := _size(spare)) < size + MARGIN // 2:
            with contextlib.suppress(OSError), open(spare, "ab", opener=_private) as file:
                # A file system may compress all but random bytes.
                file.write(os.urandom(size + MARGIN - held))


def write_in_spare(path: Path, content: bytes) -> None:
    """Replace the JSON file `path` atomically on a full disk, using the space that `keep_room` reserved.

    The content is padded with spaces to the size of the reserved file.
    """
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
    """Free the disk space that `keep_room` reserved for `path`.

    This is for a file system that needs new space even to overwrite a file.
    """
    for spare in _spares(path):
        spare.unlink(missing_ok=True)


def _spares(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}.spare{number}") for number in (1, 2)]


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
