"""Finds and keeps the files that a sandboxed agent has saved in its private `~` or `/tmp`.

An agent that is asked to save a report as ~/report.md succeeds, but the person's own home does not get it.
"""

import os
import re
import shutil
import stat
from pathlib import Path
from typing import NamedTuple

from graithd.state.records import Record
from graithd.state.tmp_folders import tmp_folder
from protocol.paths import Paths, tilde
from protocol.text import inert_line, listed

# What is larger is taken for a cache or a toolchain, and is not kept for longer than its folder.
MAX_KEPT_BYTES, MAX_KEPT_FILES = 100 << 20, 2000

_MADE_BY_TOOLS = re.compile(
    r"\..*|tmp[\w.]{6,11}|(claude|pytest-of|go-build|hsperfdata|pip)[-_\d].*|.*-cache.*"
)
_MAX_NAMED = 5
MAX_LISTED = 100  # A listing has at most so many of the entries of each folder.


class SavedFile(NamedTuple):
    """A file or a folder at the top of a sandbox's `~` or `/tmp`."""

    inside: str  # The path that the agent knows it by.
    path: Path
    is_small: bool


def saved_files(paths: Paths, record: Record) -> list[SavedFile]:
    """Return what a session's agent has saved where the person would not look for it."""
    if not record.sandbox:
        return []
    tmp = _kept_tmp(paths, record) if record.deleted_at else tmp_folder(paths, record)
    return _entries(_home(paths, record), "~", MAX_LISTED) + _entries(tmp, "/tmp", MAX_LISTED)


def keep_at_delete(paths: Paths, record: Record) -> list[str]:
    """Keep a sandbox's files in /tmp until the purge. Return sentences that say where its saved files are."""
    if not record.sandbox:
        return []
    home, kept = _home(paths, record), _kept_tmp(paths, record)
    in_tmp = _move(record, _entries(tmp_folder(paths, record), "/tmp"), kept, " until it is purged")
    return _sentence(record, _entries(home, "~"), f"see {tilde(home)}") + in_tmp


def keep_at_purge(paths: Paths, record: Record) -> list[str]:
    """Move a sandbox's files in `~` to a folder that outlasts it. Return sentences that say what was done."""
    return _move(record, _entries(_home(paths, record), "~"), paths.data / "kept" / record.id, "")


def _home(paths: Paths, record: Record) -> Path:
    return paths.sandboxes / record.id / "home/user"


def _kept_tmp(paths: Paths, record: Record) -> Path:
    return paths.sandboxes / record.id / "kept-tmp"


def _sentence(record: Record, files: list[SavedFile], fate: str) -> list[str]:
    names = [inert_line(each.inside) for each in files]
    return [f"{record.name} saved {listed(names, _MAX_NAMED)} in its sandbox: {fate}"] if files else []


def _entries(folder: Path, inside: str, limit: int | None = None) -> list[SavedFile]:
    if folder.is_symlink() or not folder.is_dir():  # The agent can replace its home with a link to yours.
        return []
    found = list[SavedFile]()
    for name in sorted(os.listdir(folder)):
        if len(found) == limit:
            break
        # The mount points of the sandbox's grants are there too, and are empty.
        if not _MADE_BY_TOOLS.fullmatch(name) and any(sizes := _file_sizes(path := folder / name)):
            shown = os.fsencode(name).decode(errors="replace")
            is_small = len(sizes) <= MAX_KEPT_FILES and sum(sizes) <= MAX_KEPT_BYTES
            found.append(SavedFile(f"{inside}/{shown}", path, is_small))
    return found


def _file_sizes(top: Path) -> list[int]:
    """Return the sizes of the regular files at or below a path, and stop when there are too many to keep."""
    sizes, waiting = list[int](), [top]
    while waiting and len(sizes) <= MAX_KEPT_FILES:
        try:
            found = (path := waiting.pop()).lstat()
            if stat.S_ISDIR(found.st_mode):
                waiting += path.iterdir()
            elif stat.S_ISREG(found.st_mode):
                sizes.append(found.st_size)
        except OSError:  # The agent has removed it, or made it unreadable.
            continue
    return sizes


def _move(record: Record, files: list[SavedFile], folder: Path, how_long: str) -> list[str]:
    """Move the small ones of a session's files to a folder, and return sentences that say what was done."""

    def copy(source: str, target: str) -> None:
        if os.path.isfile(source):  # A socket or a FIFO holds nothing.
            shutil.copy2(source, target)

    small, large = [x for x in files if x.is_small], [x for x in files if not x.is_small]
    for each in small:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        target = folder / each.path.name
        if os.path.lexists(target):  # The session was deleted and restored before.
            target = folder / f"{os.urandom(2).hex()}-{target.name}"
        shutil.move(each.path, target, copy)
    kept = _sentence(record, small, f"kept in {tilde(folder)}{how_long}")
    return kept + _sentence(record, large, "too large to keep")
