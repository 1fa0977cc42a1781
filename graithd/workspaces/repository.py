"""Finds a repository, and the commit that a new session starts from."""

import os
from collections.abc import Callable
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
    return Repository(await git.ask(git_dir, "rev-parse", "--show-toplevel") or git_dir, git_dir)


async def checkout_of(git: GitRunner, folder: str) -> tuple[str, str | None]:
    """The top of the checkout that holds `folder`, and its branch."""
    top = await git.run(folder, "rev-parse", "--show-toplevel", search=True)
    branch = await git.ask(top, "symbolic-ref", "--short", "HEAD")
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
