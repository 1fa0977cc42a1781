"""Refreshes, in the background, the git status of the sessions that have been active."""

import asyncio
import time

from graithd.flows.head_watch import HeadWatch
from graithd.state.fleet import Fleet

POLL_DELAY = 1.0
REST_FACTOR = 9  # This gives git at most a tenth of a core, however large the repositories are.
CHECK_TIMEOUT = 5.0  # The other sessions do not wait for a tree that takes longer.


async def poll_git_statuses(fleet: Fleet) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(HeadWatch(fleet).run())
        tasks.create_task(_poll(fleet))


async def _poll(fleet: Fleet) -> None:
    while True:
        due = await fleet.git_checks_due.take()
        await asyncio.sleep(POLL_DELAY)
        for session in filter(None, map(fleet.sessions.get, due)):
            started = time.monotonic()
            await asyncio.wait([session.git_status.start_check()], timeout=CHECK_TIMEOUT)
            await asyncio.sleep(min(time.monotonic() - started, 1) * REST_FACTOR)
