"""Makes the records and the world agree again, when a daemon starts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from graithd.keeper.processes import end_processes
from graithd.sessions import launch, setup
from graithd.sessions.create import undo_create
from graithd.sessions.delete import abandon_delete, delete, purge, restore
from graithd.state.environment import git_marker
from graithd.state.fleet import Fleet
from graithd.state.records import LaunchRecord, Record
from protocol.errors import GraithError

log = logging.getLogger(__name__)

# A create is undone, since its environment is gone. The rest are carried through.
_FINISH: dict[str | None, Callable[[Fleet, Record], Awaitable[object]]] = {
    None: undo_create,
    "delete": delete,
    "restore": restore,
    "purge": purge,
}


async def recover(fleet: Fleet) -> None:
    await asyncio.gather(*(_find_agent(fleet, record) for record in fleet.registry.live()))
    setting_up = [
        r for r in fleet.registry.live() if r.setup == "running" or (r.status == "creating" and r.began_setup)
    ]
    await asyncio.gather(*(setup.resume(fleet, record) for record in setting_up))
    unfinished = [
        r
        for r in fleet.registry.records.values()
        if r.unfinished or (r.status == "creating" and not r.began_setup)
    ]
    if unfinished:
        await end_processes({git_marker(record.id) for record in unfinished})
    for record in unfinished:
        try:
            if record.unfinished == "delete" and record.id in fleet.launches:
                await abandon_delete(fleet, record)  # Nobody is there to say that its agent should still end.
            else:
                await _FINISH[record.unfinished](fleet, record)
        except (GraithError, OSError) as error:
            log.error("cannot finish an operation", extra={"session": record.id, "error": error})
    for record in fleet.registry.live():
        fleet.trees.check_soon(record.id)


async def _find_agent(fleet: Fleet, record: Record) -> None:
    if not record.launch:
        return
    child = fleet.keeper.children.get(record.launch.id)
    if child and record.launch.token_hash:
        await launch.adopt(fleet, record.id, child)
    elif child:
        fleet.keeper.release(child)  # Its exit is on record already.
    elif record.status in ("creating", "running"):
        await fleet.registry.observe(
            record.id, status="stopped", interrupted=True, launch=LaunchRecord(record.launch.id)
        )
