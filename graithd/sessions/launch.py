"""Starts a session's agent, and records its end."""

import asyncio
import hashlib
import logging
import secrets
import signal
import time

from graithd.agents.launch import check_launch
from graithd.keeper.link import Child, Order
from graithd.sessions.command_line import launch_spec, site_of, traits_of
from graithd.state.environment import agent_environment
from graithd.state.environment_paths import missing_paths
from graithd.state.fleet import Fleet, Launch, Notify
from graithd.state.records import LaunchRecord, Record, SessionStatus, now
from graithd.state.tmp_folders import next_tmp_folder
from graithd.structs import replace
from graithd.workspaces.populate import INCLUDES
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.messages.terminal import Ended, Size
from protocol.text import listed

log = logging.getLogger(__name__)

# How agents go when the machine shuts down or runs out of memory.
_INTERRUPTIONS = {128 + number for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL)}


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def check(fleet: Fleet, record: Record, environment: Environment, prompt: str = "") -> str:
    """Returns the program. It changes nothing, so it can refuse before anything is made or stopped."""
    return check_launch(
        fleet.settings.config, record.agent, record.model or "", prompt, environment.decoded()
    )


async def start(
    fleet: Fleet,
    record: Record,
    environment: Environment,
    notify: Notify,
    size: Size | None = None,
) -> None:
    prompt, cwd = record.first_prompt, record.workspace.cwd
    launch_id, token, inherited = secrets.token_hex(8), secrets.token_urlsafe(24), environment.decoded()
    program = check(fleet, record, environment, prompt)
    record = replace(record, tmp=str(next_tmp_folder(fleet.paths, record)))
    env = agent_environment(fleet.paths, record, inherited, launch_id, token)
    env |= {"PWD": cwd} | fleet.settings.config.agents[record.agent].env
    spec = await launch_spec(fleet, record, site_of(record, env, program), prompt, notify)
    if not record.launch and (missing := missing_paths(record.workspace, spec.env)):
        cause = f"{record.name} uses its own tree in place of your checkout, and that lacks {listed(missing)}"
        notify(Notice(f"{cause}: name what it needs in {INCLUDES}, or have `setup` make it"))
    await fleet.registry.update(
        record.id,
        launch=LaunchRecord(launch_id, hash_token(token)),
        agent_session_id=spec.conversation.id,
        transcript=spec.conversation.transcript,
        sandbox=record.sandbox,
        tmp=record.tmp,
        forked_at=now() if spec.way == "fork" else record.forked_at,
    )
    fleet.environments.keep(record.id, environment)
    # Rules would take the last launch's prompt for this one's.
    size = fleet.console(record.id).prepare(size, fleet.colors, clear=bool(traits_of(fleet, record).rules))
    limits = environment.umask, environment.open_files
    child = await fleet.keeper.spawn(
        launch_id, Order(spec.argv, spec.env, cwd, size.cols, size.rows, *limits)
    )
    log.info("agent started", extra={"session": record.id, "agent": record.agent, "pid": child.pid})
    fleet.journal.emit(record.id, "started", f"started {record.agent}", pid=child.pid)
    await adopt(fleet, record.id, child, prompted=bool(prompt))


async def adopt(fleet: Fleet, session_id: str, child: Child, prompted: bool = False) -> None:
    """Take charge of an agent that has just been spawned, or that the keeper held for us."""
    record = fleet.registry.records[session_id]
    assert record.launch
    fleet.console(session_id).connect(child.fd)
    fleet.monitor(session_id).begin(child.launch, traits_of(fleet, record), prompted)
    fleet.launches[session_id] = Launch(child, asyncio.create_task(_await_end(fleet, session_id, child)))
    launch = LaunchRecord(child.launch, record.launch.token_hash, child.pid, child.started)
    if (record.launch, record.status) != (launch, "running"):
        await fleet.registry.observe(
            session_id,
            launch=launch,
            status="running",
            exit_code=None,
            interrupted=False,
            asleep=False,
            first_prompt="",
        )


async def _await_end(fleet: Fleet, session_id: str, child: Child) -> None:
    code = await child.exit_code
    code = 128 - code if code and code < 0 else code
    asked = fleet.launches[session_id].stopping
    console = fleet.console(session_id)
    console.disconnect()
    interrupted = not asked and code in _INTERRUPTIONS
    fleet.monitor(session_id).end(unseen=not (asked or interrupted or console.viewers))
    log.info("agent ended", extra={"session": session_id, "exit_code": code})
    if not asked:
        fleet.recent_exits[session_id] = time.monotonic()
        console.announce(Ended("exited", code))
    status: SessionStatus = "errored" if code and not (asked or interrupted) else "stopped"
    predicate = "was stopped" if asked else "exited" if code is None else f"exited with code {code}"
    attached = bool(console.viewers)
    fleet.journal.emit(session_id, "stopped", predicate, status=status, exit_code=code, attached=attached)
    await fleet.registry.observe(
        session_id,
        status=status,
        exit_code=code,
        launch=LaunchRecord(child.launch, "", child.pid, child.started),
        interrupted=interrupted or fleet.registry.records[session_id].interrupted,
    )
    # Only now: until the exit is on disk, the keeper is the one who would tell the next daemon.
    fleet.keeper.release(child)
    del fleet.launches[session_id]
