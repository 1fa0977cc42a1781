"""Starts scheduled runs when they are due, and stops them at their time limit.

A run is saved before its session is created, so that no crash can start it twice.
"""

import asyncio
import contextlib
import logging
import secrets
import shutil
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from graithd.flows.schedules.cron import MAX_COUNTED_TICKS, was_clock_corrected, were_missed
from graithd.flows.schedules.file import StoredSchedule
from graithd.flows.schedules.outcomes import mark_ended, overlap_reason, sessions_of, time_left
from graithd.flows.schedules.retention import RunCleanup, put_to_sleep
from graithd.flows.schedules.store import ScheduleStore, schedule_owner
from graithd.sessions.create import create
from graithd.sessions.setup import end_setup
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import now
from graithd.state.registry import ChangedSessions
from graithd.state.services import Notify
from graithd.structs import replace
from protocol.durations import exact_duration
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.schedules import ScheduledRun, Trigger
from protocol.messages.sessions import Create, Environment

log = logging.getLogger(__name__)

MAX_SLEEP = (
    # The event loop's clock stands still while the machine sleeps, so the wall clock is read this often.
    15.0
)
FINISH_TIMEOUT = 30.0
STOP_TIMEOUT = 30.0
MIN_FREE_BYTES = 1 << 30
_WAKE_UP = ""  # This is put among the ids of changed sessions, to wake the scheduler's loop.

_Result = TypeVar("_Result")


