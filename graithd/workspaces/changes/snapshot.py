"""Writes a checkout's files as a git tree or commit, without touching its index, files or repository."""

import asyncio
import hashlib
import os
import shutil
import stat
from pathlib import Path

from graithd.workspaces.changes.uncommitted import GITLINK, TreeChanges
from graithd.workspaces.git.runner import GRAITH_IDENTITY, GitRunner
from protocol.errors import GraithError
from protocol.text import listed

DISK_RESERVE = 32 << 20  # This much is left free, so that the daemon can still save its state.
_BLOCK = 4096


def check_snapshot_complete(changes: TreeChanges) -> None:
    """Raise an error that names any uncommitted changes which no commit of this repository could hold.

    Those are unreadable files, edits inside submodules, and nested repositories.
    """
    _check_readable(changes)
    if changes.submodules:
        cause = f"no commit can hold the uncommitted edits in the submodule {listed([*changes.submodules])}"
        raise GraithError("uncommitted", cause, "commit and push them there")
    if changes.repositories:
        cause = f"no commit can hold {listed(changes.repositories)}, which has a .git of its own"
        raise GraithError("uncommitted", cause, "remove that .git, make it a submodule, or ignore the folder")


def check_committable(changes: TreeChanges) -> None:
    """Raise an error if a checkout's uncommitted changes cannot all go into a commit that is to be merged."""
    check_snapshot_complete(changes)
    if changes.skip_worktree_edits:
        cause = f"git is told to keep the edits to {listed(changes.skip_worktree_edits)} out of commits"
        raise GraithError("uncommitted", cause, "undo them, or run `git update-index --no-skip-worktree`")


async def write_snapshot_commit(
    git: GitRunner, folder: str, changes: TreeChanges, store: Path, with_index: bool, max_bytes: int | None
) -> str:
    """Commit the files in `folder`, uncommitted work included, on no branch, and return the commit's id.

    As in a stash, the first parent is HEAD. If `with_index`, the second is a commit of the staged files,
    unless the index has conflicts. See `write_file_tree` for `store` and `max_bytes`.
    """
    git = git.with_env(**GRAITH_IDENTITY)

    async def commit(tree: str, *parents: str | None) -> str:
        options = [arg for parent in parents if parent for arg in ("-p", parent)]
        return await git.run(folder, "commit-tree", "--no-gpg-sign", "-m", "Snapshot", *options, tree)

    staged = await write_index_tree(git, folder, store) if with_index else None
    files = await write_file_tree(git, folder, changes, store, max_bytes)
    return await commit(files, changes.head, staged and await commit(staged, changes.head))


async def write_index_tree(git: GitRunner, folder: str, store: Path) -> str | None:
    """Write a tree of the staged files and return its id, or return None if the index has conflicts."""
    entries = await _index_entries(git, folder)
    if any(not entry.partition(b"\t")[0].endswith(b" 0") for entry in entries):
        return None
    return await _write_tree(git, folder, store, entries, [])


async def write_file_tree(
    git: GitRunner, folder: str, changes: TreeChanges, store: Path, max_bytes: int | None = None
) -> str:
    """Write a git tree of the files in `folder`, except ignored ones and nested repositories. Return its id.

    `git` must write its objects to the temporary object store `store`. Uncommitted files that do not fit in
    `max_bytes` are replaced by gitlinks (submodule entries) whose ids are hashes of their content. Those take
    no space, and conflict with any other content.
    """
    _check_readable(changes)
    sizes = await asyncio.to_thread(_sizes, folder, [*changes.modified, *changes.untracked])
    left_out = set() if max_bytes is None else _paths_over_limit(changes, sizes, max_bytes)
    stored = {path: size for path, size in sizes.items() if path not in left_out}
    _check_free_space(store, stored)
    removed = {os.fsencode(path) for path in (*changes.removed, *left_out)}
    entries = [each for each in await _index_entries(git, folder) if each.partition(b"\t")[2] not in removed]
    algorithm = "sha256" if len(changes.head or "") == 64 else "sha1"
    entries += await asyncio.to_thread(
        lambda: [_placeholder_entry(folder, path, algorithm) for path in left_out]
    )
    return await _write_tree(git, folder, store, entries, [*stored])


