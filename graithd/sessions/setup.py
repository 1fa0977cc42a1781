"""Runs a worktree's `setup` and then starts its agent, and runs its `teardown` at a delete."""

import asyncio
import contextlib
import os

from graithd.keeper.processes import end_processes
from graithd.sessions import launch
from graithd.sessions.scripts import ScriptFailed, ScriptRunner
from graithd.state.environment import git_marker
from graithd.state.fleet import Fleet
from graithd.state.in_progress import Interruption, SetupRun
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.state.services import Notify
from graithd.state.session_view import setup_log
from graithd.workspaces.repo_config import REPO_CONFIG_FILE, read_trusted_config
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.text import inert_line

CREATION_TIMEOUT = 3.0


def _setup_marker(record: Record) -> str:
    """Return the value of GRAITH_LAUNCH_ID by which the processes of a session's `setup` can be found.

    It differs from the value for the session's git commands, which must outlast a setup that is cut short.
    """
    return f"setup-{record.id}"


def has_setup(session: LiveSession, notify: Notify) -> bool:
    """Whether a new session has a `setup` to run. False, with a warning, if it is untrusted or unreadable."""
    workspace = session.record.workspace
    try:
        return workspace.has_own_worktree and bool(
            workspace.repo and read_trusted_config(session.paths, workspace.repo).setup
        )
    except (GraithError, OSError) as error:
        notify(Notice(f"no setup was run, since {error}"))
        return False


def begin(session: LiveSession) -> SetupRun:
    """Start the session's setup in the background. If the session is `creating`, its agent starts next."""
    run = session.setup_run = SetupRun()
    session.console.expect_agent(session.record.status == "creating")
    run.task = asyncio.create_task(_run(session, run))
    return run


async def follow(run: SetupRun, notify: Notify) -> None:
    """Pass on a setup's output until it has ended. Cancelling this call leaves the setup running."""
    run.followers.append(notify)
    try:
        await asyncio.shield(run.task)
    finally:
        with contextlib.suppress(ValueError):
            run.followers.remove(notify)


async def end_setup(session: LiveSession, interruption: Interruption = "stop") -> None:
    """End the session's setup, if one runs. The caller holds the session's lock, so no other can begin."""
    if run := session.setup_run:
        await run.end(interruption)


async def hand_over(fleet: Fleet) -> None:
    """End every session's create and `setup` that is under way, before the daemon exits.

    A create first gets `CREATION_TIMEOUT` to finish. The next daemon runs a setup again if an agent is
    waiting for it.
    """
    await fleet.creations.finish(CREATION_TIMEOUT)
    await asyncio.gather(
        *(run.end("hand_over") for each in fleet.sessions.values() if (run := each.setup_run))
    )


async def resume(session: LiveSession) -> None:
    """End what is left of a `setup` that the last daemon did not finish, and run it again.

    It runs again only if the agent is waiting for it and the session's environment has survived. Otherwise it
    is recorded as failed.
    """
    record = session.record
    if record.setup in (None, "running"):
        # A daemon that stored no `setup` field ran it with the marker of git's commands.
        await end_processes({_setup_marker(record) if record.setup else git_marker(record.id)})
    is_waiting = record.status == "creating" and bool(record.setup) and not record.unfinished
    if is_waiting and session.environment:
        session.console.print_line("[graith] The daemon has restarted.")
        begin(session)
        return
    await session.observe(
        setup="failed" if record.setup == "running" else record.setup,
        status="stopped" if record.status == "creating" else record.status,
        interrupted=record.interrupted or is_waiting,
    )


async def run_again(session: LiveSession, environment: Environment, notify: Notify) -> None:
    """Run a session's setup for `gr setup`, and follow it. If one is running already, only follow that."""
    async with session.locked():
        own = None
        if not (run := session.setup_run):
            _check_can_run(session)
            if not session.environment:
                session.keep_environment(environment)
            own = run = begin(session)
    try:
        await follow(run, notify)
    except asyncio.CancelledError:
        if own:
            await own.end("stop")
        raise
    if run.failure:
        raise GraithError("setup_failed", run.failure)


