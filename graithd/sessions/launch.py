"""Starts a session's agent, and records its end."""

import asyncio
import hashlib
import logging
import secrets
import signal
import time

from graithd.agents.launch import check_launch
from graithd.keeper.link import AgentProcess, SpawnRequest
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import level_of
from graithd.sandbox.settings import SandboxSettings
from graithd.sessions.child_keys import without_withheld_keys
from graithd.sessions.command_line import launch_context, launch_spec, traits_of
from graithd.state.environment import agent_environment
from graithd.state.environment_paths import missing_paths
from graithd.state.live_session import Launch, LiveSession
from graithd.state.records import LaunchRecord, Record, SessionStatus, now
from graithd.state.services import Notify, Services
from graithd.state.session_context import SessionContext
from graithd.state.tmp_folders import next_tmp_folder
from graithd.structs import replace
from graithd.workspaces.checkouts.populate import INCLUDE_FILE
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.messages.terminal import Ended, Size
from protocol.text import listed

log = logging.getLogger(__name__)

# Agents exit with these codes when the machine shuts down or runs out of memory.
_INTERRUPTED_EXIT_CODES = {128 + number for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL)}


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def check(services: Services, record: Record, environment: Environment, prompt: str = "") -> str:
    """Check that the record's agent can be launched, and return its program.

    This changes nothing, so a caller can refuse a request before anything is made or stopped.
    """
    return check_launch(
        services.settings.config, record.agent, record.model or "", prompt, environment.decoded()
    )


async def start(
    session: LiveSession,
    environment: Environment,
    notify: Notify,
    size: Size | None = None,
    sandbox: SandboxSettings | None = None,
) -> None:
    """Start the session's agent, and store the launch in the session's record.

    `sandbox` replaces the sandbox settings that its last launch had.
    """
    record = replace(session.record, sandbox=sandbox or session.record.sandbox)
    prompt, cwd = record.first_prompt, record.workspace.cwd
    launch_id, token, inherited = secrets.token_hex(8), secrets.token_urlsafe(24), environment.decoded()
    program = check(session.services, record, environment, prompt)
    record = replace(record, tmp=str(next_tmp_folder(session.paths, record)))
    env = agent_environment(session.paths, record, inherited, launch_id, token)
    env |= {"PWD": cwd} | session.config.agents[record.agent].env
    env = without_withheld_keys(session.services, record, inherited, env, notify)
    level = level_of(record.sandbox).level if record.sandbox else None
    spec = await launch_spec(
        SessionContext(session.services, record), launch_context(record, env, program), prompt, notify
    )
    if record.sandbox and level_of(record.sandbox).level != level:
        raise sandbox_error("this machine's rules for namespaces changed during the launch", "try again")
    if not record.launch and (missing := missing_paths(record.workspace, spec.env)):
        cause = f"{record.name} uses its own tree in place of your checkout, and that lacks {listed(missing)}"
        notify(Notice(f"{cause}: name what it needs in {INCLUDE_FILE}, or have `setup` make it"))
    await session.update(
        launch=LaunchRecord(launch_id, hash_token(token), sandbox_level=level),
        agent_session_id=spec.conversation.id,
        transcript=spec.conversation.transcript,
        sandbox=record.sandbox,
        tmp=record.tmp,
        forked_at=now() if spec.mode == "fork" else record.forked_at,
    )
    session.keep_environment(environment)
    # The screen is cleared, or detection rules would take the last launch's prompt for this one's.
    size = session.console.prepare(
        size, session.services.terminal_colors(), clear=bool(traits_of(session).rules)
    )
    limits = environment.umask, environment.open_files
    child = await session.services.keeper.spawn(
        launch_id, SpawnRequest(spec.argv, spec.env, cwd, size.cols, size.rows, *limits)
    )
    log.info("agent started", extra={"session": record.id, "agent": record.agent, "pid": child.pid})
    session.emit("started", f"started {record.agent}", pid=child.pid)
    await adopt(session, child, prompted=bool(prompt))


async def adopt(session: LiveSession, child: AgentProcess, prompted: bool = False) -> None:
    """Connect a session to its agent's process, watch for its exit, and store that the session is running.

    The agent has just been spawned, or the keeper has held it during a restart of the daemon.
    """
    record = session.record
    assert record.launch
    session.console.connect(child.fd)
    session.monitor.begin(child.launch, traits_of(session), prompted)
    session.launch = Launch(child, asyncio.create_task(_record_exit(session, child)))
    launch = replace(record.launch, id=child.launch, pid=child.pid, started=child.started)
    if (record.launch, record.status) != (launch, "running"):
        await session.observe(
            launch=launch,
            status="running",
            exit_code=None,
            interrupted=False,
            asleep=False,
            first_prompt="",
        )


async def _record_exit(session: LiveSession, child: AgentProcess) -> None:
    """Wait for the agent to exit, and then store and announce how it ended."""
    code = await child.exit_code
    code = 128 - code if code and code < 0 else code
    was_stopped = bool(session.launch and session.launch.stopping)
    console = session.console
    console.disconnect()
    interrupted = not was_stopped and code in _INTERRUPTED_EXIT_CODES
    session.monitor.end(unseen=not (was_stopped or interrupted or console.viewers))
    log.info("agent ended", extra={"session": session.id, "exit_code": code})
    if not was_stopped:
        session.exited_at = time.monotonic()
        console.send_to_viewers(Ended("exited", code))
    status: SessionStatus = "errored" if code and not (was_stopped or interrupted) else "stopped"
    predicate = "was stopped" if was_stopped else "exited" if code is None else f"exited with code {code}"
    attached = bool(console.viewers)
    session.emit("stopped", predicate, status=status, exit_code=code, attached=attached)
    level = session.record.launch.sandbox_level if session.record.launch else None
    await session.observe(
        status=status,
        exit_code=code,
        launch=LaunchRecord(child.launch, "", child.pid, child.started, level),
        interrupted=interrupted or session.record.interrupted,
    )
    # The keeper is released last, because until the exit is on disk only it could tell the next daemon.
    session.services.keeper.release(child)
    session.launch = None
