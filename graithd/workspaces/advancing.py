"""Moves a branch forward, with its checkout if it has one, and never over uncommitted changes."""

import os

from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.repository import checkout_holding, is_being_rebased
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.paths import tilde


async def advance(git: GitRunner, repo: Repository, branch: str, old: str | None, new: str) -> None:
    ref = f"refs/heads/{branch}"
    if is_being_rebased(repo, ref):
        raise GraithError("in_use", f"{branch} is being rebased", "finish that first")
    checkout = await checkout_holding(git, repo, ref)
    if not os.path.isdir(checkout) or await git.run(checkout, "rev-parse", "--is-inside-work-tree") != "true":
        await git.run(repo.path, "update-ref", "-m", "gr merge", ref, new, old or "")
        return
    hint = "commit or stash what is in the way there"
    if names := await _in_the_way(git, checkout, new):
        raise GraithError("checkout_busy", f"{tilde(checkout)} has uncommitted changes to {names}", hint)
    options = (
        "--quiet",
        "--ff-only",
        "--no-autostash",
        "--no-overwrite-ignore",
        "--no-squash",
        "--no-verify-signatures",
    )
    try:
        await git.run(checkout, "merge", *options, new)
    except GitError as error:
        cause = f"{tilde(checkout)} cannot take it ({error.cause})"
        raise GraithError("checkout_busy", cause, hint) from None


async def _in_the_way(git: GitRunner, checkout: str, new: str) -> str:
    """Git would name none of them, and would bring back a file that the user has removed."""
    incoming = await git.pipe(checkout, "diff-tree", "-r", "--name-only", "-z", "HEAD", new)
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all"
    status = await git.pipe(checkout, "status", *options)
    both = {entry[3:] for entry in status.split(b"\0") if entry} & set(incoming.split(b"\0"))
    return b", ".join(sorted(both)[:20]).decode(errors="replace")
