"""Starts a session's agent, and records its end."""

import asyncio
import hashlib
import logging
import secrets
import signal
import time

from graithd.agents.launch import LaunchSpec, launch_spec
from graithd.keeper.link import Child, Order
from graithd.sessions.environment import agent_environment, session_git
from graithd.sessions.fleet import Fleet, Launch
from graithd.sessions.records import LaunchRecord, Record
from protocol.messages.sessions import Environment
from protocol.messages.terminal import Ended, Size

log = logging.getLogger(__name__)

# How agents go when the machine shuts down or runs out of memory.
_INTERRUPTIONS = {128 + number for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGKILL)}


def hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def plan(fleet: Fleet, record: Record, environment: Environment, prompt: str = "") -> LaunchSpec:
    """Changes nothing, so it can refuse a launch before anything is made or stopped."""
    values = {
        "agent_session_id": record.agent_session_id,
        "fork_source_agent_session_id": "",
        "model": record.model or "",
        "prompt": prompt,
        "session_id": record.id,
        "session_name": record.name,
        "username": fleet.settings.username,
        "worktree_path": record.workspace.path,
    }
    resume = record.launch is not None
    return launch_spec(fleet.settings.config, record.agent, values, environment.decoded(), resume)


async def start(
    fleet: Fleet, record: Record, spec: LaunchSpec, environment: Environment, size: Size | None = None
) -> None:
    launch_id, token = secrets.token_hex(8), secrets.token_urlsafe(24)
    env = agent_environment(fleet.paths, record, environment.decoded(), launch_id, token) | spec.env
    await fleet.registry.update(record.id, launch=LaunchRecord(launch_id, hash_token(token)))
    fleet.trees.runners[record.id] = session_git(record.id, environment.decoded())
    size = fleet.console(record.id).prepare(size, fleet.colors)
    limits = environment.umask, environment.open_files
    child = await fleet.keeper.spawn(
        launch_id, Order(spec.argv, env, record.workspace.path, size.cols, size.rows, *limits)
    )
    log.info("agent started", extra={"session": record.id, "agent": record.agent, "pid": child.pid})
    await adopt(fleet, record.id, child)


async def adopt(fleet: Fleet, session_id: str, child: Child) -> None:
    """Take charge of an agent that has just been spawned, or that the keeper held for us."""
    record = fleet.registry.records[session_id]
    assert record.launch
    fleet.console(session_id).connect(child.fd)
    fleet.launches[session_id] = Launch(child, asyncio.create_task(_await_end(fleet, session_id, child)))
    launch = LaunchRecord(child.launch, record.launch.token_hash, child.pid, child.started)
    if (record.launch, record.status) != (launch, "running"):
        await fleet.registry.observe(
            session_id, launch=launch, status="running", exit_code=None, interrupted=False
        )


async def _await_end(fleet: Fleet, session_id: str, child: Child) -> None:
    code = await child.exit_code
    code = 128 - code if code and code < 0 else code
    asked = fleet.launches[session_id].stopping
    console = fleet.console(session_id)
    console.disconnect()
    log.info("agent ended", extra={"session": session_id, "exit_code": code})
    if not asked:
        fleet.recent_exits[session_id] = time.monotonic()
        console.announce(Ended("exited", code))
    interrupted = not asked and code in _INTERRUPTIONS
    await fleet.registry.observe(
        session_id,
        status="errored" if code and not (asked or interrupted) else "stopped",
        exit_code=code,
        launch=LaunchRecord(child.launch, "", child.pid, child.started),
        interrupted=interrupted or fleet.registry.records[session_id].interrupted,
    )
    # Only now: until the exit is on disk, the keeper is the one who would tell the next daemon.
    fleet.keeper.release(child)
    del fleet.launches[session_id]