class Scheduler:
    def __init__(self, fleet: Fleet) -> None:
        self.store = ScheduleStore(fleet)
        self._fleet = fleet
        self._cleanup = RunCleanup(fleet, self.store)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changes = ChangedSessions()
        # This holds the session ids of the runs that are being stopped at their time limit.
        self._stopping: set[str | None] = set()
        self._reported_waiting: set[str] = set()
        fleet.environments.on_keep = self._on_environment

    async def run_now(self, name: str, environment: Environment, notify: Notify) -> LiveSession:
        """Start a run at once, for `gr schedule run`, and return its session."""
        async with self.store.write_lock:
            entry = self.store.find(name)
            if reason := self._overlap_reason(entry):
                raise GraithError("overlap", f"{name} was not started: {reason}", "wait, or stop that")
            if reason := self.store.waiting_reason(name):
                if entry.fingerprint:
                    raise GraithError("waiting", f"{name} was not started: {reason}")
                await self.store.adopt_environment(name, environment, notify)
            task = await self._begin_run(self.store.find(name), "manual", notify)
        if isinstance(started := await task, GraithError):
            raise started
        return started

    async def run(self) -> None:
        self.store.recover_environments()
        with self._fleet.registry.subscribe() as self._changes:
            while True:
                pause = MAX_SLEEP
                for name in self.store.names:
                    try:
                        pause = min(pause, await asyncio.shield(self._spawn(self._advance(name))))
                    except GraithError as error:
                        log.error("a schedule is held up", extra={"schedule": name, "error": error})
                watched = {_WAKE_UP, *(run.session_id for run in self.store.open_runs)}
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause if self.store.names else None):
                        while watched.isdisjoint(await self._changes.take()):
                            pass

    async def finish(self) -> None:
        """Before the daemon exits, wait up to `FINISH_TIMEOUT` for runs that are being started or stopped.

        The next daemon would undo a half-created session.
        """
        deadline = time.monotonic() + FINISH_TIMEOUT
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def _spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _wake_up(self) -> None:
        self._changes.add(_WAKE_UP)

    def _on_environment(self) -> None:
        self.store.recover_environments()
        self._wake_up()

    async def _advance(self, name: str) -> float:
        """Stop a schedule's run if it is over its time limit, and start a new run if one is due.

        Return the seconds until the schedule needs to be looked at again.
        """
        async with self.store.write_lock:
            if name not in self.store.names:
                return MAX_SLEEP
            left = await self._enforce_time_limit(self.store.find(name))
            entry, moment = self.store.find(name), now()
            if was_clock_corrected(entry.seen, moment):
                entry = replace(entry, seen=moment)
            cron, environment = entry.cron, self.store.environment(name)
            if environment and not entry.fingerprint:
                entry = self.store.with_fingerprint(entry, environment)
            if not environment:
                self._report_waiting(entry)
            if environment and (ticks := cron.between(entry.seen, moment)):
                entry, missed = replace(entry, seen=moment), were_missed(ticks, moment)
                if missed:
                    reason = "the daemon was down or waiting, or the machine asleep"
                    if len(ticks) == MAX_COUNTED_TICKS:
                        reason += "; it stopped counting"
                    entry = entry.with_run(
                        ScheduledRun(at=ticks[0], outcome="missed", reason=reason, count=len(ticks))
                    )
                await self._tick(entry, "catch-up" if missed else "cron")
            else:
                await self.store.save(entry)
        due = cron.next_after(entry.seen) if environment else None
        return max(0.01, min(left, due.timestamp() - time.time() if due else MAX_SLEEP))

    def _report_waiting(self, entry: StoredSchedule) -> None:
        """Tell the person that a schedule cannot run because its environment variables were lost.

        This is done once, when the schedule first misses a run.
        """
        name, due = entry.plan.name, entry.cron.next_after(entry.seen)
        if due and due <= now() and name not in self._reported_waiting:
            self._reported_waiting.add(name)
            reason = self.store.waiting_reason(name)
            self._fleet.event_log.emit(
                schedule_owner(name), "schedule", f"is waiting: {reason}", status="error"
            )

    async def _enforce_time_limit(self, entry: StoredSchedule) -> float:
        """Stop a schedule's current run if its time is up, and return the seconds until the next look.

        A run is not stopped while a terminal is attached to one of its sessions.
        """
        fleet, timeout = self._fleet, entry.plan.timeout
        if not (run := next((run for run in entry.runs if run.outcome == "started"), None)):
            return MAX_SLEEP
        if was_clock_corrected(run.at, now()) and run.session_id not in self.store.starting:
            await self.store.save(entry.with_run_replaced(run, replace(run, at=now())))
            return 0
        if (left := time_left(fleet, run, timeout)) > 0:
            return left
        if any(session.viewers for session in sessions_of(fleet, run)):
            return MAX_SLEEP
        reason = f"it was stopped at its time limit of {exact_duration(timeout)}"
        await self.store.save(entry.with_run_replaced(run, mark_ended(fleet, run, "failed", reason)))
        text = f"stopped {run.session_name} at its time limit of {exact_duration(timeout)}"
        fleet.event_log.emit(schedule_owner(entry.plan.name), "schedule", text, status="error")
        self._stopping.add(run.session_id)
        stopping = self._spawn(self._stop_run(run))
        # A run that cannot be stopped holds up its schedule for `STOP_TIMEOUT` at most.
        waiting = self._spawn(asyncio.wait([stopping], timeout=STOP_TIMEOUT))
        waiting.add_done_callback(lambda _: self._stopping.discard(run.session_id))
        return MAX_SLEEP

    async def _stop_run(self, run: ScheduledRun) -> None:
        fleet = self._fleet
        await fleet.creations.cancel(
            lambda each: run.session_id in (each.session_id, each.caller), "its time limit had passed"
        )
        for session in sessions_of(fleet, run):
            try:
                async with session.locked(deleted=bool(session.record.deleted_at)):
                    await end_setup(session)
                    await put_to_sleep(session)
            except (GraithError, OSError) as error:
                log.error("cannot stop a scheduled run", extra={"session": session.name, "error": error})

    async def _tick(self, entry: StoredSchedule, trigger: Trigger) -> None:
        """Start a run of a schedule that is due, or record a skipped run if the last one is still busy."""
        if reason := self._overlap_reason(entry):
            skipped = ScheduledRun(at=now(), outcome="skipped", reason=reason, trigger=trigger)
            await self.store.save(entry.with_run(skipped))
        else:
            await self._begin_run(entry, trigger, _log)

    def _overlap_reason(self, entry: StoredSchedule) -> str | None:
        if not entry.runs_with_sessions:
            return None
        last = entry.runs_with_sessions[-1]
        if last.session_id in self._stopping:
            return f"{last.session_name} is being stopped"
        if last.ended_at and time_left(self._fleet, last, entry.plan.timeout) <= 0:
            return None
        return overlap_reason(self._fleet, last)

    async def _begin_run(
        self, entry: StoredSchedule, trigger: Trigger, notify: Notify
    ) -> asyncio.Task[LiveSession | GraithError]:
        """Save a new run, and return the task that creates its session.

        The session is created in a task because a fetch or a setup script can take minutes.
        """
        environment, id = self.store.environment(entry.plan.name), secrets.token_hex(4)
        assert environment
        number, request = self.store.next_session(entry, environment)
        run = ScheduledRun(
            at=now(), outcome="started", trigger=trigger, session_id=id, session_name=request.name
        )
        await self.store.save(replace(entry, number=number).with_run(run))
        self.store.starting.add(id)
        return self._spawn(self._create_session(entry, run, request, notify))

    async def _create_session(
        self, before: StoredSchedule, run: ScheduledRun, request: Create, notify: Notify
    ) -> LiveSession | GraithError:
        """Create a run's session and clean up after earlier runs. A failure is recorded, and returned."""
        fleet, name = self._fleet, before.plan.name
        try:
            if run.trigger != "manual" and shutil.disk_usage(fleet.paths.data).free < MIN_FREE_BYTES:
                raise GraithError("disk_full", "the disk has under 1 GiB free", "`gr purge` makes room")
            # A schedule always has live sessions, so a `TMPDIR` that they shared would never be emptied.
            session = await create(fleet, request, None, notify, run.session_id, has_own_tmp=True)
        except (GraithError, OSError) as error:
            is_repeat = before.runs and before.runs[-1].reason == str(error)
            if not (is_repeat or run.session_id in self._stopping):
                fleet.event_log.emit(
                    schedule_owner(name), "schedule", f"could not start: {error}", status="error"
                )
            failed = ScheduledRun(at=run.at, outcome="failed", reason=str(error), trigger=run.trigger)
            # The session exists, since it got as far as its setup, and has to be cleaned up later.
            if run.session_id in fleet.registry.records:
                failed = mark_ended(fleet, run, "failed", str(error))
            await self.store.amend(name, run, failed)
            return error if isinstance(error, GraithError) else from_os_error(error)
        finally:
            self.store.starting.remove(run.session_id)
            self._wake_up()
        await self._cleanup.clean_up(name, before.runs_with_sessions, notify)
        return session


def _log(notice: Notice) -> None:
    if notice.level == "warning":
        log.warning(notice.text)
