"""`gr restart`: the same worktree and terminal, and a new process."""

import os

from graithd.sessions import launching
from graithd.sessions.create import check_unoccupied
from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.sessions.stop import end_agents
from protocol.errors import GraithError
from protocol.messages.sessions import Environment


async def restart(fleet: Fleet, record: Record, environment: Environment, only_if_stopped: bool) -> None:
    async with fleet.locked(record) as record:
        if only_if_stopped and record.status == "running":
            raise GraithError("running", f"{record.name} is running already")
        if not os.path.isdir(record.workspace.path):
            hint = "`gr delete` and then `gr restore` make it again"
            raise GraithError("worktree_missing", f"the worktree of {record.name} is gone", hint)
        check_unoccupied(fleet, record)
        spec = launching.plan(fleet, record, environment)
        await end_agents(fleet, [record])
        await launching.start(fleet, record, spec, environment)
