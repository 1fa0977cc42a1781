"""The owner of the schedules. A run is on disk before its session is made, so no crash starts it twice."""

import asyncio
import contextlib
import itertools
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from graithd.flows import scheduled_runs as runs
from graithd.flows.cron import MOST_COUNTED, was_corrected, were_missed
from graithd.flows.schedule_file import HISTORY, Entry, read_schedules, write_schedules
from graithd.sessions.create import create, plan_session
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.naming import MAX_NAME, check_name
from graithd.sessions.records import now
from graithd.sessions.registry import Changes
from protocol.config.load import nearest
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.messaging import HUMAN
from protocol.messages.schedules import Plan, Run, Schedule, Trigger
from protocol.messages.sessions import Environment

log = logging.getLogger(__name__)

NAP = 15.0  # The loop's clock stands still while the machine sleeps, so the wall's is looked at this often.
KEPT = 5
FINISH_TIMEOUT = 30.0
_ROOM_FOR_NUMBER = 10
_NUDGE = ""  # Among the ids of the sessions that changed.

_Result = TypeVar("_Result")


class Scheduler:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._entries = read_schedules(fleet.paths.schedules)
        self._writing = asyncio.Lock()  # Held from reading an entry until its successor is saved.
        self._tidying: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._starting: set[str | None] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changes = Changes()
        fleet.environments.on_keep = self._nudge

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    @property
    def waiting(self) -> list[str]:
        return [name for name in self._entries if not self._environment(name)]

    def find(self, name: str) -> Entry:
        if entry := self._entries.get(name):
            return self._settled(entry)
        hint = nearest(name, self._entries) or "`gr schedule list` shows them"
        raise GraithError("not_found", f"no schedule is named {name!r}", hint)

    def view(self, name: str) -> Schedule:
        entry = self.find(name)
        return Schedule(
            **asdict(entry.plan),
            next_run_at=entry.cron.next_after(entry.seen),
            waiting=not self._environment(name),
            last_run=entry.runs[-1] if entry.runs else None,
        )

    async def add(self, plan: Plan, environment: Environment, notify: Notify) -> None:
        check_name(plan.name, "schedule", MAX_NAME - _ROOM_FOR_NUMBER)
        self._check_name_is_free(plan.name)
        entry = Entry(replace(plan, cron=" ".join(plan.cron.split())), now())
        entry.cron.check(entry.seen)
        request = runs.request_for(plan, self._next_session(entry)[1], environment)
        record = (await plan_session(self._fleet, request, None, notify)).record
        # The folder that this was typed in may be a worktree that goes, and HEAD is that folder's.
        place = record.workspace
        base = (place.base_branch or place.base_commit) if plan.base == "HEAD" else plan.base
        plan = replace(
            entry.plan, agent=record.agent, repo=place.repo.path if place.repo else None, base=base
        )
        async with self._writing:
            self._check_name_is_free(plan.name)
            await self._save(plan.name, Entry(plan, now()))
            self._fleet.environments.keep(_owner(plan.name), environment)

    async def remove(self, name: str) -> None:
        async with self._writing:
            self.find(name)
            await self._save(name, None)
            self._fleet.environments.keep(_owner(name), None)

    async def run_now(self, name: str, environment: Environment, notify: Notify) -> str:
        """Returns the id of the session."""
        async with self._writing:
            entry = self.find(name)
            if obstacle := self._obstacle(entry):
                raise GraithError("overlap", f"{name} was not started: {obstacle}", "wait, or stop that")
            if not self._fleet.environments.get(_owner(name)):
                self._fleet.environments.keep(_owner(name), environment)
            task = await self._begin(entry, "manual", notify)
        if isinstance(started := await task, GraithError):
            raise started
        return started

    async def run(self) -> None:
        with self._fleet.registry.subscribe() as self._changes:
            while True:
                pause = NAP
                for name in self.names:
                    try:
                        pause = min(pause, await asyncio.shield(self._spawn(self._attend(name))))
                    except GraithError as error:
                        log.error("a schedule is held up", extra={"schedule": name, "error": error})
                open_runs = (r for e in self._entries.values() for r in e.runs if r.outcome == "started")
                watched = {_NUDGE, *(run.session_id for run in open_runs)}
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause if self._entries else None):
                        while watched.isdisjoint(await self._changes.take()):
                            pass

    async def finish(self) -> None:
        """The daemon is leaving. A session that is half made would be undone by the next."""
        deadline = time.monotonic() + FINISH_TIMEOUT
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def _spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _nudge(self) -> None:
        self._changes.add(_NUDGE)

    async def _attend(self, name: str) -> float:
        """Returns the seconds until its next tick."""
        async with self._writing:
            if name not in self._entries:
                return NAP
            entry, moment = self.find(name), now()
            if was_corrected(entry.seen, moment):
                entry = replace(entry, seen=moment)
            cron, has_environment = entry.cron, bool(self._environment(name))
            if has_environment and (ticks := cron.between(entry.seen, moment)):
                entry, missed = replace(entry, seen=moment), were_missed(ticks, moment)
                if missed:
                    reason = "the daemon was down or waiting, or the machine asleep"
                    reason += "; it stopped counting" if len(ticks) == MOST_COUNTED else ""
                    entry = entry.adding(Run(at=ticks[0], outcome="missed", reason=reason, count=len(ticks)))
                await self._tick(entry, "catch-up" if missed else "cron")
            else:
                await self._save(name, entry)
        due = cron.next_after(entry.seen) if has_environment else None
        return max(0.01, due.timestamp() - time.time()) if due else NAP

    async def _tick(self, entry: Entry, trigger: Trigger) -> None:
        if reason := self._obstacle(entry):
            skipped = Run(at=now(), outcome="skipped", reason=reason, trigger=trigger)
            await self._save(entry.plan.name, entry.adding(skipped))
        else:
            await self._begin(entry, trigger, _log)

    def _settled(self, entry: Entry) -> Entry:
        for run in entry.runs:
            is_open = run.outcome == "started" and run.session_id not in self._starting
            if is_open and (end := runs.ending(self._fleet, run, bool(entry.plan.prompt))):
                entry = entry.changing(run, replace(run, outcome=end[0], reason=end[1], ended_at=now()))
        return entry

    def _obstacle(self, entry: Entry) -> str | None:
        return runs.obstacle(self._fleet, earlier[-1]) if (earlier := entry.with_sessions) else None

    async def _begin(self, entry: Entry, trigger: Trigger, notify: Notify) -> asyncio.Task[str | GraithError]:
        """The session is made in a task, since a fetch or a setup script can take minutes."""
        name, (number, session) = entry.plan.name, self._next_session(entry)
        environment, session_id = self._environment(name), secrets.token_hex(4)
        assert environment
        run = Run(at=now(), outcome="started", trigger=trigger, session_id=session_id, session_name=session)
        await self._save(name, replace(entry, number=number).adding(run))
        self._starting.add(session_id)
        return self._spawn(self._start(entry, run, environment, notify))

    async def _start(
        self, before: Entry, run: Run, environment: Environment, notify: Notify
    ) -> str | GraithError:
        fleet, name = self._fleet, before.plan.name
        try:
            request = runs.request_for(before.plan, run.session_name or name, environment)
            session_id = await create(fleet, request, None, notify, run.session_id)
        except (GraithError, OSError) as error:
            if not (before.runs and before.runs[-1].reason == str(error)):
                fleet.journal.emit(_owner(name), "schedule", f"could not start: {error}", status="error")
            await self._amend(
                name, run, Run(at=run.at, outcome="failed", reason=str(error), trigger=run.trigger)
            )
            return error if isinstance(error, GraithError) else from_os_error(error)
        finally:
            self._starting.remove(run.session_id)
            self._nudge()
        async with self._tidying[name]:
            await self._tidy(name, before.with_sessions, notify)
        return session_id

    async def _tidy(self, name: str, earlier: list[Run], notify: Notify) -> None:
        fleet = self._fleet
        for age, run in enumerate(reversed(earlier), 1):
            try:
                if age == 1 or run.session_id in fleet.launches:
                    await runs.retire(fleet, run)
                if age >= KEPT and not (run.kept or run.deleted_at):
                    await self._amend(name, run, await runs.clear_away(fleet, run, notify))
                if age >= HISTORY - 1:
                    await runs.forget(fleet, run)
            except (GraithError, OSError) as error:
                notify(Notice(f"{run.session_name} is left as it is: {error}"))

    async def _amend(self, name: str, old: Run, new: Run) -> None:
        async with self._writing:
            if entry := self._entries.get(name):
                try:
                    await self._save(name, entry.changing(old, new))
                except GraithError as error:
                    log.error(error.message)

    async def _save(self, name: str, entry: Entry | None) -> None:
        if entry != self._entries.get(name):
            entries = {key: each for key, each in (self._entries | {name: entry}).items() if each}
            await asyncio.to_thread(write_schedules, self._fleet.paths.schedules, list(entries.values()))
            self._entries = entries

    def _environment(self, name: str) -> Environment | None:
        return self._fleet.environments.get(_owner(name)) or self._fleet.environments.get(HUMAN)

    def _next_session(self, entry: Entry) -> tuple[int, str]:
        taken = {record.name for record in self._fleet.registry.records.values()}
        choices = ((n, f"{entry.plan.name}-{n}") for n in itertools.count(entry.number + 1))
        return next(choice for choice in choices if choice[1] not in taken)

    def _check_name_is_free(self, name: str) -> None:
        if name in self._entries:
            hint = "remove it, or choose another name"
            raise GraithError("name_in_use", f"a schedule named {name!r} exists already", hint)


def _owner(name: str) -> str:
    """No session's name or id has a colon."""
    return f"schedule:{name}"


def _log(notice: Notice) -> None:
    if notice.level == "warning":
        log.warning(notice.text)
