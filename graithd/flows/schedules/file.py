"""Reads and writes schedules.json.

A file that is damaged, newer or another program's raises an error. It is never read as empty, and so is never
overwritten.
"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from graithd.flows.schedules.cron import Cron, zone_of
from graithd.sessions.environment_fingerprint import EnvironmentFingerprint
from graithd.structs import replace
from protocol.errors import GraithError
from protocol.files import damaged_error, read_versioned, write_atomically
from protocol.messages.schedules import Plan, ScheduledRun

FORMAT = "graith-schedules"
VERSION = 1
MAX_HISTORY = 100


class StoredSchedule(msgspec.Struct, frozen=True):
    """A schedule and the history of its runs, as schedules.json holds them."""

    plan: Plan
    seen: Annotated[datetime, msgspec.Meta(tz=True)]  # Every tick up to this time has been handled.
    number: int = 0  # This is the number in the name of the schedule's latest session.
    runs: tuple[ScheduledRun, ...] = ()
    # The fingerprint recognizes the schedule's environment. A file from an earlier graith has none.
    fingerprint: EnvironmentFingerprint | None = None

    @property
    def cron(self) -> Cron:
        return Cron(self.plan.cron, zone_of(self.plan.timezone))

    @property
    def runs_with_sessions(self) -> list[ScheduledRun]:
        return [run for run in self.runs if run.session_id]

    def with_run(self, run: ScheduledRun) -> "StoredSchedule":
        return self._with_runs([*self.runs, run])

    def with_run_replaced(self, old: ScheduledRun, new: ScheduledRun) -> "StoredSchedule":
        return self._with_runs([new if run == old else run for run in self.runs])

    def _with_runs(self, runs: list[ScheduledRun]) -> "StoredSchedule":
        """Return a copy of the schedule with `runs` as its history, trimmed to `MAX_HISTORY`.

        If the last two runs started no session for the same reason, they become one entry with a count.
        """
        if len(runs) > 1 and _is_repeat(*runs[-2:]):
            last = runs.pop()
            runs[-1] = replace(runs[-1], count=runs[-1].count + last.count, ended_at=last.at)
        # Runs with and without a session are capped separately, so that skipped ticks never push out a run
        # whose session has yet to be cleaned up.
        alike = [run for run in runs if bool(run.session_id) == bool(runs[-1].session_id)]
        if len(alike) > MAX_HISTORY:
            runs.remove(alike[0])
        return replace(self, runs=tuple(runs))


def _is_repeat(one: ScheduledRun, other: ScheduledRun) -> bool:
    """Whether two runs both started no session for the same reason, and can be shown as one."""
    alike = (one.outcome, one.reason, one.trigger) == (other.outcome, other.reason, other.trigger)
    return alike and not (one.session_id or other.session_id)


class _SchedulesFile(msgspec.Struct):
    format: str
    version: int
    schedules: list[StoredSchedule]


def read_schedules(path: Path) -> dict[str, StoredSchedule]:
    stored = read_versioned(path, FORMAT, VERSION, _SchedulesFile)
    entries = {entry.plan.name: entry for entry in stored.schedules} if stored else {}
    for name, entry in entries.items():
        try:
            entry.cron.check(entry.seen)
        except GraithError as error:
            raise damaged_error(path, f"in {name}, {error.message}") from None
    return entries


def write_schedules(path: Path, entries: list[StoredSchedule]) -> None:
    """Save the schedules, or remove the file if there are none, so the next daemon loads no scheduler."""
    try:
        if entries:
            write_atomically(
                path, msgspec.json.encode(_SchedulesFile(FORMAT, VERSION, entries)), sole_writer=True
            )
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise GraithError("io", f"cannot save {path} ({error.strerror})", "nothing was changed") from None
