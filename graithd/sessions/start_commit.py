"""Chooses the commit at which a new worktree starts: its base, an existing branch or a pull request."""

import asyncio
import os
import re
from dataclasses import dataclass, field

from graithd.sessions.commits import SessionWork
from graithd.sessions.sandboxed_work import check_start_commit
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.structs import replace
from graithd.workspaces.git import repository
from graithd.workspaces.git.remotes import LOCAL_BRANCHES, Remotes
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Repository, Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Create
from protocol.paths import tilde

_COMMIT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")


async def choose_start(
    fleet: Fleet,
    git: GitRunner,
    workspace: Workspace,
    request: Create,
    notify: Notify,
    caller: str | None = None,
) -> tuple[Workspace, str]:
    """Return a new session's `workspace` with its base filled in, and the commit to check out.

    This may fetch from remotes. With `--branch`, the workspace also gets that branch. `caller` is the
    session that asks, if any.
    """
    repo = workspace.repo
    assert repo
    remotes = await Remotes.read(git, repo)
    fetcher = _RemoteFetcher(fleet, git, repo, remotes, notify)
    name = request.base and (await _branch_of_session(fleet, git, repo, request.base, notify) or request.base)
    if name and caller:
        await _take_callers_commit(fleet.sessions[caller], repo, name)
    if fleet.settings.config.fetch_on_create:
        if not name:
            await fetcher.fetch(await remotes.default())
        await fetcher.fetch_branch(name or await repository.default_branch(git, repo))
        if request.branch:
            await fetcher.fetch_branch(request.branch)
    name = name or await repository.default_branch(git, repo)
    base = await repository.choose_base(git, repo, name, request.repo or repo.path)
    start, warning = base.commit, base.warning
    if number := request.pull_request:
        first, _ = await remotes.locate(name)
        start, remote = await remotes.fetch_pull_request(first, number, fetcher.report)
        if len(remotes.names) > 1:
            notify(Notice(f"Starting from pull request {number} of {remote}", "info"))
    elif request.branch is not None:
        branch = await repository.find_branch(git, repo, request.branch)
        start, warning = await repository.tip_of_branch(git, repo, branch)
        await _check_branch_is_free(fleet, git, repo, branch.name)
        workspace = replace(workspace, branch=branch.name, borrowed=True)
    if not (workspace.needs_confined_git or request.trusts_work):
        await check_start_commit(fleet, git, repo, start)
    if warning:
        notify(Notice(warning))
    shared = start if start == base.commit else await git.query(repo.path, "merge-base", base.commit, start)
    return replace(workspace, base_branch=base.branch, base_commit=shared or start), start


async def _take_callers_commit(caller: LiveSession, repo: Repository, name: str) -> None:
    """Copy the commit whose full id is `name` from the caller's private git folder to the repository."""
    workspace = caller.record.workspace
    if not (workspace.private_git_dir and workspace.repo == repo and _COMMIT_ID.fullmatch(name)):
        return
    if await caller.tree_git().commit_of(workspace.path, name):
        async with SessionWork.of(caller).in_store() as work:
            await work.checkout.save_commits(name, work.repo_with_store, work.required_store)


async def _branch_of_session(
    fleet: Fleet, git: GitRunner, repo: Repository, name: str, notify: Notify
) -> str | None:
    """Return the branch of the session that `--base` names, or None if it names no session.

    A branch or tag of that name wins, and also gives None. A private clone's branch is first copied into the
    repository.
    """
    record = next((each for each in fleet.registry.undeleted() if name in (each.name, each.id)), None)
    if not record or name == "HEAD" or await repository.current_base(git, repo, name):
        return None
    if await git.commit_of(repo.path, f"refs/tags/{name}"):
        return None
    workspace = record.workspace
    if workspace.repo != repo:
        raise GraithError("invalid", f"{record.name} does not work on {tilde(repo.path)}", "check --base")
    session = fleet.find(record.id)
    if record.status == "creating" and record.began_setup:
        await session.git_status.sync_branch()
    await session.git_status.check()  # The check brings a clone's branch into the repository.
    status = session.git_status.latest
    branch = session.checkout().branch_in_repository(status.branch)
    if not branch or not await git.commit_of(repo.path, LOCAL_BRANCHES + branch):
        raise GraithError(
            "invalid", f"{record.name} has no branch to start from", "`gr fork` copies its work"
        )
    if status.dirty is not False:
        notify(Notice(f"any uncommitted work of {record.name} is left out; `gr fork` would copy it"))
    return branch


async def _check_branch_is_free(fleet: Fleet, git: GitRunner, repo: Repository, branch: str) -> None:
    for other in fleet.registry.undeleted():
        if other.workspace.is_managed and (other.workspace.repo, other.workspace.branch) == (repo, branch):
            raise GraithError("in_use", f"{other.name} is working on {branch}", "`gr fork` copies its work")
    checkout = await repository.checkout_holding(git, repo, LOCAL_BRANCHES + branch)
    if checkout and os.path.exists(os.path.join(checkout, ".git")):
        cause = f"{branch} is checked out in {tilde(checkout)}"
        raise GraithError("in_use", cause, "switch to another there, or use --base")


async def fetch_base(
    fleet: Fleet, git: GitRunner, repo: Repository, base: str | None, notify: Notify
) -> None:
    """Fetch the remote that a base branch comes from. A failure is a warning."""
    fetcher = _RemoteFetcher(fleet, git, repo, await Remotes.read(git, repo), notify)
    await fetcher.fetch_branch(base or "HEAD")


@dataclass
class _RemoteFetcher:
    """Fetches remotes for one operation, each of them at most once."""

    fleet: Fleet
    git: GitRunner
    repo: Repository
    remotes: Remotes
    notify: Notify
    fetched: set[str] = field(default_factory=set)

    def report(self, text: str) -> None:
        self.notify(Notice(text, "progress"))

    async def fetch(self, remote: str | None) -> None:
        """Fetch a remote, or join a fetch of it that is running already.

        Operations that overlap thus share one wait for a remote that is down.
        """
        if not remote or remote in self.fetched:
            return None
        self.fetched.add(remote)
        fetches = self.fleet.repos[self.repo.git_dir].fetches
        while (running := fetches.get(remote)) and not running.done():
            await asyncio.wait([running])
            if not running.cancelled():  # A fetch is cancelled with the operation that began it.
                return self._warn(running.result())
        running = fetches[remote] = asyncio.create_task(self.remotes.fetch(remote, self.report))
        return self._warn(await running)

    async def fetch_branch(self, name: str) -> None:
        """Fetch the remote of a branch. A name that is still unknown is looked for on the other remotes."""
        first, _ = await self.remotes.locate(name)
        for remote in sorted(self.remotes.names, key=lambda each: each != first):
            await self.fetch(remote)
            branch = await repository.find_branch(self.git, self.repo, name)
            is_known = bool(
                branch.local_tip or branch.remote_tip or await self.git.commit_of(self.repo.path, name)
            )
            if (branch.remote_tip or not is_known) and not self.remotes.fetches(remote, branch.name):
                self._warn(await self.remotes.fetch_branch(remote, branch.name, self.report))
            if is_known:
                return

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self.notify(Notice(warning))
