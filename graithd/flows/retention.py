"""Purges deleted sessions and removes old messages, once their retention has passed."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from graithd.sessions.delete import purge
from graithd.state.fleet import Fleet
from graithd.state.sandbox_tools.caches import remove_unused_caches
from protocol.errors import GraithError

log = logging.getLogger(__name__)

INTERVAL = 60.0


async def run_retention(fleet: Fleet) -> None:
    while True:
        await remove_expired(fleet)
        config = fleet.settings.config
        limits = [limit / 2 for limit in (config.messages.max_age, config.delete.retention) if limit]
        await asyncio.sleep(max(0.5, min([INTERVAL, *limits])))


async def remove_expired(fleet: Fleet) -> None:
    """Purge the deleted sessions, and remove the messages, whose retention has passed.

    This also saves clock.json, retries any failed save of the session records, and removes the caches
    that no sandbox has used for long.
    """
    config, clock = fleet.settings.config, fleet.clock
    fleet.messages.retention = config.messages
    clock.save()
    cutoff = clock.cutoff(config.delete.retention)
    with _failure_logged():
        await fleet.registry.flush()
    with _failure_logged():
        await fleet.messages.prune(clock.cutoff(config.messages.max_age))
    with _failure_logged():
        await remove_unused_caches(fleet.paths, fleet.registry.undeleted())
    for record in fleet.registry.deleted() if config.delete.retention else []:
        # An earlier purge can take long, and this session may have been restored and deleted again meanwhile.
        session = fleet.sessions.get(record.id)
        if session and (deleted_at := session.record.deleted_at) and deleted_at.timestamp() <= cutoff:
            with _failure_logged():
                await purge(fleet, session)


@contextlib.contextmanager
def _failure_logged() -> Iterator[None]:
    try:
        yield
    except (GraithError, OSError) as error:
        log.error("housekeeping failed", extra={"error": error})
