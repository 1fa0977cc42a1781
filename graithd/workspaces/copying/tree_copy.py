"""Makes one checkout a copy of another, with the same files, index and nested repositories.

No file passes through git's filters. Objects travel in a folder called the spool. For the Nth repository of a
`TreeState`, it has the pack `N.pack` and the LFS store `N.lfs`. The top repository's commits are not in it.
"""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from graithd.cancelling import finish_in_thread
from graithd.workspaces.copying.index_file import GITLINK_MODE, check_path, encode_index
from graithd.workspaces.copying.tree_state import (
    COPIED_GIT_FILES,
    COPIED_SETTINGS,
    RepositoryState,
    SessionTree,
    TreeState,
    read_sparse,
)
from graithd.workspaces.git import lfs
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.gitconfig import GitSettings, render
from graithd.workspaces.safe_folder import SafeFolder

_BATCH_SIZE = 256

_Item = TypeVar("_Item")


async def in_batches(work: Callable[[_Item], object], items: Sequence[_Item]) -> None:
    """Call `work` on each item in a thread. A cancellation waits for the current batch to finish."""
    for start in range(0, len(items), _BATCH_SIZE):
        await finish_in_thread(list, map(work, items[start : start + _BATCH_SIZE]))


async def copy_files(source: SafeFolder, target: SafeFolder, names: list[bytes]) -> None:
    def copy(name: bytes) -> None:
        with source.open(name) as content:
            if content:
                target.write(name, content)

    await in_batches(copy, names)


async def committed_objects(source: SessionTree, state: TreeState) -> set[str]:
    """Return the object ids of the files in a checkout's HEAD, without those of nested repositories."""
    listing = await source.git.pipe(source.folder(), "ls-tree", "-r", "-z", state.head)
    return {entry.split(None, 3)[2].decode() for entry in listing.split(b"\0")[:-1]}


async def export_objects(source: SessionTree, state: TreeState, spool: Path) -> None:
    """Write the git and LFS objects that a copy of a checkout needs into the temporary folder `spool`.

    Those are what is staged in the checkout itself, and the whole of every nested repository, since a nested
    repository's commits may exist nowhere else.
    """
    staged = {entry.object for entry in state.repositories[0].index if entry.mode != GITLINK_MODE}
    staged -= await committed_objects(source, state)
    for number, repository in enumerate(state.repositories):
        git_dir = await source.git_dir(repository.path)
        if number:
            revisions = ["--all", "--reflog", "--indexed-objects"]
            await _pack(git_dir, spool / f"{number}.pack", set(), revisions)
        elif staged:
            revisions = ["--single-worktree", "--indexed-objects", f"^{state.head}^{{tree}}"]
            await _pack(git_dir, spool / "0.pack", staged, [])
        else:
            continue
        await export_lfs(git_dir, revisions, await source.lfs_store(git_dir), spool, number)


async def export_lfs(
    git_dir: GitDir, revisions: list[str], store: lfs.LfsStore, spool: Path, number: int = 0
) -> None:
    """Copy the LFS objects of `revisions` from the folder `store` to `spool/<number>.lfs`.

    Any that `store` lacks are skipped. `spool` is the temporary folder that carries objects to a copy.
    """
    if (store.root / store.below).exists():
        pointers = await lfs.find_pointers(git_dir, *revisions)
        await lfs.copy_objects(pointers, [store], lfs.LfsStore(spool / f"{number}.lfs"))


async def import_state(target: SessionTree, state: TreeState, spool: Path) -> None:
    """Recreate the index and nested repositories in a checkout that already has its files and commits.

    Their objects come from the folder `spool`, which `export_objects` has filled.
    """
    git = target.git
    for number, repository in enumerate(state.repositories):
        if number:
            above = [x.path for x in state.repositories if repository.path.startswith(x.path + b"/")]
            await _make_repository(target, max(above, default=b""), repository, spool / f"{number}.pack")
        else:
            await _fill_top(target, repository, spool / "0.pack")
        await _import_lfs(target, repository, lfs.LfsStore(spool / f"{number}.lfs"))
        await _write_index(target, repository)
    for folder in state.folders:
        check_path(folder)
        target.files.make_folder(folder)
    # Without a refresh, each `git status` would read every file. Git LFS keeps a copy of each that it reads.
    git = git.with_config({"core.safecrlf": "false"})
    for repository in state.repositories:
        is_users = not (git.confine or repository.path)
        runner = git.with_config({"lfs.storage": str(spool / "read")}) if is_users else git
        options = "-q", "--unmerged", "--ignore-submodules", "--refresh"
        await runner.run(target.folder(repository.path), "update-index", *options)


