"""Starts a new agent process in a session's worktree and terminal, for `gr restart` and to wake a session."""

import logging
import os

from graithd.sandbox.settings import SandboxSettings
from graithd.sessions import launch, setup
from graithd.sessions.create import check_unoccupied
from graithd.sessions.sandbox_rules import with_sandbox
from graithd.sessions.stop import end_agents
from graithd.state.environment import session_git
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.messaging import HUMAN
from protocol.messages.sessions import Environment

log = logging.getLogger(__name__)


async def restart(
    session: LiveSession,
    environment: Environment,
    only_if_stopped: bool,
    notify: Notify,
    caller: str | None = None,
) -> None:
    """End a session's agent if it runs, and start it again.

    If the agent is waiting for its setup, the setup is ended and the agent starts at once.
    """
    async with session.locked() as record:
        if only_if_stopped and record.status in ("running", "creating"):
            raise GraithError("running", f"{record.name} is running already")
        launch.check(session.services, record, environment)
        if record.status == "creating" and (run := session.setup_run):
            session.keep_environment(environment)
            await run.end("start_agent")
            _warn_of_setup(session.record, notify)
            if run.launch_error:
                raise run.launch_error
            return
        sandboxed = await with_sandbox(session.services, record, environment, caller, notify)
        await _relaunch(session, sandboxed.sandbox, environment, notify)


def _warn_of_setup(record: Record, notify: Notify) -> None:
    if record.setup == "failed":
        notify(Notice(f"the setup of {record.name} has not passed; `gr setup` runs it again"))


async def wake(session: LiveSession) -> None:
    """Resume a session if it was stopped for being idle. It keeps the sandbox that it had."""
    if not session.record.asleep:
        return
    async with session.locked() as record:
        if not record.asleep:
            return
        if not (environment := session.environment or session.services.environments.get(HUMAN)):
            cause = f"{record.name} is asleep, and its environment was lost when the last daemon ended"
            raise GraithError("no_environment", cause, "`gr restart` resumes it")
        await _relaunch(session, record.sandbox, environment, lambda notice: log.warning(notice.text))


async def _relaunch(
    session: LiveSession, sandbox: SandboxSettings | None, environment: Environment, notify: Notify
) -> None:
    record = replace(session.record, sandbox=sandbox)
    if not os.path.isdir(record.workspace.path):
        hint = "`gr delete` and then `gr restore` make it again"
        raise GraithError("worktree_missing", f"the worktree of {record.name} is gone", hint)
    check_unoccupied(session.services, record)
    launch.check(session.services, record, environment)
    await end_agents([session])
    if record.sandbox:
        await session.checkout().mend_objects()
        await SessionContext(session.services, record).sandbox.prepare(
            session_git(record.id, environment.decoded()), notify
        )
        await session.git_status.catch_up()
    if not record.port:
        with session.services.ports.reserve() as port:
            await session.update(port=port)
    current = session.record
    if current.interrupted and not current.launch and current.setup == "failed" and not session.setup_run:
        session.keep_environment(environment)
        await session.update(status="creating", setup="running", interrupted=False, sandbox=sandbox)
        setup.begin(session)
        notify(
            Notice(
                f"The setup of {record.name} was cut short, so it runs again before the agent starts.", "info"
            )
        )
        return
    _warn_of_setup(current, notify)
    await launch.start(session, environment, notify, sandbox=sandbox)
