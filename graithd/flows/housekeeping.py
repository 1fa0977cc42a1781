"""Removes what has outlived its retention."""

import asyncio
import logging

from graithd.sessions.delete import purge
from graithd.sessions.fleet import Fleet
from graithd.sessions.records import now
from graithd.sessions.views import purge_time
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
    fleet.messages.retention = fleet.settings.config.messages
    expired = [r for r in fleet.registry.deleted() if (due := purge_time(fleet, r)) and due <= now()]
    for chore in fleet.registry.flush(), fleet.messages.prune(), *(purge(fleet, r) for r in expired):
        try:
            await chore
        except (GraithError, OSError) as error:
            log.error("housekeeping failed", extra={"error": error})
