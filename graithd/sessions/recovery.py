"""Brings the stored records in line with the real processes and folders when a daemon starts."""

import asyncio
import logging

from graithd.keeper.processes import end_processes
from graithd.sessions import launch, setup
from graithd.sessions.create import undo_create
from graithd.sessions.delete import abandon_delete, delete, purge, restore
from graithd.state.environment import git_marker
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import LaunchRecord, Record, UnfinishedOperation
from protocol.errors import GraithError

log = logging.getLogger(__name__)


async def recover(fleet: Fleet) -> None:
    """Adopt the agents that still run, resume setups, and finish or undo interrupted operations."""
    await asyncio.gather(*map(_find_agent, fleet.undeleted()))
    await asyncio.gather(*(setup.resume(each) for each in fleet.undeleted() if _was_setting_up(each.record)))
    unfinished = {
        each: each.record.unfinished for each in fleet.sessions.values() if _was_cut_short(each.record)
    }
    if unfinished:
        await end_processes({git_marker(session.id) for session in unfinished})
    for session, operation in unfinished.items():
        try:
            await _finish(fleet, session, operation)
        except (GraithError, OSError) as error:
            log.error("cannot finish an operation", extra={"session": session.id, "error": error})
    for session in fleet.undeleted():
        session.git_status.check_soon()


def _was_setting_up(record: Record) -> bool:
    return record.setup == "running" or (record.status == "creating" and record.began_setup)


def _was_cut_short(record: Record) -> bool:
    return bool(record.unfinished) or (record.status == "creating" and not record.began_setup)


async def _finish(fleet: Fleet, session: LiveSession, operation: UnfinishedOperation | None) -> None:
    """Finish the delete, restore or purge that the last daemon began on a session.

    An `operation` of None stands for a create, which is undone instead. A delete is undone too if the
    session's agent still runs.
    """
    match operation:
        case None:
            await undo_create(fleet, session)
        case "delete" if session.launch:
            # The agent still runs, and nobody is there to confirm that it should end.
            await abandon_delete(session)
        case "delete":
            await delete(fleet, session)
        case "restore":
            await restore(session)
        case "purge":
            await purge(fleet, session)


async def _find_agent(session: LiveSession) -> None:
    """Adopt the session's agent if the keeper still holds it, and otherwise record that it is gone."""
    record = session.record
    if not record.launch:
        return
    child = session.services.keeper.children.get(record.launch.id)
    if child and record.launch.token_hash:
        await launch.adopt(session, child)
    elif child:
        session.services.keeper.release(child)  # Its exit is on record already.
    elif record.status in ("creating", "running"):
        ended = LaunchRecord(record.launch.id, sandbox_level=record.launch.sandbox_level)
        await session.observe(status="stopped", interrupted=True, launch=ended)