async def _index_entries(git: GitRunner, folder: str) -> list[bytes]:
    return (await git.pipe(folder, "ls-files", "--stage", "-z")).split(b"\0")[:-1]


async def _write_tree(
    git: GitRunner, folder: str, store: Path, entries: list[bytes], files: list[str]
) -> str:
    """Write a tree of the index `entries` and the `files` on disk.

    A new index is used, so that no flag or sparse pattern of the checkout can hide a file.
    """
    settings = {"lfs.storage": str(store / "lfs"), "core.safecrlf": "false", "core.sparseCheckout": "false"}
    git = git.with_config(settings).with_index(store / f"index-{os.urandom(8).hex()}")
    warnings: list[str] = []
    listing = b"".join(entry + b"\0" for entry in entries)
    await git.pipe(folder, "update-index", "-z", "--index-info", input=listing, warnings=warnings)
    if files:
        names = b"".join(os.fsencode(path) + b"\0" for path in files)
        options = "--add", "--remove", "--replace", "-z", "--stdin"
        await git.pipe(folder, "update-index", *options, input=names, warnings=warnings)
    prefix = "Ignoring path "
    if refused := [line.removeprefix(prefix) for line in warnings if line.startswith(prefix)]:
        raise GraithError("uncommitted", f"git refuses the name of {listed(refused)}", "rename or ignore it")
    # Without `--missing-ok`, a partial clone would download every file that it lacks.
    return await git.run(folder, "write-tree", "--missing-ok")


def _check_readable(changes: TreeChanges) -> None:
    if changes.unreadable:
        cause = f"git cannot read the files in {listed(changes.unreadable)}"
        raise GraithError("uncommitted", cause, "make them readable, move them or ignore them")


def _sizes(folder: str, paths: list[str]) -> dict[str, int]:
    """Map each path to the bytes that it may take as a git object, or to 0 if it is not a regular file."""
    sizes = dict.fromkeys(paths, 0)
    for path in paths:
        try:
            found = os.lstat(os.path.join(folder, path))
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(found.st_mode):
            sizes[path] = max(found.st_size, _BLOCK)
    return sizes


def _paths_over_limit(changes: TreeChanges, sizes: dict[str, int], max_bytes: int) -> set[str]:
    """Choose the files to leave out of a snapshot that must fit in `max_bytes`.

    Each very large file is left out. So are all the modified files, or all the untracked ones, if that group
    is still too large.
    """
    left_out = {path for path, size in sizes.items() if size > max_bytes // 4}
    for group in changes.modified, changes.untracked:
        files = {path for path in group if sizes[path]} - left_out
        if sum(sizes[path] for path in files) > max_bytes // 2:
            left_out |= files
    return left_out


def _check_free_space(store: Path, sizes: dict[str, int]) -> None:
    needed, free = sum(sizes.values()), shutil.disk_usage(store).free
    if needed > 1 << 20 and needed > free - DISK_RESERVE:
        largest = max(sizes, key=lambda path: sizes[path])
        cause = f"the disk has no room for {needed >> 20} MiB of uncommitted files, such as {largest}"
        raise GraithError("disk_full", cause, "ignore what is not work, or make room")


def _placeholder_entry(folder: str, path: str, algorithm: str) -> bytes:
    """Return the index entry that stands in for a file which is too large for a snapshot.

    It is a gitlink (a submodule entry) whose id is the hash of the file's content.
    """
    # An agent may have swapped the file for a link or a FIFO.
    with open(os.open(os.path.join(folder, path), os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        digest = hashlib.file_digest(file, algorithm) if is_regular else hashlib.new(algorithm)
    return b"%s %s 0\t%s" % (GITLINK, digest.hexdigest().encode(), os.fsencode(path))
