"""A session's work, as commits in the user's repository, whether its tree is a worktree or a clone."""

import os
from dataclasses import dataclass

from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.workspaces.combining import Combiner
from graithd.workspaces.git import GitRunner
from graithd.workspaces.repository import Base, current_base
from graithd.workspaces.snapshot import bring_over, take_snapshot
from graithd.workspaces.status import read_fingerprint
from protocol.errors import GraithError


@dataclass
class Work:
    fleet: Fleet
    record: Record
    git: GitRunner  # For the user's repository.

    def __post_init__(self) -> None:
        record = self.record
        if not record.workspace.repo:
            raise GraithError("no_repo", f"{record.name} has no repository")
        if record.status == "creating" or record.unfinished or not os.path.isdir(record.workspace.path):
            raise GraithError("worktree_missing", f"the worktree of {record.name} is gone, or not ready yet")
        self.repo = record.workspace.repo
        self.combiner = Combiner(self.git, self.repo)

    @classmethod
    def of(cls, fleet: Fleet, record: Record) -> "Work":
        return cls(fleet, record, fleet.git(record))

    @property
    def tree_git(self) -> GitRunner:
        return self.fleet.tree_git(self.record, writing=True) if self.record.workspace.clone else self.git

    async def base(self) -> Base:
        """As it is now, or else the commit that the session began at."""
        workspace = self.record.workspace
        if base := await current_base(self.git, self.repo, workspace.base_branch):
            return base
        if not workspace.base_commit:
            raise GraithError("no_commits", f"{self.record.name} began with no commit to compare with")
        return Base(workspace.base_commit[:10], workspace.base_commit)

    async def look(self) -> tuple[str, list[object]]:
        """Its HEAD, and a fingerprint of its uncommitted files, which is empty if it has none."""
        return await read_fingerprint(self.tree_git, self.record.workspace)

    async def latest(self, head: str, is_dirty: bool) -> str:
        """A commit with all its files."""
        return await self.bring(
            await take_snapshot(self.tree_git, self.record.workspace) if is_dirty else head
        )

    async def snapshot(self) -> str:
        head, uncommitted = await self.look()
        return await self.latest(head, bool(uncommitted))

    async def bring(self, commit: str) -> str:
        await bring_over(self.tree_git, self.git, self.record.workspace, commit)
        return commit
