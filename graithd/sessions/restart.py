"""`gr restart`: the same worktree and terminal, and a new process."""

import logging
import os

from graithd.sessions import launch, setup
from graithd.sessions.create import check_unoccupied
from graithd.sessions.sandbox_rules import with_sandbox
from graithd.sessions.stop import end_agents
from graithd.state.environment import session_git
from graithd.state.fleet import Fleet, Notify
from graithd.state.records import Record
from graithd.structs import replace
from protocol.errors import GraithError
from protocol.messages import Notice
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
    """A session that waits for its setup waits no longer: the setup is ended, and the agent starts."""
    async with fleet.locked(record) as record:
        if only_if_stopped and record.status in ("running", "creating"):
            raise GraithError("running", f"{record.name} is running already")
        launch.check(fleet, record, environment)
        if record.status == "creating" and (run := fleet.setups.get(record.id)):
            fleet.environments.keep(record.id, environment)
            await run.end("start_agent")
            _warn_of_setup(fleet.registry.records[record.id], notify)
            if run.launch_error:
                raise run.launch_error
            return
        await _relaunch(
            fleet, await with_sandbox(fleet, record, environment, caller, notify), environment, notify
        )


def _warn_of_setup(record: Record, notify: Notify) -> None:
    if record.setup == "failed":
        notify(Notice(f"the setup of {record.name} has not passed; `gr setup` runs it again"))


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
    launch.check(fleet, record, environment)
    await end_agents(fleet, [record])
    if record.sandbox:
        await fleet.confinement(record).prepare(session_git(record.id, environment.decoded()))
    if not record.port:
        with fleet.ports.lend() as port:
            await fleet.registry.update(record.id, port=port)
    current = replace(fleet.registry.records[record.id], sandbox=record.sandbox)
    if (
        current.interrupted
        and not current.launch
        and current.setup == "failed"
        and record.id not in fleet.setups
    ):
        fleet.environments.keep(record.id, environment)
        await fleet.registry.update(
            record.id, status="creating", setup="running", interrupted=False, sandbox=record.sandbox
        )
        setup.begin(fleet, fleet.registry.records[record.id])
        notify(
            Notice(
                f"The setup of {record.name} was cut short, so it runs again before the agent starts.", "info"
            )
        )
        return
    _warn_of_setup(current, notify)
    await launch.start(fleet, current, environment, notify)
