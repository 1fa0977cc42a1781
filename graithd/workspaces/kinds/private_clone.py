"""The workspace of a session whose sandbox has no namespaces, and the base of `SandboxedWorktree`."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.changes.uncommitted import TreeChanges
from graithd.workspaces.checkouts import worktree
from graithd.workspaces.checkouts.clone import Clone
from graithd.workspaces.checkouts.divergence import Divergence
from graithd.workspaces.checkouts.private_refs import PrivateRef, PrivateRefs
from graithd.workspaces.checkouts.relink import link_clone
from graithd.workspaces.checkouts.transfer import ContentTransfer
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects, make_store, with_store
from graithd.workspaces.git.repository import BaseBranch, find_branch
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.kinds.checkout import Checkout, Report
from graithd.workspaces.trash.base import Trash
from graithd.workspaces.trash.clone_trash import CloneTrash
from graithd.workspaces.workspace import remove_tree


class PrivateClone(Checkout):
    """A checkout with a repository of its own, to which a sandboxed agent can write.

    Git runs in it only inside the sandbox, and commits are copied between it and the user's repository.
    A session that shares another's clone reads it in the same way, but leaves making, syncing and removing
    it to the owner.
    """

    @property
    def work_git(self) -> GitRunner:
        return self.tree_git(writing=True)

    @property
    def git_dir(self) -> str:
        return str(self.workspace.private_git_dir)

    @property
    def admin_dir(self) -> str:
        return self.git_dir

    async def create(self, start: str, report: Report) -> list[str]:
        if not self.workspace.is_managed:
            return []
        if self.workspace.borrowed:
            async with self.repo_lock:
                branch = await find_branch(self.git, self.repo, str(self.workspace.branch))
                await worktree.track_remote(self.git, self.repo, branch)
        clone = self._clone(writing=True)
        await clone.make(report, start)
        return await clone.check_out(start, report)

    async def create_without_files(self, head: str, report: Report) -> None:
        await self._clone().make(report, head)
        own = self._own(self.work_git)
        await own.run("symbolic-ref", "HEAD", f"refs/heads/{self.workspace.branch}")
        await own.run("update-ref", "-m", "branch: Created", "HEAD", head)

    async def finish_copy(self, head: str, report: Report) -> list[str]:
        await self.deliver_content(head)
        return []

    async def run_sandboxed_hook(self, session_git: Callable[[], GitRunner], report: Report) -> list[str]:
        if not (self.workspace.is_managed and await worktree.find_post_checkout(self.git, self.repo.path)):
            return []
        git = session_git()
        if hook := await worktree.find_post_checkout(git, self.workspace.path):
            return await worktree.run_post_checkout(git, self.workspace, hook, report)
        return []

    async def discard(self) -> None:
        if self.workspace.is_managed:
            await asyncio.to_thread(remove_tree, self.workspace.path)  # This is slow, and needs no lock.
            async with self.repo_lock:
                await self._clone().discard()

    def trash(self, folder: Path, report: Report) -> Trash:
        if not self.workspace.is_managed:
            return super().trash(folder, report)
        return CloneTrash(self._clone(writing=True), self.workspace, folder, report)

    async def finish_restore(self) -> None:
        if self.repo.exists:
            await self.relink()
            await self.sync_branch()

    async def relink(self) -> None:
        # A clone that is in the trash is linked when it is restored.
        if self.workspace.is_managed and os.path.isdir(self.workspace.path):
            await link_clone(self.work_git, self.workspace)

    async def sync_branch(self) -> Divergence | None:
        return await self._clone().sync() if self.workspace.is_managed else None

    async def pending_updates(self) -> list[str]:
        return await self._clone().pending_updates() if self.workspace.is_managed else []

    async def deliver_updates(self, refspecs: list[str]) -> None:
        await self._clone(writing=True).deliver(refspecs)

    async def deliver_base(self, base: BaseBranch) -> str:
        await self.deliver_updates([f"+{base.commit}:refs/remotes/local/{base.branch}"])
        return f"local/{base.branch}"

    async def diverged_user_tips(self) -> dict[str, str]:
        return await self._clone().users_own_tips()

    def branch_in_repository(self, checked_out: str | None) -> str | None:
        return self.workspace.branch  # No other branch is sure to follow the agent's.

    def needs_export(self, head: str) -> bool:
        return head != self.workspace.base_commit

    async def export_commit(self, commit: str, repo_with_store: GitDir, store: Path) -> None:
        await self._export(self.work_git, commit, repo_with_store, store)

    async def save_commits(self, head: str, repo_with_store: GitDir, store: Path) -> None:
        await self.export_commit(head, repo_with_store, store)
        revisions = head, f"^{self.workspace.base_commit}"
        await copy_objects(repo_with_store, GitDir.of(self.git, self.repo), store, *revisions, local=True)
        await ContentTransfer(self.git, self.tree_git(), self.workspace).save(*revisions)

    async def import_commits(self, repo_with_store: GitDir, store: Path, *revisions: str) -> None:
        await copy_objects(repo_with_store, self._own(self.work_git), store, *revisions)

    async def deliver_content(self, head: str) -> None:
        transfer = ContentTransfer(self.git, self.work_git, self.workspace)
        await transfer.deliver(f"{head}^{{tree}}")
        if base := self.workspace.base_commit:
            await transfer.deliver(head, f"^{base}")

    async def commit_files(
        self,
        changes: TreeChanges,
        repo_with_store: GitDir,
        store: Path,
        with_index: bool = False,
        max_bytes: int | None = None,
    ) -> str:
        # The agent's filters run while its files are hashed, so the objects first go to a separate folder.
        untrusted = make_store(store)
        commit = await super().commit_files(changes, repo_with_store, untrusted, with_index, max_bytes)
        await self._export(with_store(self.work_git, untrusted, self.git_dir), commit, repo_with_store, store)
        if (untrusted / "lfs").is_dir() and not (untrusted / "lfs").is_symlink():
            (untrusted / "lfs").rename(store / "lfs")
        await asyncio.to_thread(remove_tree, untrusted)
        return commit

    async def keep_side_branches(self, since: float) -> list[str]:
        return await self._clone().keep_other_branches(since)

    async def find_private_refs(self, created: float) -> list[PrivateRef]:
        return await self._private_refs(created).find(leaving=True)

    async def keep_private_refs(
        self, refs: list[PrivateRef], created: float, prefix: str, spool: Path
    ) -> list[str]:
        return await self._private_refs(created).keep(refs, prefix, spool)

    def _clone(self, writing: bool = False) -> Clone:
        return Clone(self.git, self.tree_git(writing), self.workspace)

    def _private_refs(self, created: float) -> PrivateRefs:
        return PrivateRefs(self.git, self.tree_git(), self.workspace, created)

    def _own(self, git: GitRunner) -> GitDir:
        return GitDir(git, Path(self.workspace.path), Path(self.git_dir))

    async def _export(self, git: GitRunner, commit: str, target: GitDir, spool: Path) -> None:
        known = [f"^{self.workspace.base_commit}"] if self.workspace.base_commit else []
        await copy_objects(self._own(git), target, spool, commit, *known)
