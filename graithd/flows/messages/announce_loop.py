"""Delivers the announcements of messages that had to wait for an empty prompt."""

import asyncio
import contextlib

from graithd.agents.activity import AT_PROMPT
from graithd.flows.messages.announce import deliver
from graithd.state.fleet import Fleet

RETRY = 0.5  # While only a draft, or somebody's typing, is in the way.


async def run_couriers(fleet: Fleet) -> None:
    with fleet.registry.subscribe() as changes:
        due = set(fleet.launches)
        while True:
            monitors = {key: fleet.monitor(key) for key in due & fleet.launches.keys()}
            due = {
                key
                for key, m in monitors.items()
                if m.memory.mail_depth is not None and m.status in AT_PROMPT
            }
            await asyncio.gather(*(deliver(fleet, fleet.registry.records[key]) for key in due))
            with contextlib.suppress(TimeoutError):
                due |= await asyncio.wait_for(changes.take(), RETRY if due else None)
