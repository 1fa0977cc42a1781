"""Makes a new worktree ready for its agent, and tears it down at a delete."""

import os

from graithd.keeper.processes import end_processes
from graithd.sessions.environment import git_marker
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.project import NAME, trusted_project
from graithd.sessions.records import Record
from graithd.sessions.scripts import ScriptFailed, Scripts
from graithd.workspaces.furnishing import furnish
from protocol.errors import GraithError
from protocol.messages import Notice


async def make_ready(fleet: Fleet, record: Record, notify: Notify) -> None:
    """A new worktree. What goes wrong is a warning, since the agent can often put it right."""
    workspace = record.workspace
    if workspace.kind != "worktree":
        return
    if not workspace.clone:  # Which was furnished with its checkout.
        for warning in await furnish(fleet.git(record), workspace, lambda x: notify(Notice(x, "progress"))):
            notify(Notice(warning))
    await _run_in_session(fleet, record, "setup", notify)


async def tear_down(fleet: Fleet, record: Record, notify: Notify) -> None:
    if record.workspace.kind == "worktree" and os.path.isdir(record.workspace.path):
        await _run_in_session(fleet, record, "teardown", notify)
    if record.workspace.repo and os.path.exists(os.path.join(record.workspace.repo.path, NAME)):
        await end_processes({git_marker(record.id)})


async def _run_in_session(fleet: Fleet, record: Record, name: str, notify: Notify) -> None:
    assert record.workspace.repo
    fleet.scripting.add(record.id)
    try:
        project = trusted_project(fleet.paths, record.workspace.repo)
        if name == "setup" and project.setup:
            await fleet.registry.update(record.id, began_setup=True)
        scripts = Scripts(
            fleet, record, project, notify, git_marker(record.id), lambda: record.id not in fleet.scripting
        )
        await scripts.run(name)
    except ScriptFailed as error:
        notify(Notice(error.message))
    except (GraithError, OSError) as error:
        notify(Notice(f"no {name} was run, since {error}"))
    finally:
        fleet.scripting.discard(record.id)
