"""What each running session takes of the machine. It is measured only while somebody is looking."""

import asyncio
import time
from collections.abc import AsyncGenerator

from graithd.keeper.processes import measure_trees
from graithd.state.fleet import Fleet
from protocol.messages.watching import Loads, SessionLoad

FIRST_PAUSE = 0.5
PAUSE = 2.0
REST_FACTOR = 150  # So that it takes under 1% of a core, however many processes the machine has.


async def follow_loads(fleet: Fleet) -> AsyncGenerator[Loads, None]:
    before: dict[int, float] = {}
    before_at = 0.0
    while True:
        pids = {session: session.launch.child.pid for session in fleet.sessions.values() if session.launch}
        (used, cost), at = await asyncio.to_thread(_sample, list(pids.values())), time.monotonic()
        loads = {}
        for session, pid in pids.items():
            if pid in used and session.launch:
                seconds, memory = used[pid]
                cpu = round(100 * max(0, seconds - before[pid]) / (at - before_at)) if pid in before else None
                loads[session.id] = SessionLoad(cpu, memory, session.console.output_rate.active_fractions())
        yield Loads(loads)
        await asyncio.sleep(max(PAUSE, cost * REST_FACTOR) if before_at else FIRST_PAUSE)
        before, before_at = {pid: seconds for pid, (seconds, _) in used.items()}, at


def _sample(pids: list[int]) -> tuple[dict[int, tuple[float, int]], float]:
    began = time.thread_time()
    return measure_trees(pids), time.thread_time() - began
