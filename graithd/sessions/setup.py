"""Runs a worktree's `setup` and then starts its agent, and runs its `teardown` at a delete."""

import asyncio
import contextlib
import os

from graithd.keeper.processes import end_processes
from graithd.sessions import launch
from graithd.sessions.scripts import ScriptFailed, Scripts
from graithd.state.environment import git_marker
from graithd.state.fleet import Fleet, Notify
from graithd.state.in_progress import Interruption, SetupRun
from graithd.state.records import Record
from graithd.state.session_view import setup_log
from graithd.workspaces.repo_config import NAME, trusted_project
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.text import inert_line

CREATION_GRACE = 3.0


def _marker(record: Record) -> str:
    """Not that of the session's git commands, which must outlast a setup that is cut short."""
    return f"setup-{record.id}"


def has_setup(fleet: Fleet, record: Record, notify: Notify) -> bool:
    """Whether a new session has a `setup` to run. One that cannot be run is a warning."""
    workspace = record.workspace
    try:
        return workspace.kind == "worktree" and bool(
            workspace.repo and trusted_project(fleet.paths, workspace.repo).setup
        )
    except (GraithError, OSError) as error:
        notify(Notice(f"no setup was run, since {error}"))
        return False


def begin(fleet: Fleet, record: Record) -> SetupRun:
    """Run the setup that the record has as `running`. If the session is `creating`, its agent starts next."""
    run = fleet.setups[record.id] = SetupRun()
    fleet.console(record.id).expect_agent(record.status == "creating")
    run.task = asyncio.create_task(_run(fleet, record, run))
    return run


async def follow(run: SetupRun, notify: Notify) -> None:
    """Pass on its output until it has ended. To cancel this leaves the setup running."""
    run.followers.append(notify)
    try:
        await asyncio.shield(run.task)
    finally:
        with contextlib.suppress(ValueError):
            run.followers.remove(notify)


async def end_setup(fleet: Fleet, record: Record, interruption: Interruption = "stop") -> None:
    """Cut its setup short, if one runs. The caller holds the session's lock, so no other begins."""
    if run := fleet.setups.get(record.id):
        await run.end(interruption)


async def hand_over(fleet: Fleet) -> None:
    """End every creation and setup. The next daemon runs a setup again if an agent waits for it."""
    await fleet.creations.finish(CREATION_GRACE)
    await asyncio.gather(*(run.end("hand_over") for run in fleet.setups.values()))


async def resume(fleet: Fleet, record: Record) -> None:
    """Go on with a session whose setup the last daemon did not see through."""
    if record.setup in (None, "running"):
        # A daemon that stored no `setup` field ran it with the marker of git's commands.
        await end_processes({_marker(record) if record.setup else git_marker(record.id)})
    is_waiting = record.status == "creating" and bool(record.setup) and not record.unfinished
    if is_waiting and fleet.environments.get(record.id):
        fleet.console(record.id).print_line("[graith] The daemon has restarted.")
        begin(fleet, record)
        return
    await fleet.registry.observe(
        record.id,
        setup="failed" if record.setup == "running" else record.setup,
        status="stopped" if record.status == "creating" else record.status,
        interrupted=record.interrupted or is_waiting,
    )


async def run_again(fleet: Fleet, record: Record, environment: Environment, notify: Notify) -> None:
    """`gr setup`. A setup that is running already is only followed."""
    async with fleet.locked(record) as record:
        own = None
        if not (run := fleet.setups.get(record.id)):
            _check_can_run(fleet, record)
            if not fleet.environments.get(record.id):
                fleet.environments.keep(record.id, environment)
            own = run = begin(fleet, record)
    try:
        await follow(run, notify)
    except asyncio.CancelledError:
        if own:
            await own.end("stop")
        raise
    if run.failure:
        raise GraithError("setup_failed", run.failure)


def _check_can_run(fleet: Fleet, record: Record) -> None:
    workspace = record.workspace
    if workspace.kind != "worktree" or not workspace.repo:
        raise GraithError("invalid", f"{record.name} has no worktree of its own to set up")
    if not os.path.isdir(workspace.path):
        hint = "`gr delete` and then `gr restore` make it again"
        raise GraithError("worktree_missing", f"the worktree of {record.name} is gone", hint)
    if not trusted_project(fleet.paths, workspace.repo).setup:
        cause = f"the repository of {record.name} has no setup"
        raise GraithError("no_setup", cause, f"name one in its {NAME}, and run `gr trust`")


