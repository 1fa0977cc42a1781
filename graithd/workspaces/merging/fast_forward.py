"""Fast-forwards a branch and its checkout, either wholly or not at all, and never over uncommitted edits."""

import asyncio
import contextlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.changes.uncommitted import TreeChanges, read_changes
from graithd.workspaces.checkouts.worktree_guard import sandboxed_branch_at
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.repository import checkout_holding, is_being_rebased
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Repository, remove_tree
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import listed

LOCK_TIMEOUT = 30.0

_FAST_FORWARD = (
    *("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore"),
    *("--no-squash", "--no-verify-signatures"),
)
_INDEX_IS_LOCKED = re.compile(r"Unable to create '(.*/index\.lock)': File exists")
_COMMIT_OR_STASH_HINT = "commit or stash what is in the way there"


async def advance_branch(
    git: GitRunner, repo: Repository, branch: str, old: str | None, new: str, report: Callable[[str], None]
) -> None:
    """Move `branch` from `old` to `new`, and update the checkout that has it, if there is one."""
    if checkout := await _checkout_of(git, repo, branch):
        await fast_forward(git.with_env(GIT_REFLOG_ACTION="gr merge"), checkout, new, report)
    else:
        await git.run(repo.path, "update-ref", "-m", "gr merge", f"refs/heads/{branch}", new, old or "")


async def check_can_advance(git: GitRunner, repo: Repository, branch: str, new: str, store: GitDir) -> None:
    """Raise an error if `advance_branch` could not move `branch` to `new`. Nothing is changed.

    It could not if the branch is being rebased, or if edits or ignored files in its checkout are in the way.
    `new` need only be readable through `store`, the repository together with a temporary object store.
    """
    if checkout := await _checkout_of(git, repo, branch):
        incoming = await _changed_paths(store.git, store.cwd, f"refs/heads/{branch}", new)
        _check_not_edited(checkout, await read_changes(git, checkout, submodules=False), incoming)
        added = await _changed_paths(store.git, store.cwd, f"refs/heads/{branch}", new, "--diff-filter=A")
        if ignored := [path for path in added if os.path.isfile(os.path.join(checkout, path))]:
            cause = f"{tilde(checkout)} has ignored files that it would replace ({listed(ignored)})"
            raise GraithError("checkout_busy", cause, "move them aside")


async def fast_forward(git: GitRunner, checkout: str, new: str, report: Callable[[str], None]) -> None:
    """Fast-forward a checkout to `new`. If that fails or is cancelled, its files are put back.

    A locked index is waited for, since editors and prompts lock it briefly whenever they run `git status`.
    """
    deadline = time.monotonic() + LOCK_TIMEOUT
    while lock := await _try_fast_forward(git, checkout, new, report):
        if time.monotonic() > deadline:
            cause = f"{tilde(checkout)} is locked by another git command"
            raise GraithError(
                "checkout_busy", cause, f"let that finish, or remove {tilde(lock)} if none runs"
            )
        report(f"Waiting for another git command in {tilde(checkout)}")
        await asyncio.sleep(0.5)


async def _try_fast_forward(
    git: GitRunner, checkout: str, new: str, report: Callable[[str], None]
) -> str | None:
    """Try the fast-forward once. Return the path of the index's lock file if that kept git from starting."""
    incoming = await _changed_paths(git, checkout, "HEAD", new)
    changes = await read_changes(git, checkout, submodules=False)
    _check_not_edited(checkout, changes, incoming)
    git, backup = git.with_config({"maintenance.auto": "false", "gc.auto": "0"}), None
    if not git.confine:  # The daemon writes nothing in a sandbox's folder.
        git_dir = Path(await git.run(checkout, "rev-parse", "--absolute-git-dir"))
        backup = await asyncio.to_thread(_Backup, Path(checkout), git_dir, incoming)
    try:
        await git.run(checkout, *_FAST_FORWARD, new, step=GitStep(f"Updating {tilde(checkout)}", report))
    except (GitError, asyncio.CancelledError) as error:
        if isinstance(error, GitError) and (locked := _INDEX_IS_LOCKED.search(error.output)):
            return locked[1]
        if backup and await git.commit_of(checkout, "HEAD") == changes.head:
            backup.restore()
        if isinstance(error, GitError):
            hint = _COMMIT_OR_STASH_HINT if "overwritten" in error.output else ""
            cause = f"{tilde(checkout)} could not be fast-forwarded ({error.cause})"
            raise GraithError("checkout_busy", cause, hint) from None
        raise
    finally:
        if backup:
            remove_tree(backup.folder)
    return None


