"""Purges deleted sessions and removes old messages, once their retention has passed."""

import asyncio
import logging

from graithd.sessions.delete import purge
from graithd.state.fleet import Fleet
from protocol.errors import GraithError

log = logging.getLogger(__name__)

INTERVAL = 60.0


async def keep_house(fleet: Fleet) -> None:
    while True:
        await sweep(fleet)
        config = fleet.settings.config
        limits = [limit / 2 for limit in (config.messages.max_age, config.delete.retention) if limit]
        await asyncio.sleep(max(0.5, min([INTERVAL, *limits])))


async def sweep(fleet: Fleet) -> None:
    """Remove all that has expired, and retry any failed save of the session records."""
    config, clock = fleet.settings.config, fleet.clock
    fleet.messages.retention = config.messages
    clock.save()
    cutoff = clock.cutoff(config.delete.retention)
    deleted = fleet.registry.deleted() if config.delete.retention else []
    expired = [
        fleet.sessions[record.id]
        for record in deleted
        if record.deleted_at and record.deleted_at.timestamp() <= cutoff
    ]
    pruning = fleet.messages.prune(clock.cutoff(config.messages.max_age))
    for chore in fleet.registry.flush(), pruning, *(purge(fleet, session) for session in expired):
        try:
            await chore
        except (GraithError, OSError) as error:
            log.error("housekeeping failed", extra={"error": error})
