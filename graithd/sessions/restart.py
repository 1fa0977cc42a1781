"""`gr restart`: the same worktree and terminal, and a new process."""

import logging
import os

from msgspec.structs import replace

from graithd.sessions import launching
from graithd.sessions.create import check_unoccupied
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.records import Record
from graithd.sessions.sandboxing import with_sandbox
from graithd.sessions.stop import end_agents
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN
from protocol.messages.sessions import Environment

log = logging.getLogger(__name__)


async def restart(
    fleet: Fleet,
    record: Record,
    environment: Environment,
    only_if_stopped: bool,
    notify: Notify,
    caller: str | None = None,
) -> None:
    async with fleet.locked(record) as record:
        if only_if_stopped and record.status == "running":
            raise GraithError("running", f"{record.name} is running already")
        launching.check(fleet, record, environment)
        await _relaunch(
            fleet, await with_sandbox(fleet, record, environment, caller, notify), environment, notify
        )


async def wake(fleet: Fleet, record: Record) -> None:
    """Resume a session if it was stopped for being idle. It keeps the sandbox that it had."""
    if not record.asleep:
        return
    async with fleet.locked(record) as record:
        if not record.asleep:
            return
        if not (environment := fleet.environments.get(record.id) or fleet.environments.get(HUMAN)):
            cause = f"{record.name} is asleep, and its environment went with the last daemon"
            raise GraithError("no_environment", cause, "`gr restart` resumes it")
        await _relaunch(fleet, record, environment, lambda notice: log.warning(notice.text))


async def _relaunch(fleet: Fleet, record: Record, environment: Environment, notify: Notify) -> None:
    if not os.path.isdir(record.workspace.path):
        hint = "`gr delete` and then `gr restore` make it again"
        raise GraithError("worktree_missing", f"the worktree of {record.name} is gone", hint)
    check_unoccupied(fleet, record)
    launching.check(fleet, record, environment)
    await end_agents(fleet, [record])
    if record.sandbox:
        await fleet.confinement(record).prepare(session_git(record.id, environment.decoded()))
    if not record.port:
        with fleet.ports.lend() as port:
            await fleet.registry.update(record.id, port=port)
    current = replace(fleet.registry.records[record.id], sandbox=record.sandbox)
    await launching.start(fleet, current, environment, notify)
