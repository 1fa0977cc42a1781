"""Moves a branch forward, with its checkout if it has one, and never over uncommitted changes."""

import os

from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.repository import is_being_rebased
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.paths import tilde


async def advance(git: GitRunner, repo: Repository, branch: str, old: str | None, new: str) -> None:
    ref = f"refs/heads/{branch}"
    if is_being_rebased(repo, ref):
        raise GraithError("in_use", f"{branch} is being rebased", "finish that first")
    checkout = await git.run(repo.path, "for-each-ref", "--format=%(worktreepath)", ref)
    if not os.path.isdir(checkout) or await git.ask(checkout, "rev-parse", "--is-inside-work-tree") != "true":
        await git.run(repo.path, "update-ref", "-m", "gr merge", ref, new, old or "")
        return
    # No hooks: they may be among the files that an agent has just changed. A stash would disturb too.
    options = (
        "--quiet",
        "--ff-only",
        "--no-autostash",
        "--no-overwrite-ignore",
        "--no-squash",
        "--no-verify-signatures",
    )
    try:
        await git.run(checkout, "-c", "core.hooksPath=/dev/null", "merge", *options, new)
    except GitError as error:
        cause = f"{tilde(checkout)} cannot take it ({error.cause})"
        raise GraithError("checkout_busy", cause, "commit or stash what is in the way there") from None
