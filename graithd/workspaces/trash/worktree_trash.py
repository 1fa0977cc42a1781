"""Deletes and restores a linked worktree, part of which lives in the user's repository.

The worktree's git folder joins its files in the trash, with a pack of the objects that only it refers to. Two
refs under `refs/graith/<id>/` keep its commits, and nothing that was uncommitted. Until all of that is done,
and for good if it fails, the worktree stays registered and locked, so that git keeps its objects.
"""

import asyncio
import contextlib
import errno
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.checkouts.populate import populate_worktree, write_index_files
from graithd.workspaces.checkouts.relink import link_worktree
from graithd.workspaces.checkouts.worktree import check_out, link_git_crypt_keys, worktree_path_of
from graithd.workspaces.git import lfs
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.repository import checkout_holding, is_ancestor
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.trash.base import FOLDER_LOST_WARNING, Trash
from graithd.workspaces.trash.held_objects import (
    forget_missing_objects,
    restore_lfs_objects,
    restore_objects,
    save_lfs_objects,
    save_objects,
)
from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.errors import GraithError
from protocol.paths import tilde

# Only the first release wrote `snapshot`, a commit of the working files.
_REFS = "snapshot", "head", "branch"
_IN_TRASH = b"in graith's trash"


class WorktreeTrash(Trash):
    def __init__(
        self,
        git: GitRunner,
        workspace: Workspace,
        folder: Path,
        repo_lock: asyncio.Lock,
        report: Callable[[str], None],
    ) -> None:
        """`restore` takes `repo_lock` itself. The caller must hold it for the other steps."""
        super().__init__(workspace, folder)
        assert workspace.repo
        self._git, self._repo_lock, self._report = git, repo_lock, report
        self._repo = workspace.repo
        self._admin, self._saved_admin = workspace.admin_dir, folder / "git"
        self._checkout = GitDir(git, self._path, self._admin)  # This is for its HEAD and its index.
        self._admin_draft = Path(self._repo.git_dir, f"graith-{folder.name}.part")
        self._pack, self._lfs = folder / "objects.pack", lfs.LfsStore(folder / "lfs")
        self._refs = f"refs/graith/{folder.name}"
        self._branch = f"refs/heads/{workspace.branch}"
        self._reflog, self._saved_reflog = Path(self._repo.git_dir, "logs", self._branch), folder / "reflog"

    @property
    def admin_dir(self) -> Path:
        return self._saved_admin if self._saved_admin.is_dir() and not self._is_registered() else self._admin

    def move_to_trash(self) -> None:
        if self._trash_paths:
            for admin in self._admins():
                _lock(admin)
        super().move_to_trash()

    async def withdraw(self) -> None:
        if not self._repo.exists or self._workspace.moved_from:
            return
        git, repo = self._git, self._repo.path
        commits = {
            "head": await git.commit_of(repo, f"worktrees/{self._admin.name}/HEAD"),
            "branch": await git.commit_of(repo, self._branch),
        }
        updates = "".join(f"update {self._refs}/{name} {each}\n" for name, each in commits.items() if each)
        await git.pipe(repo, "update-ref", "--stdin", input=updates.encode())
        self._folder.mkdir(parents=True, exist_ok=True)
        if reflog := self._reflog.read_bytes() if self._reflog.is_file() else b"":
            self._saved_reflog.write_bytes(reflog)
        if self._is_registered() or (self._admin.is_dir() and not self._saved_admin.is_dir()):
            kept = [commit for commit in commits.values() if commit]
            await save_objects(git, self._repo, self._admin, reflog, kept, self._pack)
            older = filter(None, [self._workspace.base_commit])
            await save_lfs_objects(git, self._repo, [*kept, "--not", "--remotes", *older], self._lfs)
            await asyncio.to_thread(_move, self._admin, self._saved_admin, self._folder / "git.part")
        await asyncio.to_thread(_remove_admin, self._admin)
        if commits["branch"] and not self._workspace.borrowed:
            # Git refuses if the user has the branch checked out somewhere, and then it stays.
            await git.query(repo, "branch", "-D", str(self._workspace.branch))

    async def restore(self) -> list[str]:
        if self._workspace.moved_from:
            return await super().restore()
        if not self._repo.exists:
            if self._saved_admin.is_dir():
                hint = "put it back, or run `gr doctor --fix` in it if it has moved"
                if self.tree:
                    hint += f"; the session's files are in {tilde(self.tree)}"
                raise GraithError("repo_missing", f"the repository {tilde(self._repo.path)} is gone", hint)
            return await super().restore()
        self._check_path_is_free()
        git, tree, warnings = self._git, self._workspace.path, []
        snapshot, head, tip = [await git.commit_of(self._repo.path, f"{self._refs}/{name}") for name in _REFS]
        async with self._repo_lock:
            is_taken = await self._branch_holder() not in ("", os.path.realpath(tree))
            await self._register_again(tip)
        if self._is_lost():
            if not snapshot:
                warnings.append(FOLDER_LOST_WARNING)
            warnings += await self._check_out_again(snapshot, head if is_taken or head != tip else None)
        await super().restore()
        if not self._admin.is_dir():
            return [*warnings, f"{tilde(self._repo.path)} no longer knows its worktree, so git fails in it"]
        try:
            async with self._repo_lock:
                await self._link()
                warnings += await self._reattach_commits(head, tip, is_taken)
            # A `snapshot` ref came with no pack, and in a shallow repository a gc can cut off a commit's
            # history.
            if snapshot or Path(self._repo.git_dir, "shallow").exists():
                warnings += await forget_missing_objects(
                    self._checkout.git, str(self._checkout.cwd), ["HEAD"]
                )
        except GraithError as error:
            warnings.append(f"its files are back, but {error.message}")
            warnings += await self._keep_commits(head, tip)
        return warnings

    async def clear(self) -> None:
        await super().clear()
        if self._repo.exists:
            await asyncio.to_thread(remove_tree, self._admin_draft)
            for admin in self._admins():
                _unlock(admin)
            deletions = "".join(f"delete {self._refs}/{name}\n" for name in _REFS)
            if await self._git.run(self._repo.path, "for-each-ref", self._refs):
                await self._git.pipe(self._repo.path, "update-ref", "--stdin", input=deletions.encode())

    async def destroy(self) -> None:
        await super().destroy()
        if self._admin.is_dir() and not self._workspace.moved_from:
            # While the worktree has held the branch, nobody else can have committed on it.
            if not self._workspace.borrowed and await self._branch_holder() == os.path.realpath(self._path):
                await self._git.run(self._repo.path, "update-ref", "-d", self._branch)
            await asyncio.to_thread(_remove_admin, self._admin)

    async def _link(self) -> None:
        await link_worktree(self._git, self._workspace)

    def _is_registered(self) -> bool:
        return (self._admin / "gitdir").exists()

    def _admins(self) -> list[Path]:
        """Return the git folders of the worktree, and of any worktrees that the agent has made inside it."""
        trees = ((admin, worktree_path_of(admin)) for admin in self._admin.parent.glob("*"))
        return [admin for admin, tree in trees if tree and tree.is_relative_to(self._path.resolve())]

    async def _branch_holder(self) -> str:
        holder = await checkout_holding(self._git, self._repo, self._branch)
        return holder and os.path.realpath(holder)

    async def _register_again(self, tip: str | None) -> None:
        """Put a deleted worktree's objects, branch and git folder back into the user's repository."""
        git, is_withdrawn = self._git, self.admin_dir == self._saved_admin
        if is_withdrawn:
            await restore_objects(git, self._repo, self._pack)
            await restore_lfs_objects(git, self._repo, self._lfs)
        if tip and not await git.commit_of(self._repo.path, self._branch):
            await git.run(self._repo.path, "update-ref", self._branch, tip)
            if is_withdrawn and self._saved_reflog.exists() and self._reflog.exists():
                shutil.copyfile(self._saved_reflog, self._reflog)
        if is_withdrawn:
            _lock(self._saved_admin)
            await asyncio.to_thread(_move, self._saved_admin, self._admin, self._admin_draft)

    async def _reattach_commits(self, head: str | None, tip: str | None, is_taken: bool) -> list[str]:
        """Put a restored worktree's HEAD back at `head` and keep `tip` on a branch. Return warnings.

        Those are the commits of its HEAD and its branch at the delete. HEAD is detached if the branch has
        moved since, or is checked out elsewhere (`is_taken`). The refs that kept both commits in the meantime
        are about to be removed.
        """
        git, tree, warnings = self._checkout.git, self._checkout.cwd, []
        current = await git.commit_of(tree, "HEAD")
        if head and not current:
            await git.run(tree, "update-ref", "HEAD", head)
        elif head and (current != head or is_taken):
            await git.run(tree, "update-ref", "--no-deref", "HEAD", head)
            cause = "has moved" if current != head else "is checked out elsewhere"
            warnings.append(f"its branch {cause}, so its HEAD is detached where it was")
        return warnings + await self._keep_commits(tip)

    async def _keep_commits(self, *commits: str | None) -> list[str]:
        """Make a new branch for each of the commits that the session's branch lacks, and return warnings."""
        branch, warnings = self._workspace.branch, []
        for commit in filter(None, dict.fromkeys(commits)):
            if not await is_ancestor(self._git, self._repo, commit, self._branch):
                await self._git.run(self._repo.path, "update-ref", f"{self._branch}-{commit[:8]}", commit)
                warnings.append(f"what {branch} held is now on {branch}-{commit[:8]}")
        return warnings

    async def _check_out_again(self, snapshot: str | None, detached_at: str | None) -> list[str]:
        """Rebuild a folder that was lost from the trash, and return warnings.

        Filters and fetches run here, so the repository's lock is not held for them.
        """
        git, workspace, tree = self._git, self._workspace, self._workspace.path
        with self._rebuilding_tree():
            if has_index := (self._admin / "index").exists():
                self._path.mkdir(parents=True)
                await link_worktree(git, workspace)
            else:
                start = ["--detach", detached_at] if detached_at else [str(workspace.branch)]
                async with self._repo_lock:
                    await asyncio.to_thread(_remove_admin, self._admin)
                    await git.run(
                        self._repo.path, "worktree", "add", "--quiet", "--no-checkout", tree, *start
                    )
            link_git_crypt_keys(workspace)
            if has_index:
                await write_index_files(git, self._path, self._admin, self._report)
            else:
                await check_out(git, workspace, self._report)
            if snapshot:
                await git.run(tree, "read-tree", "--reset", "-u", snapshot)
                await git.run(tree, "reset", "--quiet")
            return await populate_worktree(git, workspace, self._report)