def _check_can_run(session: LiveSession) -> None:
    record = session.record
    workspace = record.workspace
    if not workspace.has_own_worktree or not workspace.repo:
        raise GraithError("invalid", f"{record.name} has no worktree of its own to set up")
    if not os.path.isdir(workspace.path):
        hint = "`gr delete` and then `gr restore` make it again"
        raise GraithError("worktree_missing", f"the worktree of {record.name} is gone", hint)
    if not read_trusted_config(session.paths, workspace.repo).setup:
        cause = f"the repository of {record.name} has no setup"
        raise GraithError("no_setup", cause, f"name one in its {REPO_CONFIG_FILE}, and run `gr trust`")


async def _run(session: LiveSession, run: SetupRun) -> None:
    """Run the setup script, and then start the agent if it is waiting for that."""
    record = session.record
    console, agent_waits = session.console, record.status == "creating"

    def notify(notice: Notice) -> None:
        for follower in run.followers:
            follower(notice)
        if agent_waits and not run.followers:
            prefix = "warning: " if notice.level == "warning" else ""
            console.print_line(prefix + inert_line(notice.text))

    try:
        if not agent_waits or record.setup == "running":
            await _run_script(session, run, notify)
        if run.interruption == "hand_over" or not agent_waits:
            return
        if run.failure and run.interruption != "stop":
            warning = f"{run.failure}; the agent starts all the same, and `gr setup` tries again"
            notify(Notice(warning))
            # A follower may be a schedule or a closed terminal, so the session's terminal is told too.
            if run.followers:
                for line in *run.last_output.splitlines(), f"warning: {warning}":
                    console.print_line(inert_line(line))
        if run.interruption != "stop":
            await _start_agent(session, run, notify)
        if not session.launch and session.record.status == "creating":
            await session.observe(status="stopped")
    finally:
        session.setup_run = None
        if run.interruption != "hand_over":
            console.expect_agent(False)


async def _run_script(session: LiveSession, run: SetupRun, notify: Notify) -> None:
    record = session.record
    assert record.workspace.repo
    await session.observe(setup="running")
    try:
        repo_config = read_trusted_config(session.paths, record.workspace.repo)
        (log := setup_log(session)).unlink(missing_ok=True)
        scripts = ScriptRunner(
            session, repo_config, notify, _setup_marker(record), lambda: bool(run.interruption), log=log
        )
        await scripts.run("setup")
    except ScriptFailed as error:
        run.failure, run.last_output = str(error), error.output
    except (GraithError, OSError) as error:
        run.failure = f"no setup was run, since {error}"
    if run.failure and run.interruption == "hand_over" and record.status == "creating":
        return
    await session.observe(setup="failed" if run.failure else "passed")
    if run.failure and record.status == "creating" and not run.interruption:
        session.emit("setup", f"could not be set up: {run.failure}", status="error")


async def _start_agent(session: LiveSession, run: SetupRun, notify: Notify) -> None:
    environment = session.environment
    assert environment
    try:
        await launch.start(session, environment, notify)
    except (GraithError, OSError) as error:
        run.launch_error = from_os_error(error) if isinstance(error, OSError) else error
        session.console.print_line(inert_line(f"The agent did not start: {run.launch_error}"))
        session.emit("setup", f"did not start: {run.launch_error}", status="error")


async def tear_down(session: LiveSession, notify: Notify) -> None:
    """Run the repository's `teardown`, and end any process that the session's scripts left running."""
    record = session.record
    if record.workspace.has_own_worktree and os.path.isdir(record.workspace.path):
        await _run_teardown(session, notify)
    if record.setup or (
        record.workspace.repo and os.path.exists(os.path.join(record.workspace.repo.path, REPO_CONFIG_FILE))
    ):
        await end_processes({_setup_marker(record), git_marker(record.id)})


async def _run_teardown(session: LiveSession, notify: Notify) -> None:
    record = session.record
    assert record.workspace.repo
    session.is_tearing_down = True
    try:
        repo_config = read_trusted_config(session.paths, record.workspace.repo)
        scripts = ScriptRunner(
            session, repo_config, notify, git_marker(record.id), lambda: not session.is_tearing_down
        )
        await scripts.run("teardown")
    except ScriptFailed as error:
        notify(Notice(error.message))
    except (GraithError, OSError) as error:
        notify(Notice(f"no teardown was run, since {error}"))
    finally:
        session.is_tearing_down = False
