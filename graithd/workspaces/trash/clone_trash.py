"""Deletes and restores the folder of a sandboxed session, which holds its whole repository."""

from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.checkouts.clone import Clone
from graithd.workspaces.trash.base import FOLDER_LOST_WARNING, Trash
from graithd.workspaces.workspace import Workspace


class CloneTrash(Trash):
    """Moves a sandboxed session's private clone to the trash and back.

    Copies of its branches stay below `refs/graith/` in the user's repository, in case the folder is lost.
    """

    def __init__(
        self, clone: Clone, workspace: Workspace, folder: Path, report: Callable[[str], None]
    ) -> None:
        super().__init__(workspace, folder)
        self._clone, self._report = clone, report
        self._has_repo = bool(workspace.repo and workspace.repo.exists)

    async def withdraw(self) -> None:
        if self._has_repo:
            await self._clone.withdraw_branch()

    async def restore(self) -> list[str]:
        if not self._is_lost():
            return await super().restore()
        with self._rebuilding_tree():
            commit = await self._clone.last_fetched() or str(self._workspace.base_commit)
            await self._clone.make(self._report, commit)
            return [FOLDER_LOST_WARNING, *await self._clone.check_out(commit, self._report)]

    async def destroy(self) -> None:
        await super().destroy()
        if self._has_repo:
            await self._clone.withdraw_branch()
            await self._clone.forget()
