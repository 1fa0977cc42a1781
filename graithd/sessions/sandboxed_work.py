"""Keeps an unconfined `setup` from running what a sandboxed agent wrote and the person has not merged."""

from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.workspaces.git import repository
from graithd.workspaces.git.remotes import LOCAL_BRANCHES
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.repo_config import read_trusted_config
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError


async def check_start_commit(fleet: Fleet, git: GitRunner, repo: Repository, start: str) -> None:
    """Refuse to start an unsandboxed session at a commit that holds a sandboxed session's unmerged work.

    This applies only if the repository has a `setup`, which would run that work. Commits are compared, and
    not names, since a tag, a hash or another branch can lead to the same work.
    """
    records = [each for each in fleet.registry.records.values() if each.workspace.repo == repo]
    authors = [each for each in records if each.sandbox and each.workspace.has_own_worktree]
    if not (authors and _has_setup(fleet, repo)):
        return

    async def commits(*revisions: str) -> set[str]:
        return set((await git.run(repo.path, "rev-list", "--ignore-missing", *revisions, "--")).split())

    accepted = _copies_of(await repository.default_branch(git, repo))
    # What an unsandboxed session has on its branch runs unconfined already.
    accepted += [f"{LOCAL_BRANCHES}{each.workspace.branch}" for each in records if not each.sandbox]
    if not (unmerged := await commits(start, "--not", *accepted)):
        return
    for author in authors:
        workspace = author.workspace
        own = f"{LOCAL_BRANCHES}{workspace.branch}", f"--glob=refs/graith/{author.id}/heads"
        others = [workspace.base_commit, *(author.merged or ()), *_copies_of(workspace.base_branch)]
        if unmerged & await commits(*own, "--not", *accepted, *filter(None, others)):
            raise _refusal(author)


def check_fork(fleet: Fleet, source: Record) -> None:
    """Refuse an unsandboxed fork of a sandboxed session, if the repository has a `setup`.

    That would run among the sandboxed agent's files, since a fork gets even the uncommitted ones.
    """
    if source.sandbox and (repo := source.workspace.repo) and _has_setup(fleet, repo):
        raise _refusal(source)


def _copies_of(branch: str | None) -> list[str]:
    """Return the arguments of `git rev-list` that name a local branch and its copies on every remote."""
    return [f"{LOCAL_BRANCHES}{branch}", f"--glob=refs/remotes/*/{branch}"] if branch else []


def _has_setup(fleet: Fleet, repo: Repository) -> bool:
    try:
        return bool(read_trusted_config(fleet.paths, repo).setup)
    except (GraithError, OSError):
        return False  # An untrusted or unreadable setup is not run.


def _refusal(author: Record) -> GraithError:
    cause = f"setup would run the unmerged work of {author.name}, a sandboxed session, with no sandbox"
    hint = f"use a sandboxed agent, or read `gr diff {author.name}` and pass --trust-work outside any session"
    return GraithError("forbidden", cause, hint)
