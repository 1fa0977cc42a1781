"""The workspace of a session that has no sandbox."""

import asyncio
import os
from pathlib import Path

from graithd.workspaces.checkouts import worktree
from graithd.workspaces.checkouts.populate import populate_worktree
from graithd.workspaces.checkouts.relink import link_worktree
from graithd.workspaces.kinds.checkout import Checkout, Report
from graithd.workspaces.trash.base import Trash
from graithd.workspaces.trash.worktree_trash import WorktreeTrash
from graithd.workspaces.workspace import remove_tree


class LinkedWorktree(Checkout):
    """A git worktree that graith makes for a session. It shares the user's objects, refs and config."""

    async def create(self, start: str, report: Report) -> list[str]:
        warnings = await worktree.add(self.tree_git(), self.workspace, self.repo_lock, report, start)
        return warnings + await populate_worktree(self.git, self.workspace, report)

    async def create_without_files(self, head: str, report: Report) -> None:
        async with self.repo_lock:
            await worktree.register(self.git, self.workspace, head)

    async def finish_copy(self, head: str, report: Report) -> list[str]:
        if hook := await worktree.find_post_checkout(self.git, self.repo.path):
            return await worktree.run_post_checkout(self.tree_git(), self.workspace, hook, report)
        return []

    async def discard(self) -> None:
        await asyncio.to_thread(remove_tree, self.workspace.path)  # This is slow, and needs no lock.
        async with self.repo_lock:
            await worktree.discard(self.git, self.workspace)

    def trash(self, folder: Path, report: Report) -> Trash:
        return WorktreeTrash(self.git, self.workspace, folder, self.repo_lock, report)

    async def relink(self) -> None:
        # A worktree that is in the trash is linked when it is restored.
        if os.path.isdir(self.workspace.path) and self.workspace.admin_dir.is_dir():
            await link_worktree(self.git, self.workspace)
