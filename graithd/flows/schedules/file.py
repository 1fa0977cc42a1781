"""schedules.json. One that is damaged, newer or foreign is never overwritten, and never read as empty."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from graithd.flows.schedules.cron import Cron, zone_of
from graithd.sessions.environment_fingerprint import Fingerprint
from graithd.structs import replace
from protocol.errors import GraithError
from protocol.files import damaged_error, read_versioned, write_atomically
from protocol.messages.schedules import Plan, ScheduledRun

FORMAT = "graith-schedules"
VERSION = 1
MAX_HISTORY = 100


class StoredSchedule(msgspec.Struct, frozen=True):
    plan: Plan
    seen: Annotated[datetime, msgspec.Meta(tz=True)]  # Every tick up to here has been dealt with.
    number: int = 0  # In the name of its latest session.
    runs: tuple[ScheduledRun, ...] = ()
    fingerprint: Fingerprint | None = None  # Of its environment. An earlier graith stored none.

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
        if len(runs) > 1 and _is_repeat(*runs[-2:]):
            last = runs.pop()
            runs[-1] = replace(runs[-1], count=runs[-1].count + last.count, ended_at=last.at)
        # Counted apart, so that ticks which started nothing never push out a session that needs tidying.
        alike = [run for run in runs if bool(run.session_id) == bool(runs[-1].session_id)]
        if len(alike) > MAX_HISTORY:
            runs.remove(alike[0])
        return replace(self, runs=tuple(runs))


def _is_repeat(one: ScheduledRun, other: ScheduledRun) -> bool:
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
    """With none there is no file, and so the next daemon loads nothing for them."""
    try:
        if entries:
            write_atomically(
                path, msgspec.json.encode(_SchedulesFile(FORMAT, VERSION, entries)), sole_writer=True
            )
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise GraithError("io", f"cannot save {path} ({error.strerror})", "nothing was changed") from None
