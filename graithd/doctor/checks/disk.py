"""Reports how much space graith's data takes, and warns if the disk is nearly full."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.context import DoctorContext, DoctorResult
from protocol.paths import tilde

LOW_DISK_BYTES, FULL_DISK_BYTES = 1 << 30, 50 << 20


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    data = context.paths.data
    sizes = {entry.name: size_of(entry) for entry in data.iterdir()} if data.is_dir() else {}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:4]
    parts = ", ".join(f"{name} {format_size(sizes[name])}" for name in largest if sizes[name] >= 1e6)
    free = shutil.disk_usage(next(filter(Path.exists, [data, *data.parents]))).free
    text = f"{tilde(data)} takes {format_size(sum(sizes.values()))}{f' ({parts})' if parts else ''}"
    text += f", and {format_size(free)} is free"
    if free < LOW_DISK_BYTES:
        hint = "free some space: `gr delete` finished sessions, and `gr purge` to empty the trash"
        yield DoctorResult("failure" if free < FULL_DISK_BYTES else "warning", text, hint)
    else:
        yield DoctorResult("ok", text)


def size_of(path: Path) -> int:
    total = 0
    below = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    for file in below if path.is_dir() and not path.is_symlink() else [str(path)]:
        with contextlib.suppress(OSError):
            total += os.lstat(file).st_blocks * 512
    return total


def format_size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
