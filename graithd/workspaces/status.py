"""What a workspace holds that is nowhere else. Reading it never locks or rewrites the index."""

from typing import NamedTuple

from graithd.workspaces.changes import read_changes
from graithd.workspaces.git import GitRunner
from graithd.workspaces.private_refs import PrivateRefs, describe, describe_submodule_commits
from graithd.workspaces.workspace import Workspace


class TreeStatus(NamedTuple):
    branch: str | None = None
    dirty: bool | None = None  # None until git has answered.
    unpushed: int = 0
    error: str | None = None
    commit: str | None = None
    diverged: bool = False
    unsaved: tuple[str, ...] = ()  # See `describe_side_work`.


async def read_status(
    git: GitRunner, tree_git: GitRunner, workspace: Workspace, created: float
) -> TreeStatus:
    """`git` is for the person's repository, and `tree_git` for the workspace. A failure is raised."""
    changes = await read_changes(tree_git, workspace.path)
    unpushed = 0
    if changes.head and changes.head != workspace.base_commit:
        # Commits that the base has are not the session's, pushed or not.
        known = workspace.base_commit, workspace.base_branch and f"refs/heads/{workspace.base_branch}"
        counting = "--count", "--ignore-missing", changes.head, "--not", "--remotes", *filter(None, known)
        unpushed = int(await tree_git.run(workspace.path, "rev-list", *counting, "--"))
    unsaved = await describe_side_work(git, tree_git, workspace, created, changes.head)
    return TreeStatus(
        changes.branch, bool(changes.paths), unpushed, commit=changes.head, unsaved=tuple(unsaved)
    )


async def describe_side_work(
    git: GitRunner, tree_git: GitRunner, workspace: Workspace, created: float, head: str | None
) -> list[str]:
    """Name the commits that `head` does not reach, and that would go with the session's folder."""
    phrases = []
    if workspace.has_private_refs:
        phrases += describe(await PrivateRefs(git, tree_git, workspace, created).find())
    if workspace.ours and head:
        phrases += await describe_submodule_commits(tree_git, workspace.path, head)
    return phrases