async def _fill_top(target: SessionTree, repository: RepositoryState, pack: Path) -> None:
    if pack.exists():
        await _read_pack(target, repository, pack, "unpack-objects", "-q", "--strict")
    if target.git.confine:  # An unconfined checkout shares the user's own config.
        own = await target.git_files(b"")
        settings = [each for each in _settings(repository) if each[0].startswith(("core.", "submodule."))]
        if (added := render(settings)) not in (config := own.read("config")):
            own.write("config", config + added)


async def _make_repository(
    target: SessionTree, parent: bytes, repository: RepositoryState, pack: Path
) -> None:
    """Recreate a repository that is nested in the one at `parent`, with a new git folder and no hooks."""
    git, folder = target.git, target.folder(repository.path)
    check_path(repository.path)
    target.files.make_folder(repository.path)
    options = ["--quiet", "--template=", f"--object-format={repository.object_format}"]
    if place := await target.place_for_submodule(parent, repository.path):
        options.append(f"--separate-git-dir={place}")
    await git.run(folder, "init", *options)
    own = await target.git_files(repository.path)
    own.write("config", own.read("config") + render(_settings(repository)))
    await _read_pack(target, repository, pack, "index-pack", "--stdin")
    updates = (b"update %s\0%s\0\0" % (ref, name.encode()) for ref, name in repository.refs.items())
    await git.pipe(folder, "update-ref", "-z", "--stdin", input=b"".join(updates))
    if repository.head:
        await git.run(folder, "update-ref", "--no-deref", "HEAD", repository.head)
    for ref, other in repository.symbolic_refs.items():
        await git.run(folder, "symbolic-ref", "--", os.fsdecode(ref), os.fsdecode(other))
    for name in repository.git_files.keys() & COPIED_GIT_FILES:
        own.write(name, repository.git_files[name])


async def _import_lfs(target: SessionTree, repository: RepositoryState, spooled: lfs.LfsStore) -> None:
    if not (
        pointers := [lfs.LfsPointer(x.name, x.stat().st_size, x.name) for x in spooled.root.glob("*/*/*")]
    ):
        return
    git_dir = await target.git_dir(repository.path)
    store = await target.lfs_store(git_dir)
    if target.git.confine:
        missing = await lfs.send_objects(pointers, [spooled], git_dir, store)
    else:
        missing = await lfs.copy_objects(pointers, [spooled], store)
    if missing:
        raise lfs.missing_content_error(missing, "it was damaged on the way")


async def _write_index(target: SessionTree, repository: RepositoryState) -> None:
    git, folder, sparse = target.git, target.folder(repository.path), repository.sparse
    own = await target.git_files(repository.path, common=False)
    if sparse != (None if repository.path else await read_sparse(git, folder)):
        # While the index is empty, git adds and removes no file to suit the patterns.
        own.write("index", encode_index([], repository.object_format))
        if sparse:
            await git.run(folder, "sparse-checkout", "init", "--cone" if sparse.cone else "--no-cone")
            await git.pipe(folder, "sparse-checkout", "set", "--stdin", input=sparse.patterns)
        else:
            await git.run(folder, "sparse-checkout", "disable")
    own.write("index", await asyncio.to_thread(encode_index, repository.index, repository.object_format))


def _settings(repository: RepositoryState) -> GitSettings:
    """Return those of a repository's git settings that are safe to put in its copy.

    `read_tree_state` has filtered them once, but it may have done so on another host.
    """
    settings = ((os.fsdecode(key), os.fsdecode(value)) for key, value in repository.settings)
    return [(key, value) for key, value in settings if COPIED_SETTINGS.fullmatch(key)]


async def _pack(source: GitDir, pack: Path, objects: set[str], options: list[str]) -> None:
    with tempfile.TemporaryFile(dir=pack.parent) as stdin, pack.open("wb") as stdout:
        stdin.write("".join(f"{name}\n" for name in objects).encode())
        command = "pack-objects", "--revs", "--stdout", "--quiet", *options
        await source.stream(*command, stdin=stdin, stdout=stdout)


async def _read_pack(target: SessionTree, repository: RepositoryState, pack: Path, *command: str) -> None:
    with pack.open("rb") as stdin, open(os.devnull, "wb") as stdout:
        await target.git.stream(target.folder(repository.path), *command, stdin=stdin, stdout=stdout)
