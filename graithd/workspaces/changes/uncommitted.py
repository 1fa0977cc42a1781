"""Finds everything that is uncommitted in a checkout, even what `git status` has been told to overlook.

Nothing is written to the checkout or to its repository.
"""

import asyncio
import functools
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from graithd.workspaces.git.runner import GitRunner

GITLINK = b"160000"

_FIELDS_BEFORE_PATH = {b"1": 8, b"u": 10, b"?": 1}
# In `git ls-files -v`, S stands for skip-worktree, and a lowercase letter for assume-unchanged.
_FLAGGED_OR_SUBMODULE = re.compile(rb"\0((?:[a-zS] |. 160000 )[^\0]*)")
_UNREADABLE = re.compile(r"warning: could not open directory '(.*)': .*|(?!warning: )(.*): Permission denied")


@dataclass
class TreeChanges:
    """The uncommitted changes in a checkout. Paths are relative to the top of the checkout."""

    head: str | None = None  # This is None on a branch that has no commit.
    branch: str | None = None
    staged: list[str] = field(default_factory=list)
    # Modified, removed and untracked files are those that differ from the index.
    modified: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    skip_worktree_edits: list[str] = field(
        default_factory=list
    )  # The modified files that are marked skip-worktree.
    # Submodules with no changes are left out.
    submodules: dict[str, "TreeChanges"] = field(default_factory=dict)
    repositories: list[str] = field(default_factory=list)  # Untracked folders with a `.git` of their own.
    unreadable: list[str] = field(default_factory=list)  # Paths that git cannot read.
    # This value changes whenever an uncommitted file does.
    fingerprint: list[object] = field(default_factory=list)

    @property
    def nested(self) -> list[str]:
        """The submodules and nested repositories that have changes."""
        return [*self.submodules, *self.repositories]

    @property
    def paths(self) -> list[str]:
        """Every path that has an uncommitted change of any kind."""
        files = *self.staged, *self.modified, *self.removed, *self.untracked
        return sorted({*files, *self.nested, *self.unreadable})


async def read_changes(git: GitRunner, folder: str, submodules: bool = True) -> TreeChanges:
    """Read a checkout's uncommitted changes.

    Without `submodules`, git is not run in any submodule, whose config an in-place agent may have written.
    """
    with tempfile.TemporaryDirectory(prefix="graith-") as scratch:
        # To compare a file, git runs its filter, and Git LFS keeps a copy of every file that it is shown.
        git = git.with_config({"lfs.storage": scratch, "core.safecrlf": "false", "core.ignoreStat": "false"})
        return await _read(git.with_access(Path(scratch)), folder, Path(scratch), submodules)


async def _read(git: GitRunner, folder: str, scratch: Path, submodules: bool = True) -> TreeChanges:
    options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
    warnings: list[str] = []
    report, index = await asyncio.gather(
        git.pipe(folder, "status", *options, "--ignore-submodules=dirty", warnings=warnings),
        git.pipe(folder, "ls-files", "--stage", "-v", "-z"),
    )
    changes = _parse_status(report)
    changes.unreadable = [found[1] or found[2] for line in warnings if (found := _UNREADABLE.fullmatch(line))]
    entries = await asyncio.to_thread(_entries_on_disk, folder, index)
    await _compare_flagged(git, folder, [each for each in entries if each[:1] != b"H"], scratch, changes)
    for path in {_path_of(each) for each in entries if each[2:8] == GITLINK} - {*changes.removed}:
        inner = os.path.join(folder, path)
        if os.path.islink(inner) or not os.path.isdir(inner):
            continue
        if not os.path.lexists(os.path.join(inner, ".git")):
            if os.listdir(inner):  # Git ignores the files in a submodule that is not checked out.
                changes.unreadable.append(path)
        elif submodules and (inside := await _read(git, inner, scratch)).paths:
            changes.submodules[path] = inside
    if paths := changes.paths:
        stamps = await asyncio.to_thread(lambda: [_file_stamp(os.path.join(folder, path)) for path in paths])
        changes.fingerprint = [report, stamps, *(each.fingerprint for each in changes.submodules.values())]
    return changes


def _parse_status(report: bytes) -> TreeChanges:
    changes = TreeChanges()
    for entry in report.split(b"\0")[:-1]:
        if entry.startswith(b"#"):
            _, name, value = entry.decode(errors="replace").split(" ", 2)
            if name == "branch.oid" and value != "(initial)":
                changes.head = value
            elif name == "branch.head" and value != "(detached)":
                changes.branch = value
            continue
        kind, in_index, on_disk = entry[:1], entry[2:3], entry[3:4]
        path = os.fsdecode(entry.split(b" ", _FIELDS_BEFORE_PATH[kind])[-1])
        if kind == b"?":
            (changes.repositories if path.endswith("/") else changes.untracked).append(path.rstrip("/"))
            continue
        if in_index != b".":
            changes.staged.append(path)
        if on_disk != b".":
            (changes.removed if (kind, on_disk) == (b"1", b"D") else changes.modified).append(path)
    return changes


def _entries_on_disk(folder: str, index: bytes) -> list[bytes]:
    """Return the index entries of submodules, and of files marked skip-worktree or assume-unchanged.

    `index` is the output of `git ls-files --stage -v -z`. Entries outside a sparse checkout are left out.
    """

    @functools.cache
    def exists(path: str) -> bool:
        return not path or (exists(os.path.dirname(path)) and os.path.lexists(os.path.join(folder, path)))

    entries: list[bytes] = _FLAGGED_OR_SUBMODULE.findall(b"\0" + index)
    return [entry for entry in entries if entry[:1] not in b"Ss" or exists(_path_of(entry))]


async def _compare_flagged(
    git: GitRunner, folder: str, entries: list[bytes], scratch: Path, changes: TreeChanges
) -> None:
    """Add to `changes` the edits to files that are marked skip-worktree or assume-unchanged.

    Git compares such files only in an index that lacks the flags, so a temporary one is made.
    """
    if not entries:
        return
    git = git.with_index(scratch / f"index-{os.urandom(8).hex()}")
    listing = b"".join(entry[2:] + b"\0" for entry in entries)
    await git.pipe(folder, "update-index", "-z", "--index-info", input=listing)
    differing = set(os.fsdecode(await git.pipe(folder, "ls-files", "--modified", "-z")).split("\0"))
    for entry in entries:
        if (path := _path_of(entry)) in differing:
            exists = os.path.lexists(os.path.join(folder, path))
            (changes.modified if exists else changes.removed).append(path)
            if entry[:1] in b"Ss":
                changes.skip_worktree_edits.append(path)


def _path_of(entry: bytes) -> str:
    return os.fsdecode(entry.partition(b"\t")[2])


def _file_stamp(path: str) -> object:
    try:
        found = os.lstat(path)
    except OSError:
        return path
    return path, found.st_ctime_ns, found.st_size
