"""Reads a session's work as commits that can be merged or compared, from a worktree or a clone alike."""

import contextlib
import os
import re
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.workspaces.changes.snapshot import check_snapshot_complete
from graithd.workspaces.changes.uncommitted import TreeChanges, read_changes
from graithd.workspaces.git.git_dir import GitDir, is_mid_operation
from graithd.workspaces.git.object_store import copy_objects, temporary_store, with_store
from graithd.workspaces.git.repository import BaseBranch, current_base, remote_of
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.merging.merge import Merger
from graithd.workspaces.merging.reverts import Revert, find_reverts
from protocol.errors import GraithError

_OWN_COMMIT = re.compile(
    r"^(\w+) (?:commit|cherry-pick|revert|am|gr merge --commit|graith: from outside|.*\((?:pick|squash)\))",
    re.M,
)


class WorkSnapshot(NamedTuple):
    """A commit of all of a session's files, held in a temporary folder of git objects, `store`."""

    commit: str  # Its tree has every file, and its parents are HEAD and then the index.
    head: str
    changes: TreeChanges
    git: GitRunner  # This runs in the person's repository, and also sees the store.
    store: Path


@dataclass
class SessionWork:
    """A session's commits and files, as seen from the person's repository.

    If `store` is set, new git objects go to that temporary folder, so that a mere look leaves nothing in the
    repository. The constructor raises if the session has no usable worktree.
    """

    session: LiveSession
    record: Record  # The record as it was when the work began.
    git: GitRunner  # This runs in the person's repository.
    store: Path | None = None  # New objects go to this temporary store, and not to the repository.
    other_stores: tuple[Path, ...] = ()  # These stores are only read.

    def __post_init__(self) -> None:
        record = self.record
        if not record.workspace.repo:
            raise GraithError("no_repo", f"{record.name} has no repository")
        if record.status == "creating" and record.setup == "running":
            cause = f"the setup of {record.name} is still running"
            raise GraithError(
                "worktree_missing", cause, f"`gr logs -f {shlex.quote(record.name)}` follows it"
            )
        if record.status == "creating" or record.unfinished or not os.path.isdir(record.workspace.path):
            raise GraithError("worktree_missing", f"the worktree of {record.name} is gone, or not ready yet")
        self.repo = record.workspace.repo
        self.checkout = self.session.checkout(self.git, record.workspace)
        git = (
            with_store(self.git, self.store, self.repo.git_dir, *self.other_stores)
            if self.store
            else self.git
        )
        self.merger = Merger(git, self.repo)

    @classmethod
    def of(
        cls, session: LiveSession, git: GitRunner | None = None, store: Path | None = None
    ) -> "SessionWork":
        return cls(session, session.record, git or session.git(), store)

    @contextlib.asynccontextmanager
    async def in_store(self) -> AsyncIterator["SessionWork"]:
        """Yield a copy of this object that writes new git objects to a folder that is removed afterwards."""
        async with temporary_store(self.session.paths.stores) as store:
            yield replace(self, store=store)

    @property
    def required_store(self) -> Path:
        """The temporary folder for new git objects. It must exist, as it does inside `in_store`."""
        assert self.store
        return self.store

    @property
    def repo_with_store(self) -> GitDir:
        """The person's repository, with a git runner that also uses the temporary object folder `store`."""
        return GitDir.of(self.merger.git, self.repo)

    @property
    def tree_git(self) -> GitRunner:
        return self.checkout.work_git

    @property
    def git_dir(self) -> str:
        """The folder that has the objects and the config of the session's checkout."""
        return self.checkout.git_dir

    @property
    def admin_dir(self) -> str:
        """The folder that has the HEAD and the index of the session's worktree."""
        return self.checkout.admin_dir

    async def base(self) -> BaseBranch:
        """Return the base branch as it is now. If it is gone, return the commit that the session began at."""
        workspace = self.session.record.workspace
        if base := await current_base(self.git, self.repo, workspace.base_branch):
            return base
        if not workspace.base_commit:
            raise GraithError("no_commits", f"{self.record.name} began with no commit to compare with")
        return BaseBranch(workspace.base_commit[:10], workspace.base_commit)

    async def name_in_session(self, base: BaseBranch) -> str:
        """Return a name for the commit of `base` that the agent can give to `git merge` in its checkout.

        The local branch may be behind or missing. A private clone is first given the base's latest commits.
        """
        await self.session.git_status.check()  # The check also brings a clone's copy of the base up to date.
        remote = await remote_of(self.git, self.repo, base.branch)
        for name in base.branch, f"{remote}/{base.branch}":
            if await self.tree_git.commit_of(self.record.workspace.path, name) == base.commit:
                return name
        return await self.checkout.deliver_base(base)

    async def head_and_changes(self) -> tuple[str, TreeChanges]:
        """Return the session's HEAD and its uncommitted changes."""
        await self.session.git_status.sync_if_moved()
        changes = await read_changes(self.tree_git, self.record.workspace.path)
        if not changes.head:
            raise GraithError("no_commits", f"{self.record.name} is on a branch with no commit")
        return changes.head, changes

    async def effective_base(self, base: str, head: str) -> str:
        """Return the commit to merge `head` with, so that work that was merged before is not applied twice.

        That is `base` itself, unless the session was squashed or rebased into it earlier. Then it is a
        stand-in for `base` whose history shows that as a true merge.
        """
        return await self.merger.effective_base(base, head, self.session.record.merged)

    async def commits_made(self) -> set[str]:
        """Return the commits that were made in the session, and not those that it took from its base."""
        options = "--walk-reflogs", "--no-show-signature", "--format=%H %gs"
        reflog = await self.tree_git.run(self.record.workspace.path, "log", *options, "HEAD", "--")
        return set(_OWN_COMMIT.findall(reflog))

    async def reverts(self, base: str, head: str) -> list[Revert]:
        """Return the commits of `base` that revert work of this session, oldest first."""
        record = self.session.record
        landed = record.landed
        if landed is None and record.merged and await self.merger.is_ancestor(record.merged[1], base):
            before = await self.merger.git.commit_of(self.repo.path, f"{record.merged[1]}^")
            landed = [(before, record.merged[1])] if before else []
        return await find_reverts(self.merger, base, head, await self.commits_made(), landed or [])

    async def check_not_reverted(self, base: BaseBranch, head: str) -> None:
        if reverts := await self.reverts(base.commit, head):
            commit = reverts[0].commit
            revert = (await self.merger.show(commit, "%h (%s)")).encode(errors="replace").decode()
            cause = f"{base.branch} reverted its earlier work with {revert}, so only a part would be merged"
            hint = f"`gr sync {shlex.quote(self.record.name)}` makes all of it new again"
            hint += f", or `git revert {commit[:10]}` puts it back"
            hint += "; to go on without it, have it take that out too"
            raise GraithError("reverted", cause, hint)

    async def is_merged(self, base: str, head: str) -> bool:
        """Whether `base` has all of the session's commits, and has reverted none of them.

        False if the session has made no commits.
        """
        if head == self.record.workspace.base_commit or not (
            self.session.record.merged or await self.commits_made()
        ):
            return False
        is_contained = await self.merger.is_contained(await self.effective_base(base, head), head)
        return is_contained and not await self.reverts(base, head)

    async def check_no_git_operation(self) -> None:
        """Refuse a session that is in the middle of a merge, rebase, cherry-pick, revert or bisect."""
        midway = is_mid_operation(self.admin_dir)
        if midway or await self.tree_git.run(self.record.workspace.path, "ls-files", "--unmerged"):
            cause = "it is in the middle of a merge, a rebase or a bisect"
            raise GraithError("unfinished", cause, "have it finish that")

    async def check_no_stray_commits(self, head: str, ground: str) -> None:
        """Raise `stray` if the session's branch has commits that neither its HEAD nor its base has.

        A delete would drop those commits. `ground` is the base's commit, as `effective_base` returns it.
        """
        workspace = self.record.workspace
        own = await self.tree_git.commit_of(workspace.path, f"refs/heads/{workspace.branch}")
        tips = {str(workspace.branch): await self.export_commit(own) if own and own != head else None}
        if workspace.has_private_refs:
            # The check also syncs the clone's branch with the person's.
            await self.session.git_status.check()
            if (divergence := self.session.git_status.latest.divergence) and divergence.kind == "reset":
                raise GraithError("stray", divergence.advice)
        tips |= await self.checkout.diverged_user_tips()
        for name, tip in tips.items():
            if tip and not any([await self.merger.is_contained(each, tip) for each in {head, ground}]):
                raise GraithError("stray", f"{name} has commits that its HEAD lacks", "have it merge that")

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator[WorkSnapshot]:
        """Yield a temporary commit of all of the session's files, or raise if any would be left out."""
        head, changes = await self.head_and_changes()
        check_snapshot_complete(changes)
        async with self.in_store() as work:
            commit = await work.commit_files(changes, with_index=True)
            yield WorkSnapshot(commit, head, changes, work.merger.git, work.required_store)

    async def commit_files(
        self, changes: TreeChanges, with_index: bool = False, max_bytes: int | None = None
    ) -> str:
        """Return a new commit of the session's files, on no branch, leaving out nested repositories.

        It is written to the temporary object folder `store`. As with a stash, its parents are HEAD and then,
        if `with_index` is set, the index.
        """
        return await self.checkout.commit_files(
            changes, self.repo_with_store, self.required_store, with_index, max_bytes
        )

    async def export_commit(self, commit: str) -> str:
        """Make one of the session's commits readable by git in the person's repository, and return it.

        A private clone's commit is copied to the temporary object folder `store`, and so only
        `repo_with_store` sees it. A worktree's commit is readable already.
        """
        if self.store:
            await self.checkout.export_commit(commit, self.repo_with_store, self.store)
        else:
            assert not self.checkout.needs_export(commit)
        return commit

    async def save_to_repository(self, *revisions: str) -> None:
        """Copy the objects of `revisions` from the temporary folder `store` to the person's repository."""
        repository = GitDir.of(self.git, self.repo)
        await copy_objects(self.repo_with_store, repository, self.required_store, *revisions, local=True)

    async def import_commit(self, commit: str, head: str) -> None:
        """Copy a commit from the temporary object folder `store` to where the session's own git can read it.

        `head` is the session's HEAD, whose history need not be copied.
        """
        await self.checkout.import_commits(self.repo_with_store, self.required_store, commit, f"^{head}")
