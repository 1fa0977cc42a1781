"""Finds a repository and its branches, and chooses the commit that a new session starts from."""

import os
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.git.remotes import (
    COMMON_DEFAULT_BRANCHES,
    LOCAL_BRANCHES,
    Remotes,
    read_refs,
    tracking_ref,
)
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.paths import tilde


class BaseBranch(NamedTuple):
    """The branch that a session starts from and merges into, and the commit that it is at."""

    branch: str
    commit: str
    warning: str = ""


class BranchTips(NamedTuple):
    name: str
    remote: str | None
    local_tip: str | None
    remote_tip: str | None


async def discover(git: GitRunner, folder: str) -> Repository:
    """Return the repository that holds `folder`. The answer is the same from any of its worktrees."""
    if not os.path.isdir(folder):
        raise GraithError("not_found", f"{tilde(folder)} is not a folder")
    try:
        git_dir = await git.run(
            folder, "rev-parse", "--path-format=absolute", "--git-common-dir", search=True
        )
    except GitError as error:
        if "not a git repository" not in error.cause:
            raise
        raise GraithError(
            "not_a_repo", f"{tilde(folder)} is not in a git repository", "name one with -C, or use --no-repo"
        ) from None
    git_dir = os.path.realpath(git_dir)
    if os.path.basename(git_dir) == ".git":
        return Repository(os.path.dirname(git_dir), git_dir)
    # A submodule's git folder knows where its checkout is. A bare repository has none.
    has_checkout = await git.query(git_dir, "config", "core.worktree")
    top = await git.run(git_dir, "rev-parse", "--show-toplevel") if has_checkout else git_dir
    return Repository(top, git_dir)


async def checkout_of(git: GitRunner, folder: str) -> tuple[str, str | None]:
    """Return the top folder of the checkout that holds `folder`, and the branch that it is on."""
    top = await git.run(folder, "rev-parse", "--show-toplevel", search=True)
    branch = await git.query(top, "symbolic-ref", "--quiet", "--short", "HEAD")
    return os.path.realpath(top), branch and branch.encode(errors="replace").decode()


async def subfolder_of(git: GitRunner, folder: str) -> str:
    """Return the path of `folder` below the top of its checkout.

    It is empty at the top or in a git folder.
    """
    return (await git.run(folder, "rev-parse", "--show-prefix", search=True)).removesuffix("/")


async def remote_of(git: GitRunner, repo: Repository, branch: str | None) -> str | None:
    """Return the remote that `branch` is fetched from, or the default remote if no branch is given."""
    remotes = await Remotes.read(git, repo)
    return (await remotes.locate(branch))[0] if branch else await remotes.default()


async def push_remote_of(git: GitRunner, repo: Repository, branch: str) -> str | None:
    """Return the remote that a branch is pushed to, which `pushRemote` and `pushDefault` can change."""
    return await (await Remotes.read(git, repo)).for_push(branch)


async def find_branch(git: GitRunner, repo: Repository, name: str) -> BranchTips:
    """Return a branch's commits, locally and on its remote. `name` may be REMOTE/BRANCH."""
    remote, name = await (await Remotes.read(git, repo)).locate(name)
    if name == "HEAD":
        return BranchTips(name, remote, None, None)
    remote_ref = tracking_ref(remote, name) if remote else ""
    tips = await read_refs(git, repo, *filter(None, [LOCAL_BRANCHES + name, remote_ref]))
    return BranchTips(name, remote, tips.get(LOCAL_BRANCHES + name), tips.get(remote_ref))


async def branch_tips(git: GitRunner, repo: Repository, name: str) -> tuple[str | None, str | None]:
    """Return the local and the remote commit of a branch. Both are None if `name` is REMOTE/BRANCH."""
    branch = await find_branch(git, repo, name)
    return (branch.local_tip, branch.remote_tip) if branch.name == name else (None, None)


