"""Defines `Checkout`, the operations on a session's folder that each kind of folder implements."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from graithd.workspaces.changes.snapshot import write_snapshot_commit
from graithd.workspaces.changes.uncommitted import TreeChanges
from graithd.workspaces.checkouts.divergence import Divergence
from graithd.workspaces.checkouts.private_refs import PrivateRef
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects, with_store
from graithd.workspaces.git.repository import BaseBranch
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.trash.base import Trash
from graithd.workspaces.workspace import Repository, Workspace

Report = Callable[[str], None]


class TreeGit(Protocol):
    def __call__(self, writing: bool = False) -> GitRunner:
        """Return the `GitRunner` for a session's folder. If sandboxed, it may write only with `writing`."""


@dataclass(frozen=True)
class Checkout:
    """The folder that a session works in, and the operations that depend on its kind.

    This class itself serves a folder that graith did not make for the session, and whose git folder is not
    private: the user's own checkout, or another session's worktree or scratch folder. There is nothing to
    create or remove, and the commits are already in the user's repository, so most methods do nothing.

    In the methods that move commits, `store` is a temporary object store, and `repo_with_store` is the user's
    repository with a runner that writes to that store.
    """

    workspace: Workspace
    git: GitRunner  # The runner for the user's repository.
    tree_git: TreeGit
    repo_lock: asyncio.Lock

    @property
    def repo(self) -> Repository:
        assert self.workspace.repo
        return self.workspace.repo

    @property
    def work_git(self) -> GitRunner:
        """The `GitRunner` with which graith reads, commits and updates the session's work."""
        return git if (git := self.tree_git()).confine else self.git

    @property
    def git_dir(self) -> str:
        """The git folder that holds the checkout's objects and config."""
        return self.repo.git_dir

    @property
    def admin_dir(self) -> str:
        """The git folder that holds the HEAD and the index of a worktree or a clone."""
        return str(self.workspace.admin_dir)

    # Creating and removing.

    async def create(self, start: str, report: Report) -> list[str]:
        """Make the session's folder with the files of the commit `start`, and return warnings."""
        return []

    async def create_without_files(self, head: str, report: Report) -> None:
        """Make an empty checkout whose branch is at `head`, so that another session can be copied into it."""
        raise NotImplementedError

    async def finish_copy(self, head: str, report: Report) -> list[str]:
        """Finish a checkout into which another session's files and index were copied. Return warnings.

        A worktree runs the post-checkout hook. A private clone gets its LFS objects and submodule commits.
        """
        raise NotImplementedError

    async def run_sandboxed_hook(self, session_git: Callable[[], GitRunner], report: Report) -> list[str]:
        """Run a new private clone's post-checkout hook in the agent's sandbox, and return warnings.

        Other kinds of checkout do nothing here. `session_git` makes a `GitRunner` that has the agent's own
        sandbox and environment, so that sandbox must be ready.
        """
        return []

    async def discard(self) -> None:
        """Remove the folder and branch that `create` made, however far it got.

        This takes the repository's lock.
        """

    def trash(self, folder: Path, report: Report) -> Trash:
        """Return the object that moves the workspace to `folder` in the trash, and back."""
        return Trash(self.workspace, folder)

    async def finish_restore(self) -> None:
        """Reconnect a checkout that has come back from the trash. The caller holds the repository's lock."""

    async def relink(self) -> None:
        """Point the checkout at `workspace.repo`, after that repository has moved."""

    # Keeping the checkout's branches and the user's in step.

    async def sync_branch(self) -> Divergence | None:
        """Update the session's branch in the user's repository from a private clone, if that is safe.

        Return None if the two are then in step. For a worktree they always are.
        """
        return None

    async def mend_objects(self) -> None:
        """Give a sandboxed worktree the user's git objects again, if it has lost its links to them."""

    async def update_guard(self) -> None:
        """Bring a sandboxed worktree's `worktree_guard` in line with the user's git config."""

    @property
    def watched_folders(self) -> list[Path]:
        """The folders in which a file is renamed or removed when a sync or `update_guard` is due."""
        return []

    def head_stamp(self) -> object:
        """Return a value that changes whenever `sync_branch` has work to do at once. This runs no git."""
        return None

    async def pending_updates(self) -> list[str]:
        """Return refspecs that give a private clone the user's commits on the base or the session's branch.

        A worktree shares the user's refs, so it needs none.
        """
        return []

    async def deliver_updates(self, refspecs: list[str]) -> None:
        """Give the checkout the commits and refs that `pending_updates` has listed."""

    async def share_refs(self, at_launch: bool = False) -> None:
        """Pass the other branches and the tags between a sandboxed worktree and the user's repository.

        `at_launch` says that the agent is not running. It then gets the user's changed git settings too.
        """

    async def deliver_base(self, base: BaseBranch) -> str:
        """Make the base's commit available in the checkout, and return a name that it has there."""
        return base.commit

    async def diverged_user_tips(self) -> dict[str, str]:
        """Return `{name: commit}` if the user has moved their copy of a private clone's branch, or else `{}`.

        The name, `local/BRANCH`, is the one by which the agent can merge that commit.
        """
        return {}

    def branch_in_repository(self, checked_out: str | None) -> str | None:
        """Return the branch of the user's repository that has the session's commits.

        `checked_out` is the branch that the checkout is on, if that is known.
        """
        return checked_out or self.workspace.branch

    # Moving commits between the checkout and the user's repository.

    def needs_export(self, head: str) -> bool:
        """Whether the user's repository may lack the session's HEAD until `export_commit` has copied it."""
        return False

    async def export_commit(self, commit: str, repo_with_store: GitDir, store: Path) -> None:
        """Copy `commit` and its history since the base from a private clone to the temporary object store.

        `store` is that store's folder, and `repo_with_store` is the user's repository with a runner that
        writes there. The repository itself gains nothing. A worktree's commits are in it already, and need no
        copy.
        """

    async def save_commits(self, head: str, repo_with_store: GitDir, store: Path) -> None:
        """Copy a private clone's commits up to `head` into the user's repository, without moving a branch.

        Their LFS objects and submodule commits go too. The commits pass through the temporary object store
        `store`, and `repo_with_store` is the user's repository with a runner that writes there.
        """

    async def import_commits(self, repo_with_store: GitDir, store: Path, *revisions: str) -> None:
        """Copy commits, such as a merge that graith has computed, to where the checkout's git can read them.

        `revisions` selects them as for `git rev-list`: `new` and `^old`, say. They may exist only in the
        temporary object store `store`. `repo_with_store` is the user's repository, with that store added.
        """
        await copy_objects(repo_with_store, GitDir.of(self.git, self.repo), store, *revisions, local=True)

    async def deliver_content(self, head: str) -> None:
        """Give the checkout the LFS objects and submodule commits that `head` and its own commits need."""

    async def commit_files(
        self,
        changes: TreeChanges,
        repo_with_store: GitDir,
        store: Path,
        with_index: bool = False,
        max_bytes: int | None = None,
    ) -> str:
        """Commit the session's files, uncommitted work included, on no branch, and return the commit's id.

        The commit goes only to the temporary object store `store`. `repo_with_store` is the user's repository
        with a runner that writes there. See `write_snapshot_commit` for the other arguments.
        """
        git = with_store(self.work_git, store, self.git_dir)
        return await write_snapshot_commit(git, self.workspace.path, changes, store, with_index, max_bytes)

    # Saving what a purge would otherwise lose.

    async def keep_side_branches(self, since: float) -> list[str]:
        """Give the user's repository a branch for each extra branch that the agent committed on in a clone.

        `since` is the time at which the session was created. Return the names of those branches.
        """
        return []

    async def find_private_refs(self, created: float) -> list[PrivateRef]:
        """List the stashes, tags and branches that would be lost with the session's folder."""
        return []

    async def keep_private_refs(
        self, refs: list[PrivateRef], created: float, prefix: str, spool: Path
    ) -> list[str]:
        """Copy the refs that `find_private_refs` listed to the user's repository, and return their names."""
        return []