async def _checkout_of(git: GitRunner, repo: Repository, branch: str) -> str | None:
    """Return the checkout that is on `branch`, if any. Raise an error if the branch is being rebased."""
    ref = f"refs/heads/{branch}"
    if is_being_rebased(repo, ref):
        raise GraithError("in_use", f"{branch} is being rebased", "finish that first")
    checkout = await checkout_holding(git, repo, ref)
    if checkout and (sandboxed := await sandboxed_branch_at(git, repo, checkout)):
        if sandboxed != branch:
            cause = f"{branch} is checked out in {tilde(checkout)}, a sandboxed session's folder"
            raise GraithError("in_use", cause, f"run `git switch {sandboxed}` there")
        return None  # Only git in the sandbox may update those files.
    if checkout and os.path.lexists(os.path.join(checkout, ".git")) and not await _is_bare(git, checkout):
        return checkout
    return None


async def _changed_paths(git: GitRunner, folder: str | Path, old: str, new: str, *options: str) -> list[str]:
    listing = await git.run(folder, "diff-tree", "-r", "--name-only", "-z", *options, old, new)
    return listing.split("\0")[:-1]


def _check_not_edited(checkout: str, changes: TreeChanges, incoming: list[str]) -> None:
    # Git itself would not name these files, and would bring back one that the user has removed.
    edited = {*changes.staged, *changes.modified, *changes.removed, *changes.untracked} & {*incoming}
    if names := [path for path in sorted(edited) if not os.path.lexists(Path(checkout, path, ".git"))]:
        cause = f"{tilde(checkout)} has uncommitted changes to {listed(names)}"
        raise GraithError("checkout_busy", cause, _COMMIT_OR_STASH_HINT)


async def _is_bare(git: GitRunner, folder: str) -> bool:
    return await git.run(folder, "rev-parse", "--is-inside-work-tree") != "true"


class _Backup:
    """Hard links to the index and the files that a fast-forward will replace, so that it can be undone.

    Git writes one file after another, and stops halfway if the disk fills up. Renaming the links back needs
    no free space.
    """

    def __init__(self, checkout: Path, git_dir: Path, paths: list[str]) -> None:
        self.folder = git_dir / "graith-backup"
        self._checkout = checkout
        self._paths = paths
        self._index = git_dir / "index"
        self._folders = {folder for path in paths for folder in Path(path).parents if self._is_folder(folder)}
        self._links: dict[Path, Path] = {}
        remove_tree(self.folder)
        self.folder.mkdir()
        try:
            for file in self._index, *(checkout / path for path in paths if self._is_file(path)):
                self._links[file] = link = self.folder / str(len(self._links))
                try:
                    os.link(file, link, follow_symlinks=False)
                except OSError:
                    shutil.copy2(file, link, follow_symlinks=False)
        except OSError:
            remove_tree(self.folder)
            raise
        self._stamps = self._read_stamps()

    def restore(self) -> None:
        if self._stamps == self._read_stamps():
            return  # Git changed no file, and the user's own command may be changing the index.
        for path in self._paths:
            if self._is_file(path) and self._checkout / path not in self._links:
                (self._checkout / path).unlink()
        folders = {folder for path in self._paths for folder in Path(path).parents} - self._folders
        for folder in sorted(filter(self._is_folder, folders), reverse=True):
            with contextlib.suppress(OSError):
                (self._checkout / folder).rmdir()
        for file, link in self._links.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(link, file)

    def _read_stamps(self) -> dict[str, tuple[int, int]]:
        found = {path: (self._checkout / path).lstat() for path in self._paths if self._is_file(path)}
        return {path: (each.st_ino, each.st_mtime_ns) for path, each in found.items()}

    def _is_file(self, path: str) -> bool:
        mode = self._mode(Path(path))
        return bool(mode) and not stat.S_ISDIR(mode)

    def _is_folder(self, path: Path) -> bool:
        return stat.S_ISDIR(self._mode(path))

    def _mode(self, path: Path) -> int:
        """Return the mode of a path, or 0 if it is missing or lies behind a symbolic link."""
        if path.parent != path and not self._is_folder(path.parent):
            return 0
        try:
            return (self._checkout / path).lstat().st_mode
        except FileNotFoundError:
            return 0
