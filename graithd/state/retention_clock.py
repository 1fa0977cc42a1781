"""Decides what is old enough to remove or stop, without trusting a jump of the wall clock.

The daemon cannot tell a clock that was set forward from a night with the machine off. Each is a gap: wall
time that it did not see pass. A gap counts towards an age only once the daemon has run for `CONFIRM_AFTER`
without the clock going back.
"""

import contextlib
import time
from pathlib import Path

import msgspec

from protocol.files import write_atomically

CONFIRM_AFTER = 12 * 3600.0
TOLERANCE = 60.0  # A smaller difference between the two clocks is taken for drift.
MAX_STEP = 300.0  # A resumed virtual machine can move the monotonic clock too.
MAX_GAPS = 100


class Gap(msgspec.Struct):
    """A span of wall time that the daemon did not see pass."""

    start: float
    end: float
    running_since: float = 0  # How many seconds the daemon has run since the gap.
    is_correction: bool = False  # The jump only undid an earlier step back, so it never counts as time.


class ClockReadings(msgspec.Struct):
    """What is known of the wall clock's jumps, as stored in clock.json."""

    wall: float  # The wall clock at the last reading.
    gaps: list[Gap] = []  # The gaps that do not count towards an age, oldest first.
    set_back_from: float = 0  # What the clock read just before it was last set back.

    def advance(self, wall: float, elapsed: float) -> None:
        """Record that the wall clock reads `wall`, after `elapsed` seconds of running since the last reading.

        A jump forward is added to `gaps`, a jump back shortens them, and those that have stood for
        `CONFIRM_AFTER` are dropped.
        """
        expected = self.wall + min(elapsed, MAX_STEP)
        for gap in self.gaps:
            gap.running_since += min(elapsed, MAX_STEP)
        if wall > expected + TOLERANCE:
            self.gaps.append(Gap(expected, wall, is_correction=expected < self.set_back_from <= wall))
        elif wall < expected - TOLERANCE:
            for gap in self.gaps:
                if wall < gap.end:
                    gap.end, gap.is_correction = wall, gap.is_correction and wall >= self.set_back_from
            self.set_back_from = expected
        doubtful = (gap for gap in self.gaps if gap.is_correction or gap.running_since < CONFIRM_AFTER)
        self.wall, self.gaps = wall, [gap for gap in doubtful if gap.start < gap.end]
        if len(self.gaps) > MAX_GAPS:
            self.gaps[1].start = self.gaps[0].start
            del self.gaps[0]

    def cutoff(self, age: float) -> float:
        moment = self.wall - age
        for gap in reversed(self.gaps):
            if moment < gap.end:
                moment -= gap.end - gap.start
        return moment


class RetentionClock:
    """Tells how old stored things are, without trusting a recent jump of the wall clock.

    A jump forward counts towards an age only once the daemon has run for `CONFIRM_AFTER` after it.
    """

    def __init__(self, path: Path, has_stored_items: bool) -> None:
        self._path = path
        self._read_at = time.monotonic()
        try:
            self._readings = msgspec.json.decode(path.read_bytes(), type=ClockReadings)
        except (OSError, msgspec.DecodeError):
            # With no readings, all the time since those items were stored is one gap.
            self._readings = ClockReadings(0 if has_stored_items else time.time())

    def cutoff(self, age: float) -> float:
        """Return the wall time before which any event is surely at least `age` seconds old."""
        self._take_reading()
        return self._readings.cutoff(age)

    def save(self) -> None:
        """Write the time and the wall clock's known jumps to clock.json, and ignore a failure.

        After a lost write the next daemon only distrusts more of the time that has passed.
        """
        self._take_reading()
        with contextlib.suppress(OSError):
            write_atomically(self._path, msgspec.json.encode(self._readings), sync=False, sole_writer=True)

    def _take_reading(self) -> None:
        before, self._read_at = self._read_at, time.monotonic()
        self._readings.advance(time.time(), self._read_at - before)
