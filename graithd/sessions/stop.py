"""`gr stop`, and the stop of every agent when the daemon goes."""

import asyncio
import time

from graithd.keeper.processes import end_processes
from graithd.sessions.setup import end_setup
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from protocol.errors import GraithError

# At a shutdown, agents can be hung up on this long before the daemon hears of it.
SHUTDOWN_LEAD = 10.0


async def stop(fleet: Fleet, record: Record) -> None:
    fleet.scripting.discard(record.id)
    if await cancel_creation(fleet, record, "it was stopped"):
        return
    async with fleet.locked(record) as record:
        await end_setup(fleet, record)
        await end_agents(fleet, [record])
        if fleet.registry.records[record.id].interrupted or record.asleep:
            await fleet.registry.update(record.id, interrupted=False, asleep=False)


async def cancel_creation(fleet: Fleet, record: Record, reason: str) -> bool:
    """Whether the session was still getting its files, and so is now gone."""
    if record.status != "creating":
        return False
    await fleet.creations.cancel(lambda each: each.session_id == record.id, reason)
    return record.id not in fleet.registry.records


def can_resume(fleet: Fleet, record: Record) -> bool:
    """Whether its running agent would come back with its conversation."""
    agent, traits = fleet.settings.config.agents.get(record.agent), fleet.monitor(record.id).traits
    return bool(agent and not traits.is_shell and (agent.resume_args or traits.adapter))


async def end_agents(fleet: Fleet, records: list[Record]) -> None:
    """End their processes, also those that an agent which has exited left behind."""
    launches = [fleet.launches[record.id] for record in records if record.id in fleet.launches]
    for launch in launches:
        launch.stopping = True
    markers = {record.launch.id for record in records if record.launch}
    await end_processes(markers, [launch.child.process for launch in launches if launch.child.process])
    if launches and (await asyncio.wait([launch.ended for launch in launches], timeout=10))[1]:
        raise GraithError("stuck", "an agent did not end, even when killed", "it may be waiting for a disk")


async def interrupt_all(fleet: Fleet, by_signal: bool) -> None:
    """End every agent, and remember which ones `gr restart --all` should bring back."""
    since = time.monotonic() - SHUTDOWN_LEAD
    early = [session_id for session_id, at in fleet.recent_exits.items() if by_signal and at > since]
    interrupted = {*fleet.launches, *early} & fleet.registry.records.keys()
    await asyncio.gather(
        *(fleet.registry.observe(session_id, interrupted=True) for session_id in interrupted)
    )
    await end_agents(fleet, fleet.registry.live())
