"""Where a new worktree starts: at its base, on an existing branch, or at a pull request."""

import asyncio
import os

from msgspec.structs import replace

from graithd.sessions.fleet import Fleet, Notify
from graithd.workspaces import repository
from graithd.workspaces.git import GitRunner
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Create
from protocol.paths import tilde


async def choose_start(
    fleet: Fleet, git: GitRunner, workspace: Workspace, request: Create, notify: Notify
) -> tuple[Workspace, str]:
    """The workspace with its base, and the commit to check out."""
    repo = workspace.repo
    assert repo
    if fleet.settings.config.fetch_on_create:
        await fetch_origin(fleet, git, workspace, notify)
    base = await repository.choose_base(git, repo, request.base, request.repo or repo.path)
    start, warning = base.commit, base.warning
    if request.pull_request:
        async with fleet.repo_lock(workspace):
            start = await repository.fetch_pull_request(
                git, repo, request.pull_request, lambda text: notify(Notice(text, "progress"))
            )
    elif request.branch is not None:
        branch = request.branch
        if not any(await repository.branch_tips(git, repo, branch)):
            branch = branch.removeprefix("origin/")
        start, warning = await repository.tip_of_branch(git, repo, branch)
        for other in fleet.registry.live():
            if other.workspace.ours and (other.workspace.repo, other.workspace.branch) == (repo, branch):
                raise GraithError(
                    "in_use", f"{other.name} is working on {branch}", "`gr fork` copies its work"
                )
        checkout = await repository.checkout_holding(git, repo, f"refs/heads/{branch}")
        if checkout and os.path.exists(os.path.join(checkout, ".git")):
            cause = f"{branch} is checked out in {tilde(checkout)}"
            raise GraithError("in_use", cause, "switch to another there, or use --base")
        workspace = replace(workspace, branch=branch, borrowed=True)
    if warning:
        notify(Notice(warning))
    shared = start if start == base.commit else await git.ask(repo.path, "merge-base", base.commit, start)
    return replace(workspace, base_branch=base.branch, base_commit=shared or start), start


async def fetch_origin(fleet: Fleet, git: GitRunner, workspace: Workspace, notify: Notify) -> None:
    """Calls that overlap share one fetch, and so one wait for an origin that is down."""
    repo = workspace.repo
    assert repo

    async def fetch() -> str:
        async with fleet.repo_lock(workspace):  # A fetch trips over a worktree that is half made.
            return await repository.fetch(git, repo, lambda text: notify(Notice(text, "progress")))

    if not (fetching := fleet.fetches.get(repo.git_dir)) or fetching.done():
        fetching = fleet.fetches[repo.git_dir] = asyncio.create_task(fetch())
    if warning := await fetching:
        notify(Notice(warning))
