"""Stops and deletes the sessions of a schedule's old runs.

Nothing is purged here, so each session can be restored until `delete.retention` has passed.
"""

import asyncio
import os
from collections import defaultdict

from graithd.flows.schedules.outcomes import overlap_reason, session_of, was_resumed
from graithd.flows.schedules.store import ScheduleStore
from graithd.sessions.commits import SessionWork
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.stop import can_resume, end_agents
from graithd.sessions.unsaved_work import unsaved_work
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.structs import replace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.schedules import ScheduledRun

KEPT_RUNS = 5


class RunCleanup:
    def __init__(self, fleet: Fleet, store: ScheduleStore) -> None:
        self._fleet = fleet
        self._store = store
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def clean_up(self, name: str, earlier: list[ScheduledRun], notify: Notify) -> None:
        """Stop the unused sessions of a schedule's earlier runs, and delete the old ones with no work."""
        async with self._locks[name]:
            for age, run in enumerate(reversed(earlier), 1):
                try:
                    if age == 1 or ((session := session_of(self._fleet, run)) and session.launch):
                        await self._store.outputs.save(run)
                        await _stop_if_unused(self._fleet, run)
                    if age >= KEPT_RUNS and not (run.kept or run.deleted_at):
                        await self._store.outputs.save(run)
                        await self._store.amend(name, run, await _delete_if_no_work(self._fleet, run, notify))
                except (GraithError, OSError) as error:
                    notify(Notice(f"{run.session_name} is left as it is: {error}"))


async def _stop_if_unused(fleet: Fleet, run: ScheduledRun) -> None:
    """End the processes of the run's session, unless it is in use. Its files and conversation stay."""
    if session := _unused_session(fleet, run):
        async with session.locked():
            if _unused_session(fleet, run):
                await put_to_sleep(session)


async def put_to_sleep(session: LiveSession) -> None:
    """End a session's processes, and record it as asleep if its agent's conversation can be resumed.

    The caller holds the session's lock.
    """
    if launch := session.launch:
        launch.stopping = True
        await session.observe(asleep=can_resume(session))
    await end_agents([session])


async def _delete_if_no_work(fleet: Fleet, run: ScheduledRun, notify: Notify) -> ScheduledRun:
    """Delete a scheduled run's session if it is unused, has no work and has no child sessions.

    Return the run with `deleted_at` or `kept` set, or unchanged if the session is in use or gone.
    """
    if not (session := _unused_session(fleet, run)):
        return run
    if fleet.descendants(session) or await _has_work(session):
        return replace(run, kept=True)
    if not _unused_session(fleet, run):
        return run
    check_unshared(fleet, [session.record])
    await delete(fleet, session, notify)
    return replace(run, deleted_at=session.record.deleted_at)


def _unused_session(fleet: Fleet, run: ScheduledRun) -> LiveSession | None:
    """Return the session of a run that has ended, or None if it is deleted or in use.

    A session that was renamed, resumed or typed into has become the person's, and counts as in use.
    """
    if not (session := session_of(fleet, run)):
        return None
    record = session.record
    if record.deleted_at or record.name != run.session_name or not run.ended_at:
        return None
    in_use = session.viewers or session.monitor.activity.seen.typed_by_person
    return None if was_resumed(record, run) or in_use or overlap_reason(fleet, run) else session


async def _has_work(session: LiveSession) -> bool:
    """Whether the session has made commits or changed files.

    Git is asked afresh. If git fails, this raises an error, and so the session is not deleted.
    """
    record = session.record
    if not record.workspace.repo:
        return bool(os.listdir(record.workspace.path))
    work = SessionWork.of(session)
    if await unsaved_work(session):
        return True
    head, changes = await work.head_and_changes()
    return bool(changes.paths) or head != record.workspace.base_commit or bool(await work.commits_made())