async def default_branch(git: GitRunner, repo: Repository) -> str:
    """Return the name of the branch that sessions start from when no base is given.

    That is the default remote's default branch, if git has recorded it. Otherwise it is the first of these
    that exists, locally or on that remote: the main checkout's branch if it is `main`, `master` or `trunk`;
    those three, in that order; the main checkout's branch, whatever its name. If none exists, it is `HEAD`.
    """
    remotes = await Remotes.read(git, repo)
    if (remote := await remotes.default()) and (remote_default := await remotes.default_branch(remote)):
        return remote_default
    prefixes = [LOCAL_BRANCHES, tracking_ref(remote, "")] if remote else [LOCAL_BRANCHES]
    head = await git.query(repo.path, "symbolic-ref", "--quiet", "HEAD") or ""
    current = head.removeprefix(LOCAL_BRANCHES)
    names = (
        [current, *COMMON_DEFAULT_BRANCHES]
        if current in COMMON_DEFAULT_BRANCHES
        else [*COMMON_DEFAULT_BRANCHES, current]
    )
    refs = await read_refs(git, repo, *(prefix + name for prefix in prefixes for name in names if name))
    return next((name for name in names if any(prefix + name in refs for prefix in prefixes)), "HEAD")


async def choose_base(git: GitRunner, repo: Repository, name: str, folder: str) -> BaseBranch:
    """Resolve `name` to the commit that a new session starts from.

    For a branch, that is the local or the remote tip, whichever contains the other, and the local one if they
    have diverged. A name such as `HEAD` is resolved in `folder`.
    """
    branch = await find_branch(git, repo, name)
    local, remote_tip = (branch.local_tip, branch.remote_tip) if branch.name == name else (None, None)
    if local and remote_tip and local != remote_tip:
        common = await git.query(repo.path, "merge-base", local, remote_tip)
        if common == local:
            return BaseBranch(name, remote_tip)
        diverged = f"{name} and {branch.remote}/{name} have diverged; starting from your local {name}"
        return BaseBranch(name, local, "" if common == remote_tip else diverged)
    if commit := local or remote_tip or await git.commit_of(folder, name, search=True):
        return BaseBranch(name, commit)
    if not await git.run(repo.path, "for-each-ref", "--count=1", LOCAL_BRANCHES, "refs/remotes/"):
        raise GraithError(
            "no_commits", f"no commits in {tilde(repo.path)} yet", "make one, or use --in-place"
        )
    cause = f"{tilde(repo.path)} has no branch, commit or session {name!r}"
    raise GraithError("not_found", cause, "check --base")


async def tip_of_branch(git: GitRunner, repo: Repository, branch: BranchTips) -> tuple[str, str]:
    """Return the commit at which a session continues an existing branch, and a warning or "".

    That is the local tip if there is one, with a warning if it lacks commits of the remote's.
    """
    name, remote, local, remote_tip = branch
    if not (start := local or remote_tip):
        raise GraithError("not_found", f"neither {tilde(repo.path)} nor a remote of it has a branch {name!r}")
    behind = local and remote_tip and not await is_ancestor(git, repo, remote_tip, local)
    return start, f"{remote}/{name} has commits that your {name} lacks" if behind else ""


async def current_base(git: GitRunner, repo: Repository, name: str | None) -> BaseBranch | None:
    """Return a session's base branch as it is now, or None if the base was a tag or a commit, or is gone."""
    if not name:
        return None
    name, _, local, remote_tip = await find_branch(git, repo, name)
    if local and remote_tip and local != remote_tip and await is_ancestor(git, repo, local, remote_tip):
        return BaseBranch(name, remote_tip)
    return BaseBranch(name, commit) if (commit := local or remote_tip) else None


async def is_ancestor(git: GitRunner, repo: Repository, older: str, newer: str) -> bool:
    return await git.query(repo.path, "merge-base", "--is-ancestor", older, newer) is not None


def is_being_rebased(repo: Repository, ref: str) -> bool:
    """Whether any worktree is rebasing the branch. Git does not list such a branch as checked out."""
    patterns = "rebase-*/head-name", "worktrees/*/rebase-*/head-name"
    files = (file for pattern in patterns for file in Path(repo.git_dir).glob(pattern))
    return any(os.fsdecode(file.read_bytes()).strip() == ref for file in files)


async def checkout_holding(git: GitRunner, repo: Repository, ref: str) -> str:
    """Return the folder in which a branch is checked out, or "" if there is none."""
    return await git.run(repo.path, "for-each-ref", "--format=%(worktreepath)", ref)
