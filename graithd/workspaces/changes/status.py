"""Reads a workspace's git status, which tells what work exists only there. The index is never locked."""

from typing import NamedTuple

from graithd.workspaces.changes.uncommitted import read_changes
from graithd.workspaces.checkouts.divergence import Divergence
from graithd.workspaces.checkouts.private_refs import PrivateRefs, describe_refs, describe_submodule_commits
from graithd.workspaces.git.git_dir import is_mid_operation
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Workspace


class TreeStatus(NamedTuple):
    """A session's git status as `gr list` shows it: its branch, and its uncommitted and unpushed work."""

    branch: str | None = None
    dirty: bool | None = None  # This is None until git has answered.
    unpushed: int = 0
    error: str | None = None
    commit: str | None = None
    divergence: Divergence | None = None
    unsaved: tuple[str, ...] = ()  # Most of these phrases come from `describe_unsaved_refs`.


async def read_status(
    git: GitRunner, tree_git: GitRunner, workspace: Workspace, created: float
) -> TreeStatus:
    """Read a session's git status. A failure of git is raised, and not put in `TreeStatus.error`."""
    changes = await read_changes(tree_git, workspace.path)
    unpushed = 0
    if changes.head and changes.head != workspace.base_commit:
        # Commits that the base has are not the session's, pushed or not.
        # A sandboxed agent can commit on its copy of the base, and has the user's as a remote branch.
        base = None if workspace.needs_confined_git else workspace.base_branch
        known = workspace.base_commit, base and f"refs/heads/{base}"
        counting = "--count", "--ignore-missing", changes.head, "--not", "--remotes", *filter(None, known)
        unpushed = int(await tree_git.run(workspace.path, "rev-list", *counting, "--"))
    unsaved = await describe_unsaved_refs(git, tree_git, workspace, created, changes.head)
    if workspace.sandbox_git and is_mid_operation(workspace.sandbox_git):
        unsaved.append("an unfinished merge or rebase")  # The user's own git does not show this.
    return TreeStatus(
        changes.branch, bool(changes.paths), unpushed, commit=changes.head, unsaved=tuple(unsaved)
    )


async def describe_unsaved_refs(
    git: GitRunner, tree_git: GitRunner, workspace: Workspace, created: float, head: str | None
) -> list[str]:
    """Return phrases, such as "2 stashes", for the git work that would be lost with a session's folder.

    That is a private clone's stashes, tags and other branches, and the commits in submodules that neither a
    remote nor the commit `head` refers to.
    """
    phrases = []
    if workspace.has_private_refs:
        phrases += describe_refs(await PrivateRefs(git, tree_git, workspace, created).find())
    if workspace.is_managed and head:
        phrases += await describe_submodule_commits(tree_git, workspace.path, head)
    return phrases
