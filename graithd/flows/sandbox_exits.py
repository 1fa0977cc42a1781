"""Keeps what a sandboxed agent leaves in its private home when it ends: tokens, notes and transcripts."""

import asyncio

from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession


async def collect_after_exits(fleet: Fleet) -> None:
    with fleet.event_log.subscribe() as events:
        for session in [*fleet.sessions.values()]:  # Their agents may have ended while there was no daemon.
            if session.id in fleet.shared_files and not session.launch:
                await _collect(fleet, session)
        async with asyncio.TaskGroup() as tasks:
            while True:
                event = await events.take()
                if event.type == "stopped" and (stopped := fleet.sessions.get(event.session_id)):
                    tasks.create_task(_collect(fleet, stopped))


async def _collect(fleet: Fleet, session: LiveSession) -> None:
    if not session.record.sandbox:
        return
    if session.launch and session.record.status != "running":
        await asyncio.wait([session.launch.ended])
    async with session.lock:  # A restart holds this until the next agent runs.
        if session.is_stored and not session.launch:
            await fleet.collect_from_sandbox(session)
