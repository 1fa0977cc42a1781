"""Works out the ticks of a cron line, which are the moments at which a schedule is due.

Ticks are in UTC, because a local time can occur twice.
"""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from protocol.errors import GraithError

MAX_LINE_CHARS = 500
MAX_COUNTED_TICKS = 1000
MAX_LATENESS = timedelta(minutes=1)
CLOCK_CORRECTION = timedelta(hours=3)
LOCAL_ZONE_FILE = "/etc/localtime"

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_HINT = f"give minute, hour, day, month and weekday, as in '30 9 * * mon-fri', or {', '.join(_NICKNAMES)}"


def zone_of(tz: str | None) -> tzinfo:
    """Return the time zone that a value of TZ names, or the machine's own if there is no value.

    The machine's zone is read at each call, because a laptop travels.
    """
    name = (tz or LOCAL_ZONE_FILE).removeprefix(":")
    if not (tz or os.path.exists(name)):
        return UTC
    try:
        if not (os.path.isabs(name) and os.path.isfile(name)):
            return ZoneInfo(name)
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file)
    except (KeyError, ValueError, OSError):
        hint = "set TZ to a name such as Europe/Paris"
        raise GraithError("invalid", f"the time zone {name[:80]!r} is not known", hint) from None


class Cron(NamedTuple):
    """A cron line, and the time zone in which it is read."""

    line: str
    zone: tzinfo

    def check(self, now: datetime) -> None:
        """Raise `GraithError` if the cron line is too long, is malformed or names a day that never comes."""
        if len(self.line) > MAX_LINE_CHARS:
            raise GraithError("too_large", f"a cron line can have at most {MAX_LINE_CHARS} characters")
        try:
            first = self.next_after(now)
        except (CronSimError, AssertionError) as error:  # cronsim asserts on a step after `5L` or `5#2`.
            cause = f"{self.line!r} is not a cron line ({str(error).lower() or 'bad day-of-week'})"
            raise GraithError("invalid", cause, _HINT) from None
        if not first:
            raise GraithError("invalid", f"{self.line!r} names a day that never comes")

    def next_after(self, moment: datetime) -> datetime | None:
        return next(self._ticks(moment), None)

    def between(self, after: datetime, until: datetime) -> list[datetime]:
        """Return the times that match the cron line, later than `after` and up to `until`.

        At most `MAX_COUNTED_TICKS` are returned.
        """
        return list(islice(takewhile(lambda tick: tick <= until, self._ticks(after)), MAX_COUNTED_TICKS))

    def _ticks(self, after: datetime) -> Iterator[datetime]:
        for local in CronSim(_NICKNAMES.get(self.line.lower(), self.line), after.astimezone(self.zone)):
            # In an hour that repeats, cronsim can answer with a time in its first pass.
            if (tick := local.astimezone(UTC)) > after:
                yield (after := tick)


def were_missed(ticks: list[datetime], now: datetime) -> bool:
    """Whether a schedule is late for `ticks`, the times at which it has been due since it was last handled.

    It is late if there are several, or if the only one is more than `MAX_LATENESS` ago.
    """
    return len(ticks) > 1 or now - ticks[0] > MAX_LATENESS


def was_clock_corrected(seen: datetime, now: datetime) -> bool:
    """Whether the clock has gone back so far since it read `seen` that it must have been wrong then.

    After a small step back, a schedule waits for the clock to catch up, so that no run is repeated. After a
    large step, waiting would hold the schedule up for too long.
    """
    return seen - now > CLOCK_CORRECTION
