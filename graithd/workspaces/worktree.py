"""Makes a session's worktree and branch, and takes back one that was never used."""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.git import GitError, GitRunner, Step
from graithd.workspaces.workspace import Repository, Workspace, remove_tree


def repo_folder(root: Path, repo: Repository) -> Path:
    return root / repo.name / hashlib.sha256(os.fsencode(repo.path)).hexdigest()[:12]


def branch_name(prefix: str, session_name: str, session_id: str) -> str:
    """Whatever git would refuse in a ref, or a shell would trip over, becomes a dash."""
    parts = [*map(_slug, prefix.split("/")), _slug(f"{session_name[:48]}-{session_id}")]
    return "/".join(part for part in parts if part)


def _slug(text: str) -> str:
    return re.sub(r"(?:[^\w.]|\.(?=\.|lock$))+", "-", text).strip("-.")


def tree_of(admin_dir: Path) -> Path | None:
    """Where git believes that a worktree is."""
    try:
        return (admin_dir / os.fsdecode((admin_dir / "gitdir").read_bytes().strip())).resolve().parent
    except OSError:
        return None


async def add(
    git: GitRunner, workspace: Workspace, report: Callable[[str], None], start: str | None = None
) -> None:
    start = start or workspace.base_commit
    assert workspace.repo and workspace.branch and start
    # With the base as its upstream, `push.default=upstream` would push the agent's work onto it.
    options = ["--quiet", "--no-track", "-b", workspace.branch, workspace.path, start]
    if workspace.borrowed:  # If only origin has it, git makes a local one that tracks that.
        options = ["--quiet", workspace.path, workspace.branch]
    try:
        await git.with_hooks().run(
            workspace.repo.path, "worktree", "add", *options, step=Step("Checking out", report)
        )
    except GitError as error:
        if "cannot lock ref" in error.cause:
            error.hint = "if a branch is in the way, change branch_prefix"
        raise


async def discard(git: GitRunner, workspace: Workspace) -> None:
    """Undo a create, however far it got."""
    if workspace.ours:
        await asyncio.to_thread(remove_tree, workspace.path)
        await unregister(git, workspace)


async def unregister(git: GitRunner, workspace: Workspace) -> None:
    """Take a worktree whose folder is gone, and its branch, out of the repository."""
    if workspace.repo and workspace.branch and workspace.repo.exists:
        if (tree := tree_of(workspace.admin_dir)) and tree.is_dir():
            return  # The user has moved it, and so made it theirs.
        # Not `git worktree prune`, which would also drop the user's worktrees on an unmounted disk.
        await asyncio.to_thread(remove_tree, workspace.admin_dir)
        # Git refuses if the user has the branch checked out somewhere, and then it stays.
        if not workspace.borrowed:
            await git.ask(workspace.repo.path, "branch", "-D", workspace.branch)
