"""Measures the CPU and memory use of each running session, but only while a client is watching."""

import asyncio
import time
from collections.abc import AsyncGenerator

from graithd.keeper.processes import measure_trees
from graithd.state.fleet import Fleet
from protocol.messages.watching import Loads, SessionLoad

FIRST_INTERVAL = 0.5
INTERVAL = 2.0
REST_FACTOR = 150  # This keeps measuring under 1% of a core, however many processes the machine has.


async def follow_resource_usage(fleet: Fleet) -> AsyncGenerator[Loads, None]:
    cpu_before: dict[int, float] = {}
    sampled_before = 0.0
    while True:
        pids = {session: session.launch.child.pid for session in fleet.sessions.values() if session.launch}
        (used, cost), at = await asyncio.to_thread(_sample, list(pids.values())), time.monotonic()
        loads = {}
        for session, pid in pids.items():
            if pid in used and session.launch:
                seconds, memory = used[pid]
                cpu = (
                    round(100 * max(0, seconds - cpu_before[pid]) / (at - sampled_before))
                    if pid in cpu_before
                    else None
                )
                loads[session.id] = SessionLoad(cpu, memory, session.console.output_rate.active_fractions())
        yield Loads(loads)
        await asyncio.sleep(max(INTERVAL, cost * REST_FACTOR) if sampled_before else FIRST_INTERVAL)
        cpu_before, sampled_before = {pid: seconds for pid, (seconds, _) in used.items()}, at


def _sample(pids: list[int]) -> tuple[dict[int, tuple[float, int]], float]:
    """Return the CPU seconds and memory of each process tree, and the CPU seconds that measuring took."""
    began = time.thread_time()
    return measure_trees(pids), time.thread_time() - began
