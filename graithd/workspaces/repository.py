"""Finds a repository, and the commit that a new session starts from."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.git import GitError, GitRunner, Step
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.paths import tilde

FETCH_SILENCE_LIMIT = 10.0
_LOCAL, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


class Base(NamedTuple):
    branch: str
    commit: str
    warning: str = ""


async def discover(git: GitRunner, folder: str) -> Repository:
    """The same answer from any folder of any of a repository's worktrees."""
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
    has_checkout = await git.ask(git_dir, "config", "core.worktree")
    top = await git.run(git_dir, "rev-parse", "--show-toplevel") if has_checkout else git_dir
    return Repository(top, git_dir)


async def checkout_of(git: GitRunner, folder: str) -> tuple[str, str | None]:
    """The top of the checkout that holds `folder`, and its branch."""
    top = await git.run(folder, "rev-parse", "--show-toplevel", search=True)
    branch = await git.ask(top, "symbolic-ref", "--quiet", "--short", "HEAD")
    return os.path.realpath(top), branch and branch.encode(errors="replace").decode()


async def fetch(git: GitRunner, repo: Repository, report: Callable[[str], None]) -> str:
    """Fetch origin, if there is one. Returns a warning, or nothing."""
    if await git.ask(repo.path, "config", "remote.origin.url") is None:
        return ""
    step = Step("Fetching origin", report, FETCH_SILENCE_LIMIT)
    try:
        await git.run(repo.path, "fetch", "--progress", "--no-auto-gc", "origin", step=step)
    except GitError as error:
        return f"could not fetch origin ({error.cause}); starting from what is here"
    return ""


async def choose_base(git: GitRunner, repo: Repository, wanted: str | None, folder: str) -> Base:
    """The local branch or origin's, whichever contains the other. `HEAD` and the like are `folder`'s."""
    listing = await git.run(
        repo.path,
        "for-each-ref",
        "--format=%(refname)%00%(objectname)%00%(symref)%00%(HEAD)",
        _LOCAL,
        _ORIGIN,
    )
    refs = [line.split("\0") for line in listing.split("\n") if line]
    commits = {name: commit for name, commit, _, _ in refs}
    branch = wanted or _default_branch(refs)
    local, remote = commits.get(f"{_LOCAL}{branch}"), commits.get(f"{_ORIGIN}{branch}")
    if local and remote and local != remote and branch != "HEAD":
        common = await git.ask(repo.path, "merge-base", local, remote)
        if common == local:
            return Base(branch, remote)
        diverged = f"{branch} and origin/{branch} have diverged; starting from your local {branch}"
        return Base(branch, local, "" if common == remote else diverged)
    if commit := local or await git.commit_of(folder, branch, search=True) or remote:
        return Base(branch, commit)
    if not refs:
        raise GraithError(
            "no_commits", f"no commits in {tilde(repo.path)} yet", "make one, or use --in-place"
        )
    raise GraithError("not_found", f"{tilde(repo.path)} has no branch or commit {branch!r}", "check --base")


def _default_branch(refs: list[list[str]]) -> str:
    names = {name for name, *_ in refs}
    origins = [target.removeprefix(_ORIGIN) for name, _, target, _ in refs if name == f"{_ORIGIN}HEAD"]
    current = [name.removeprefix(_LOCAL) for name, _, _, head in refs if head == "*"]
    usual = [name for name in ("main", "master", "trunk") if names & {_LOCAL + name, _ORIGIN + name}]
    return [*origins, *(name for name in current if name in usual), *usual, *current, "HEAD"][0]


async def tip_of_branch(git: GitRunner, repo: Repository, name: str) -> tuple[str, str]:
    """The commit to go on from, and a warning or nothing."""
    local, remote = await branch_tips(git, repo, name)
    if not (start := local or remote):
        raise GraithError("not_found", f"{tilde(repo.path)} has no branch {name!r}, nor has its origin")
    behind = local and remote and not await is_ancestor(git, repo, remote, local)
    return start, f"origin/{name} has commits that your {name} lacks" if behind else ""


async def fetch_pull_request(
    git: GitRunner, repo: Repository, number: int, report: Callable[[str], None]
) -> str:
    ref, step = f"refs/graith/pull/{number}", Step("Fetching the pull request", report, FETCH_SILENCE_LIMIT)
    causes = []
    for kind in "pull", "merge-requests":  # As GitHub and Gitea name them, and as GitLab does.
        try:
            await git.run(
                repo.path, "fetch", "--progress", "origin", f"+refs/{kind}/{number}/head:{ref}", step=step
            )
            return await git.run(repo.path, "rev-parse", ref)
        except GitError as error:
            causes.append(error.cause)
    raise GraithError("not_found", f"could not fetch pull request {number} from origin ({causes[0]})")


async def branch_tips(git: GitRunner, repo: Repository, name: str) -> tuple[str | None, str | None]:
    """The local one's, and origin's."""
    refs = _LOCAL + name, _ORIGIN + name
    listing = await git.run(repo.path, "for-each-ref", "--format=%(refname) %(objectname)", *refs)
    tips = {ref: commit for ref, _, commit in (line.partition(" ") for line in listing.split("\n"))}
    return (None, None) if name == "HEAD" else (tips.get(refs[0]), tips.get(refs[1]))


async def current_base(git: GitRunner, repo: Repository, name: str | None) -> Base | None:
    """A session's base branch as it is now. None if that was a tag or a commit, or is gone."""
    for branch in dict.fromkeys([name, name.removeprefix("origin/")] if name else []):
        local, remote = await branch_tips(git, repo, branch)
        if local and remote and local != remote and await is_ancestor(git, repo, local, remote):
            return Base(branch, remote)
        if commit := local or remote:
            return Base(branch, commit)
    return None


async def is_ancestor(git: GitRunner, repo: Repository, older: str, newer: str) -> bool:
    return await git.ask(repo.path, "merge-base", "--is-ancestor", older, newer) is not None


def is_being_rebased(repo: Repository, ref: str) -> bool:
    """Git lists no worktree for such a branch."""
    patterns = "rebase-*/head-name", "worktrees/*/rebase-*/head-name"
    files = (file for pattern in patterns for file in Path(repo.git_dir).glob(pattern))
    return any(os.fsdecode(file.read_bytes()).strip() == ref for file in files)


async def checkout_holding(git: GitRunner, repo: Repository, ref: str) -> str:
    """Where a branch is checked out, or nothing."""
    return await git.run(repo.path, "for-each-ref", "--format=%(worktreepath)", ref)
