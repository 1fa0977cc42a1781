"""Stops one session's agent for `gr stop`, and every agent when the daemon stops."""

import asyncio
import time

from graithd.keeper.processes import end_processes
from graithd.sessions.setup import end_setup
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from protocol.errors import GraithError

# When the machine shuts down, agents can get their signal this many seconds before the daemon does.
SHUTDOWN_WINDOW = 10.0


async def stop(session: LiveSession) -> None:
    session.is_tearing_down = False
    if await cancel_creation(session, "it was stopped"):
        return
    async with session.locked() as record:
        await end_setup(session)
        await end_agents([session])
        if session.record.interrupted or record.asleep:
            await session.update(interrupted=False, asleep=False)


async def cancel_creation(session: LiveSession, reason: str) -> bool:
    """Cancel the `gr new` or `gr fork` that is making a session, and return whether that removed it."""
    record = session.record
    if record.status != "creating":
        return False
    await session.services.creations.cancel(lambda each: each.session_id == record.id, reason)
    return not session.is_stored


def can_resume(session: LiveSession) -> bool:
    """Whether the session's running agent would get its conversation back after a restart."""
    agent, traits = session.config.agents.get(session.record.agent), session.monitor.traits
    return bool(agent and not traits.is_shell and (agent.resume_args or traits.adapter))


async def end_agents(sessions: list[LiveSession]) -> None:
    """End the sessions' agents and all their processes, including those that an exited agent left behind."""
    launches = [session.launch for session in sessions if session.launch]
    for launch in launches:
        launch.stopping = True
    markers = {stored.id for session in sessions if (stored := session.record.launch)}
    await end_processes(markers, [launch.child.process for launch in launches if launch.child.process])
    if launches and (await asyncio.wait([launch.ended for launch in launches], timeout=10))[1]:
        raise GraithError("stuck", "an agent did not end, even when killed", "it may be waiting for a disk")


async def interrupt_all(fleet: Fleet, by_signal: bool) -> None:
    """End every agent, and remember which ones `gr restart --all` should bring back."""
    since = time.monotonic() - SHUTDOWN_WINDOW
    interrupted = [
        session
        for session in fleet.sessions.values()
        if session.launch or (by_signal and session.exited_at is not None and session.exited_at > since)
    ]
    await asyncio.gather(*(session.observe(interrupted=True) for session in interrupted))
    await end_agents(fleet.undeleted())