def _lock(admin: Path) -> None:
    """Lock a worktree, so that `git worktree prune` spares it while its folder is in the trash.

    On a full disk the lock file stays empty, and only its read-only mode marks it as graith's.
    """
    if (lock := admin / "locked").exists():
        return
    with contextlib.suppress(OSError):
        try:
            lock.touch()
        except OSError:  # There is no space for a new file, so rename one that git can do without.
            spares = admin / "COMMIT_EDITMSG", admin / "ORIG_HEAD"
            next(filter(Path.exists, spares), spares[0]).rename(lock)
        with lock.open("wb") as file:
            lock.chmod(0o400)
            file.write(_IN_TRASH)


def _unlock(admin: Path) -> None:
    """Remove graith's lock from a worktree, but leave a lock that the user has made.

    The user's lock is writable, and has another reason or none.
    """
    with contextlib.suppress(FileNotFoundError):
        if (lock := admin / "locked").read_bytes() == _IN_TRASH or not lock.stat().st_mode & 0o200:
            lock.unlink()


def _move(source: Path, target: Path, draft: Path) -> None:
    """Move a worktree's git folder to `target`, replacing what is there and dropping any `index.lock`.

    Between two disks it is copied by way of the path `draft`, and the source is left in place.
    """
    _remove_admin(target)
    target.parent.mkdir(exist_ok=True)
    (source / "index.lock").unlink(missing_ok=True)  # Any agent that held this lock has ended.
    try:
        source.rename(target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    remove_tree(draft)
    try:
        # A socket, such as the file monitor's, cannot be copied.
        shutil.copytree(source, draft, symlinks=True, ignore=shutil.ignore_patterns("*.ipc"))
        draft.rename(target)
    except shutil.Error as error:
        # The error lists every file, and the first entry gives the cause.
        raise OSError(error.args[0][0][-1]) from None
    finally:
        remove_tree(draft)


def _remove_admin(admin: Path) -> None:
    """Remove a worktree's git folder. `gitdir` goes first, so that git never sees half of a worktree."""
    (admin / "gitdir").unlink(missing_ok=True)
    remove_tree(admin)
