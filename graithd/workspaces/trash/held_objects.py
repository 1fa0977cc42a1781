"""Saves a deleted worktree's objects outside the repository, so that `git gc` cannot destroy them.

These are the objects that only the worktree refers to. Its LFS content is saved from `git lfs prune`
likewise.
"""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile

from graithd.cancelling import finish_in_thread
from graithd.workspaces.git import lfs
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.workspace import Repository
from protocol.files import replacing

_OBJECT_ID = re.compile(rb"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")
_NOT_SCANNED = re.compile(r"modules|lfs|index|sharedindex\..*|FETCH_HEAD")
# With `--missing`, a partial clone does not download what it has never had.
_LIST = "rev-list", "--objects", "--no-object-names", "--single-worktree", "--ignore-missing"
_FATAL = 128


async def save_objects(
    git: GitRunner, repo: Repository, admin: Path, reflog: bytes, kept: list[str], pack: Path
) -> None:
    """Write to the file `pack` the git objects that a deleted worktree needs and `git gc` could drop.

    Those are what its git folder `admin` and its branch's `reflog` refer to, except what a commit in `kept`
    reaches.
    """
    named = {found for text in (reflog, *_admin_file_contents(admin)) for found in _OBJECT_ID.findall(text)}
    excluded = (f"^{commit}{part}".encode() for commit in kept for part in ("", "^{tree}"))
    revisions = b"".join(line + b"\n" for line in (*excluded, *sorted(named)))
    objects = await _list_objects(git.with_config({"core.fsmonitor": "false"}), repo, admin, revisions)
    pack.unlink(missing_ok=True)
    if not objects:
        return
    sizes = await git.pipe(repo.path, "cat-file", "--batch-check=%(objectsize:disk)", input=objects)
    if sum(map(int, sizes.split())) > shutil.disk_usage(pack.parent).free / 2:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    options = "--stdout", "--quiet", "--window=0", "--no-reuse-delta", "--compression=1"
    try:
        with TemporaryFile(dir=pack.parent) as names, pack.open("wb") as file:
            names.write(objects)
            await git.stream(repo.path, "pack-objects", *options, stdin=names, stdout=file)
            os.fsync(file.fileno())
    except BaseException:
        pack.unlink(missing_ok=True)
        raise


async def restore_objects(git: GitRunner, repo: Repository, pack: Path) -> None:
    """Unpack the file that `save_objects` wrote, to put back any objects that `git gc` has dropped since."""
    if pack.exists():
        with pack.open("rb") as file, open(os.devnull, "wb") as devnull:
            await git.stream(repo.path, "unpack-objects", "-q", stdin=file, stdout=devnull)


async def save_lfs_objects(
    git: GitRunner, repo: Repository, revisions: list[str], store: lfs.LfsStore
) -> None:
    """Link or copy the LFS objects of `revisions` from the user's repository into the folder `store`.

    `git lfs prune` would drop them from the repository once no branch has them.
    """
    users_store = await lfs.store_of(folder := GitDir.of(git, repo))
    if users_store.root.is_dir():
        files = map(users_store.file, await lfs.find_pointers(folder, "--ignore-missing", *revisions))
        await finish_in_thread(_link_files, files, users_store.root, store.root)


async def restore_lfs_objects(git: GitRunner, repo: Repository, store: lfs.LfsStore) -> None:
    if store.root.is_dir():
        users_store = await lfs.store_of(GitDir.of(git, repo))
        await finish_in_thread(_link_files, store.root.glob("??/??/*"), store.root, users_store.root)


def _link_files(files: Iterable[Path], source: Path, target: Path) -> None:
    """Hard-link `files`, which are below `source`, to the same places below `target`, or else copy them.

    A file that `target` has already is skipped.
    """
    for file in files:
        if file.is_file() and not (final := target / file.relative_to(source)).exists():
            final.parent.mkdir(parents=True, exist_ok=True)
            try:
                final.hardlink_to(file)
            except OSError:
                with replacing(final) as draft:
                    shutil.copyfile(file, draft)


async def forget_missing_objects(git: GitRunner, tree: str, refs: list[str]) -> list[str]:
    """Drop the reflog and index entries whose objects are gone, and return warnings.

    `git gc` would fail on such entries.
    """
    await git.run(
        tree, "reflog", "expire", "--stale-fix", "--expire=never", "--expire-unreachable=never", *refs
    )
    listing = await git.run(tree, *_LIST, "--missing=print", "--indexed-objects", "^HEAD^{tree}", "--")
    missing = {line[1:] for line in listing.split() if line.startswith("?")}
    entries = (
        entry.partition("\t") for entry in (await git.run(tree, "ls-files", "--stage", "-z")).split("\0")
    )
    if not (paths := {path for fields, _, path in entries if missing.intersection(fields.split())}):
        return []
    names = os.fsencode("".join(f"{path}\0" for path in paths))
    await git.pipe(tree, "update-index", "--force-remove", "-z", "--stdin", input=names)
    return ["git has dropped some of what was staged, so add those files again: `git status` shows them"]


async def _list_objects(git: GitRunner, repo: Repository, admin: Path, revisions: bytes) -> bytes:
    async def listing(runner: GitRunner, *options: str) -> bytes:
        return await runner.pipe(
            repo.path, *_LIST, "--missing=allow-any", *options, "--stdin", input=revisions
        )

    # Refs in a reftable are not text, so the scan of the files has found none of them.
    unscanned = ("--reflog", "--all") if (admin / "reftable").exists() else ()
    # The second runner works if the worktree's HEAD is damaged, and the last call if its index is.
    for runner in git.with_env(GIT_DIR=str(admin)), git.with_env(GIT_INDEX_FILE=str(admin / "index")):
        try:
            return await listing(runner, "--indexed-objects", *unscanned)
        except GitError as error:
            if error.status != _FATAL:
                raise
    return await listing(git)


def _admin_file_contents(admin: Path) -> Iterator[bytes]:
    """Yield the content of a worktree's HEAD, reflog and refs, and of any rebase, merge or bisect state."""
    for entry in admin.iterdir():
        if not _NOT_SCANNED.fullmatch(entry.name):
            yield from (file.read_bytes() for file in (entry, *entry.rglob("*")) if file.is_file())
