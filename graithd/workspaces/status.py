"""What a workspace holds that is nowhere else. Reading it never locks or rewrites the index."""

from typing import NamedTuple

from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.workspace import Workspace


class TreeStatus(NamedTuple):
    branch: str | None = None
    dirty: bool = False
    unpushed: int = 0
    error: str | None = None
    commit: str | None = None
    diverged: bool = False


async def read_status(git: GitRunner, workspace: Workspace) -> TreeStatus:
    options = ["--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=normal"]
    if not workspace.repo:
        return TreeStatus()
    try:
        report = await git.run(workspace.path, "status", *options)
    except GitError as error:
        return TreeStatus(error=error.cause)
    lines = report.encode(errors="replace").decode().split("\n")
    headers = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# "))
    branch, commit = headers["branch.head"], headers["branch.oid"]
    unpushed = None
    if commit not in (workspace.base_commit, "(initial)"):
        # Commits that the base has are not the session's, pushed or not.
        known = [
            workspace.base_commit,
            f"refs/heads/{workspace.base_branch}" if workspace.base_branch else None,
        ]
        counting = ["--count", "--ignore-missing", commit, "--not", "--remotes", *filter(None, known), "--"]
        unpushed = await git.ask(workspace.path, "rev-list", *counting)
    return TreeStatus(
        None if branch == "(detached)" else branch,
        len(lines) > len(headers),
        int(unpushed or 0),
        commit=commit,
    )
