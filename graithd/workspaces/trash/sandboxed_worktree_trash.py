"""Deletes and restores a sandboxed worktree. Its private git folder stays in its sandbox until the purge."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.checkouts.linked_clone import LinkedClone
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.trash.worktree_trash import WorktreeTrash
from graithd.workspaces.workspace import Workspace


class SandboxedWorktreeTrash(WorktreeTrash):
    """Treats the user's side as any linked worktree, but leaves the files to git in the sandbox."""

    def __init__(
        self,
        git: GitRunner,
        clone: LinkedClone,
        workspace: Workspace,
        folder: Path,
        repo_lock: asyncio.Lock,
        report: Callable[[str], None],
    ) -> None:
        super().__init__(git, workspace, folder, repo_lock, report)
        self._clone = clone
        self._checkout = clone.users.folder

    async def destroy(self) -> None:
        await super().destroy()
        if self._repo.exists:
            await self._clone.forget()

    async def _link(self) -> None:
        await self._clone.users.link()

    async def _check_out_again(self, snapshot: str | None, detached_at: str | None) -> list[str]:
        with self._rebuilding_tree():
            self._path.mkdir(parents=True)
            if not self._admin.is_dir():
                async with self._repo_lock:
                    await self._clone.users.register_again(await self._clone.last_shown())
            await self._link()
            return await self._clone.write_index_files(self._report)