async def _run(fleet: Fleet, record: Record, run: SetupRun) -> None:
    console, agent_waits = fleet.console(record.id), record.status == "creating"

    def notify(notice: Notice) -> None:
        for follower in run.followers:
            follower(notice)
        if agent_waits and not run.followers:
            prefix = "warning: " if notice.level == "warning" else ""
            console.print_line(prefix + inert_line(notice.text))

    try:
        if not agent_waits or record.setup == "running":
            await _run_script(fleet, record, run, notify)
        if run.interruption == "hand_over" or not agent_waits:
            return
        if run.failure and run.interruption != "stop":
            warning = f"{run.failure}; the agent starts all the same, and `gr setup` tries again"
            notify(Notice(warning))
            if run.followers:  # They may be a schedule, or a terminal that has closed.
                for line in *run.last_output.splitlines(), f"warning: {warning}":
                    console.print_line(inert_line(line))
        if run.interruption != "stop":
            await _start_agent(fleet, record.id, run, notify)
        if record.id not in fleet.launches and fleet.registry.records[record.id].status == "creating":
            await fleet.registry.observe(record.id, status="stopped")
    finally:
        del fleet.setups[record.id]
        if run.interruption != "hand_over":
            console.expect_agent(False)


async def _run_script(fleet: Fleet, record: Record, run: SetupRun, notify: Notify) -> None:
    assert record.workspace.repo
    await fleet.registry.observe(record.id, setup="running")
    try:
        project = trusted_project(fleet.paths, record.workspace.repo)
        (log := setup_log(fleet, record)).unlink(missing_ok=True)
        scripts = Scripts(
            fleet, record, project, notify, _marker(record), lambda: bool(run.interruption), log=log
        )
        await scripts.run("setup")
    except ScriptFailed as error:
        run.failure, run.last_output = str(error), error.output
    except (GraithError, OSError) as error:
        run.failure = f"no setup was run, since {error}"
    if run.failure and run.interruption == "hand_over" and record.status == "creating":
        return
    await fleet.registry.observe(record.id, setup="failed" if run.failure else "passed")
    if run.failure and record.status == "creating" and not run.interruption:
        fleet.journal.emit(record.id, "setup", f"could not be set up: {run.failure}", status="error")


async def _start_agent(fleet: Fleet, session_id: str, run: SetupRun, notify: Notify) -> None:
    environment = fleet.environments.get(session_id)
    assert environment
    try:
        await launch.start(fleet, fleet.registry.records[session_id], environment, notify)
    except (GraithError, OSError) as error:
        run.launch_error = from_os_error(error) if isinstance(error, OSError) else error
        fleet.console(session_id).print_line(inert_line(f"The agent did not start: {run.launch_error}"))
        fleet.journal.emit(session_id, "setup", f"did not start: {run.launch_error}", status="error")


async def tear_down(fleet: Fleet, record: Record, notify: Notify) -> None:
    if record.workspace.kind == "worktree" and os.path.isdir(record.workspace.path):
        await _run_teardown(fleet, record, notify)
    if record.setup or (
        record.workspace.repo and os.path.exists(os.path.join(record.workspace.repo.path, NAME))
    ):
        await end_processes({_marker(record), git_marker(record.id)})


async def _run_teardown(fleet: Fleet, record: Record, notify: Notify) -> None:
    assert record.workspace.repo
    fleet.scripting.add(record.id)
    try:
        project = trusted_project(fleet.paths, record.workspace.repo)
        scripts = Scripts(
            fleet, record, project, notify, git_marker(record.id), lambda: record.id not in fleet.scripting
        )
        await scripts.run("teardown")
    except ScriptFailed as error:
        notify(Notice(error.message))
    except (GraithError, OSError) as error:
        notify(Notice(f"no teardown was run, since {error}"))
    finally:
        fleet.scripting.discard(record.id)
