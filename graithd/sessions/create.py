"""Creates a session, for `gr new`. Every check that can refuse the request runs before anything is made."""

import os
import secrets
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from graithd.agents.catalog import adapter_for
from graithd.agents.launch import default_agent
from graithd.keeper.processes import end_processes
from graithd.sessions import launch, setup
from graithd.sessions.command_line import seed_sandbox_home
from graithd.sessions.rename import check_name
from graithd.sessions.sandbox_advice import sandbox_advice
from graithd.sessions.sandbox_rules import resolve_repository, with_sandbox
from graithd.sessions.scripts import git_as_session
from graithd.sessions.start_commit import choose_start
from graithd.sessions.unattended import is_unattended_by_config
from graithd.state.environment import git_marker, session_git
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record, now
from graithd.state.services import Notify, Services
from graithd.structs import replace
from graithd.terminal.layout import Layout
from graithd.workspaces.checkouts import worktree
from graithd.workspaces.git import repository
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Repository, Workspace
from protocol.config.schema import expand
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import MAX_WORKER_SPEC_BYTES, Create, Fork
from protocol.messages.terminal import Size
from protocol.paths import tilde


class SessionPlan(NamedTuple):
    """A new session that has passed its checks, and of which nothing exists yet."""

    record: Record
    start: str  # The commit to check out.
    explanation: str  # Why graith chose this agent, if the request named none.


async def create(
    fleet: Fleet,
    request: Create,
    parent_id: str | None,
    notify: Notify,
    session_id: str | None = None,
    has_own_tmp: bool = False,
) -> LiveSession:
    session_id = session_id or secrets.token_hex(4)
    with fleet.creations.track(request.name, session_id, parent_id) as creation:
        record, start, explanation = await creation.run(
            plan_session(fleet, request, parent_id, notify, session_id)
        )
    for line in sandbox_advice(fleet, record, request.environment.decoded()):
        notify(Notice(line))
    session = LiveSession(fleet, replace(record, has_own_tmp=has_own_tmp))
    await open_session(fleet, session, request, lambda: make_workspace(session, start, notify), notify)
    if explanation:
        notify(Notice(explanation, "info"))
    if record.workspace.kind == "shared" and not record.sandbox:
        notify(Notice(f"with no sandbox, nothing stops {record.name} from writing to the shared worktree"))
    return session


async def plan_session(
    fleet: Fleet, request: Create, parent_id: str | None, notify: Notify, session_id: str | None = None
) -> SessionPlan:
    """Check a request, and work out the new session's record and start commit without creating it."""
    # This is first, so that a client can learn whether the daemon accepts an order.
    _check_order(request.order)
    check_name(request.name)
    fleet.registry.check_name_is_free(request.name)
    subfolder = await resolve_repository(fleet, request, parent_id)
    config, inherited = fleet.settings.config, request.environment.decoded()
    session_id = session_id or secrets.token_hex(4)
    git = session_git(session_id, inherited)
    agent, explanation = (request.agent, "") if request.agent else default_agent(config, inherited)
    record = Record(
        id=session_id,
        name=request.name,
        agent=agent,
        agent_session_id=str(uuid.uuid4()),
        model=request.model or None,
        budget=request.budget,
        parent_id=parent_id,
        group=request.group,
        order=request.order,
        allow_concurrent=request.allow_concurrent,
        unattended=request.unattended or is_unattended_by_config(fleet, agent, parent_id, notify),
        workspace=await _choose_workspace(fleet, git, request, session_id, subfolder),
        created_at=now(),
    )
    launch.check(fleet, record, request.environment, request.prompt or "")
    check_budget(fleet, agent, request.budget)
    record = await with_sandbox(fleet, record, request.environment, parent_id, notify)
    start = ""
    if record.workspace.has_own_worktree:
        workspace, start = await choose_start(fleet, git, record.workspace, request, notify, parent_id)
        record = replace(record, workspace=workspace)
    return SessionPlan(record, start, explanation)


async def open_session(
    fleet: Fleet,
    session: LiveSession,
    request: Create | Fork,
    make_files: Callable[[], Awaitable[None]],
    notify: Notify,
    start: bool = True,
) -> None:
    """Store a new session's record, make its files, and start its agent after any `setup`.

    If a step before the setup fails, everything is removed again. `make_files` can be cancelled. It must not
    hold the repository's lock during a hook, a filter or a fetch.
    """
    record = session.record
    layout = Layout.of(Size(request.cols, request.rows), fleet.settings.config.status_bar.side)
    size, run = layout.size if request.rows else None, None
    with fleet.creations.track(record.name, record.id, record.parent_id) as creation:
        async with session.lock:
            async with session.repo_lock:
                check_unoccupied(fleet, record)
                with fleet.ports.reserve() as port:
                    record = replace(record, port=port, first_prompt=request.prompt or "")
                    await fleet.add(session, record)
            try:
                session.keep_environment(request.environment)
                await creation.run(_populate(session, make_files, notify))
                await _drop_missing_subfolder(session, notify)
                if record.sandbox:
                    seed_sandbox_home(session)
                    await creation.run(_run_sandboxed_hook(session, notify))
                if not start:
                    await session.update(status="stopped")
                if setup.has_setup(session, notify):
                    await session.update(began_setup=True, setup="running")
                    session.console.prepare(size, fleet.terminal_colors(), clear=False)
                    run = setup.begin(session)
                elif start:
                    await launch.start(session, request.environment, notify, size)
            except Exception:
                await undo_create(fleet, session)
                raise
    if run and (isinstance(request, Fork) or request.wait_for_setup):
        await setup.follow(run, notify)
        if run.launch_error:
            raise run.launch_error
        if start and run.interruption == "stop":
            raise GraithError("cancelled", f"{record.name} was stopped or deleted before its agent started")
        if run.failure and not start:
            notify(Notice(run.failure))


