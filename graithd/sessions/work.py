"""A session's work, as commits in the user's repository, whether its tree is a worktree or a clone."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.workspaces.combining import Combiner
from graithd.workspaces.git import GitRunner
from graithd.workspaces.repository import Base, current_base
from graithd.workspaces.snapshot import bring_over, take_snapshot
from graithd.workspaces.status import read_fingerprint
from protocol.errors import GraithError

_UNDER_WAY = "rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"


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
        head, uncommitted = await read_fingerprint(self.tree_git, self.record.workspace)
        if head == "(initial)":
            raise GraithError("no_commits", f"{self.record.name} is on a branch with no commit")
        return head, uncommitted

    async def ground(self, base: str, head: str) -> str:
        """See `Combiner.ground`."""
        record = self.fleet.registry.records.get(self.record.id, self.record)
        return await self.combiner.ground(base, head, record.merged)

    async def has_committed(self) -> bool:
        """Itself, and has not only followed its base."""
        deeds = await self.tree_git.ask(self.record.workspace.path, "log", "-g", "--format=%gs", "HEAD", "--")
        return bool(re.search(r"^(commit|cherry-pick|revert|am)\b", deeds or "", re.M))

    async def check_whole(self, head: str, ground: str) -> None:
        """Refuses if `head` is not all that it has committed, since a delete would then drop the rest."""
        workspace, git = self.record.workspace, self.tree_git
        admin = Path(workspace.path, ".git") if workspace.clone else workspace.admin_dir
        midway = any(os.path.lexists(admin / name) for name in _UNDER_WAY)
        if midway or await git.run(workspace.path, "ls-files", "--unmerged"):
            cause = "it is in the middle of a merge, a rebase or a bisect"
            raise GraithError("unfinished", cause, "have it finish that")
        branch = f"refs/heads/{workspace.branch}"
        own = await git.commit_of(workspace.path, branch)
        tips = {str(workspace.branch): own if own in (None, head) else await self.bring(own or head)}
        if workspace.clone:
            await self.fleet.trees.check(self.record.id)
            tips[f"local/{workspace.branch}"] = await self.fleet.clone(self.record).users_own_tip()
        for name, tip in tips.items():
            if tip and not any([await self.combiner.is_contained(each, tip) for each in {head, ground}]):
                raise GraithError("stray", f"{name} has commits that its HEAD lacks", "have it merge that")
        for path, commit in await self.combiner.moved_submodules(ground, head):
            unpublished = "rev-list", "-1", commit, "--not", "--remotes", "--tags"
            if (folder := Path(workspace.path, path)).is_dir() and await git.ask(folder, *unpublished):
                cause = f"its submodule {path} is at a commit that is nowhere else"
                raise GraithError("stray", cause, "push that first")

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
