"""Measures how much of the last five minutes a terminal has had output."""

import time

PERIOD = 30
PERIODS = 10


class OutputRate:
    def __init__(self) -> None:
        self._active_seconds: dict[int, int] = {}

    def record_output(self) -> None:
        """Count the current second as one with output. Call this at most once a second."""
        now = int(time.time() // PERIOD)
        self._active_seconds = {
            period: count for period, count in self._active_seconds.items() if period > now - PERIODS
        }
        self._active_seconds[now] = self._active_seconds.get(now, 0) + 1

    def active_fractions(self) -> list[float]:
        """Return the fraction of seconds with output in each recent `PERIOD` seconds, oldest first."""
        now = int(time.time() // PERIOD)
        return [min(1, self._active_seconds.get(now - age, 0) / PERIOD) for age in reversed(range(PERIODS))]