async def _populate(session: LiveSession, make_files: Callable[[], Awaitable[None]], notify: Notify) -> None:
    if session.record.sandbox:
        await session.sandbox.prepare(session.git(), notify)
    await make_files()


async def _run_sandboxed_hook(session: LiveSession, notify: Notify) -> None:
    """Run a private clone's post-checkout hook in the session's sandbox. Call `seed_sandbox_home` first."""
    warnings = await session.checkout().run_sandboxed_hook(
        lambda: git_as_session(session, git_marker(session.id)), lambda text: notify(Notice(text, "progress"))
    )
    for warning in warnings:
        notify(Notice(warning))


async def _drop_missing_subfolder(session: LiveSession, notify: Notify) -> None:
    """Store that a new session starts at the top of its worktree, if the subfolder it was to use is missing.

    An agent that starts at the top must stay there, since agents file their conversations by folder.
    """
    record = session.record
    workspace = record.workspace
    if not workspace.subfolder or workspace.cwd != workspace.path:
        return
    notify(Notice(f"{record.name} has no folder {workspace.subfolder}, so it starts at the top", "info"))
    await session.update(workspace=replace(workspace, subfolder=""))


def check_budget(fleet: Fleet, agent: str, dollars: float | None) -> None:
    """Refuse a budget for an agent whose spending graith cannot read."""
    settings = fleet.settings.config.agents.get(agent)
    if dollars and not (settings and adapter_for(agent, settings)):
        raise GraithError("invalid", f"graith cannot read what {agent} spends, so a budget would not hold")


def _check_order(order: str | None) -> None:
    if order is not None and ("\0" in order or not 0 < len(order.encode()) <= MAX_WORKER_SPEC_BYTES):
        raise GraithError(
            "invalid_order", f"an order has to be 1 to {MAX_WORKER_SPEC_BYTES} bytes, with no NUL"
        )


async def undo_create(fleet: Fleet, session: LiveSession) -> None:
    """Remove the processes, files and record of a session whose creation failed, however far it got."""
    record = session.record
    await end_processes({git_marker(record.id)})  # A git hook may have left processes behind.
    await session.checkout(session_git(record.id)).discard()
    await fleet.remove(session)


async def _choose_workspace(
    fleet: Fleet, git: GitRunner, request: Create, session_id: str, subfolder: str | None
) -> Workspace:
    if request.share_worktree is not None:
        source = fleet.registry.find(request.share_worktree)
        if source.unfinished or not os.path.isdir(source.workspace.path):
            raise GraithError("worktree_missing", f"{source.name} has no worktree to share")
        return replace(source.workspace, kind="shared")
    if request.repo is None:
        return Workspace("scratch", str(fleet.paths.scratch / session_id))
    repo = await repository.discover(git, request.repo)
    _check_allowed(fleet.settings.config.allowed_repo_paths, repo)
    if subfolder is None:
        subfolder = await repository.subfolder_of(git, request.repo)
    if request.in_place:
        top, branch = await repository.checkout_of(git, request.repo)
        return Workspace(
            "in_place", top, repo, branch, base_commit=await git.commit_of(top, "HEAD"), subfolder=subfolder
        )
    return replace(await new_worktree(fleet, git, repo, request.name, session_id), subfolder=subfolder)


async def new_worktree(
    fleet: Fleet, git: GitRunner, repo: Repository, name: str, session_id: str
) -> Workspace:
    """Choose the folder and the branch name for a new session's worktree, without making either."""
    prefix = expand(fleet.settings.config.branch_prefix, {"username": fleet.settings.username})
    path = worktree.repo_folder(fleet.paths.worktrees, repo) / session_id
    branch = await worktree.free_branch_name(git, repo, worktree.branch_name(prefix, name, session_id))
    return Workspace("worktree", str(path), repo, branch)


def _check_allowed(allowed: list[str], repo: Repository) -> None:
    roots = [Path.home().joinpath(os.path.expanduser(path)).resolve() for path in allowed]
    if roots and not any(Path(repo.path).is_relative_to(root) for root in roots):
        hint = f"it lists {', '.join(allowed)}"
        raise GraithError("repo_not_allowed", f"{tilde(repo.path)} is outside allowed_repo_paths", hint)


def check_unoccupied(services: Services, record: Record) -> None:
    """Refuse an --in-place session without --allow-concurrent if another agent works in that checkout.

    On a restart, the other does not count if it has --allow-concurrent itself or only shares the worktree.
    """
    workspace = record.workspace
    if workspace.kind != "in_place" or record.allow_concurrent:
        return
    for other in services.registry.undeleted():
        busy = other.id != record.id and other.status in ("creating", "running")
        is_allowed = record.launch and (other.allow_concurrent or other.workspace.kind == "shared")
        if busy and other.workspace.path == workspace.path and not is_allowed:
            hint = "stop it first" if record.launch else "stop it, or pass --allow-concurrent"
            raise GraithError("in_use", f"{other.name} is already working in {tilde(workspace.path)}", hint)


async def make_workspace(session: LiveSession, start: str, notify: Notify) -> None:
    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    for warning in await session.checkout().create(start, report):
        notify(Notice(warning))
