"""Chooses the `Checkout` class for a session's folder."""

import asyncio

from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.kinds.checkout import Checkout, TreeGit
from graithd.workspaces.kinds.linked_worktree import LinkedWorktree
from graithd.workspaces.kinds.private_clone import PrivateClone
from graithd.workspaces.kinds.sandboxed_worktree import SandboxedWorktree
from graithd.workspaces.kinds.scratch_folder import ScratchFolder
from graithd.workspaces.workspace import Workspace


def open_checkout(
    workspace: Workspace, git: GitRunner, tree_git: TreeGit, repo_lock: asyncio.Lock
) -> Checkout:
    """Return the right kind of `Checkout` for a session's folder. This runs no command and reads no file."""
    kind = Checkout
    if workspace.sandbox_git:
        kind = SandboxedWorktree
    elif workspace.clone:
        kind = PrivateClone
    elif workspace.kind == "worktree":
        kind = LinkedWorktree
    elif workspace.kind == "scratch":
        kind = ScratchFolder
    return kind(workspace, git, tree_git, repo_lock)
