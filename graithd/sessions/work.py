"""A session's work, as commits in the user's repository, whether its tree is a worktree or a clone."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.workspaces.changes import TreeChanges, read_changes
from graithd.workspaces.combining import Combiner
from graithd.workspaces.file_tree import check_whole, write_file_tree, write_index_tree
from graithd.workspaces.git import GitRunner
from graithd.workspaces.object_store import GitFolder, copy_objects, make_store, temporary_store, with_store
from graithd.workspaces.repository import Base, current_base
from graithd.workspaces.snapshot import IDENTITY, bring_over, take_snapshot
from graithd.workspaces.workspace import remove_tree
from protocol.errors import GraithError

_UNDER_WAY = "rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"


class Snapshot(NamedTuple):
    commit: str  # Its tree is every file, and its parents are HEAD and then the index.
    head: str
    changes: TreeChanges
    git: GitRunner  # For the person's repository. It also sees the store.
    store: Path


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

    async def look(self) -> tuple[str, TreeChanges]:
        """The session's HEAD, and all that it has not committed."""
        changes = await read_changes(self.tree_git, self.record.workspace.path)
        if not changes.head:
            raise GraithError("no_commits", f"{self.record.name} is on a branch with no commit")
        return changes.head, changes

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

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Snapshot]:
        """Every file of the session, or an error that names those which no commit can hold."""
        head, changes = await self.look()
        check_whole(changes)
        async with temporary_store(self.fleet.paths.stores) as store:
            commit = await self.commit_files(changes, store, with_index=True)
            yield Snapshot(commit, head, changes, with_store(self.git, store, self.repo.git_dir), store)

    async def commit_files(
        self, changes: TreeChanges, store: Path, with_index: bool = False, max_bytes: int | None = None
    ) -> str:
        """A commit in `store` of the session's files, less those of nested repositories.

        Like a stash, its parents are HEAD and then, if asked for, the index.
        """
        workspace, target = self.record.workspace, store
        if workspace.clone:  # An agent's filters run while its files are hashed, so that gets a store apart.
            store = make_store(store)
        git = with_store(self.tree_git, store, self.git_dir).with_env(**IDENTITY)

        async def commit(tree: str, *parents: str | None) -> str:
            options = [word for parent in parents if parent for word in ("-p", parent)]
            return await git.run(
                workspace.path, "commit-tree", "--no-gpg-sign", "-m", "Snapshot", *options, tree
            )

        staged = await write_index_tree(git, workspace.path, store) if with_index else None
        files = await write_file_tree(git, workspace.path, changes, store, max_bytes)
        snapshot = await commit(files, changes.head, staged and await commit(staged, changes.head))
        if workspace.clone:
            ours = GitFolder(with_store(self.git, target, self.repo.git_dir), self.repo.path)
            await copy_objects(GitFolder(git, workspace.path), ours, target, snapshot, *self._known)
            if (store / "lfs").is_dir() and not (store / "lfs").is_symlink():
                (store / "lfs").rename(target / "lfs")
            await asyncio.to_thread(remove_tree, store)
        return snapshot

    @property
    def git_dir(self) -> str:
        """Where the objects of the session's checkout are."""
        workspace = self.record.workspace
        return os.path.join(workspace.path, ".git") if workspace.clone else self.repo.git_dir

    @property
    def _known(self) -> list[str]:
        """Revisions that exclude what the person's repository is sure to have."""
        return [f"^{commit}"] if (commit := self.record.workspace.base_commit) else []

    async def bring(self, commit: str) -> str:
        await bring_over(self.tree_git, self.git, self.record.workspace, commit)
        return commit
