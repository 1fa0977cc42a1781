"""How much of the last few minutes a terminal has had output."""

import time

PERIOD = 30
PERIODS = 10


class Pulse:
    def __init__(self) -> None:
        self._beats: dict[int, int] = {}

    def beat(self) -> None:
        """At most once a second."""
        now = int(time.time() // PERIOD)
        self._beats = {period: count for period, count in self._beats.items() if period > now - PERIODS}
        self._beats[now] = self._beats.get(now, 0) + 1

    def shares(self) -> list[float]:
        """Oldest first."""
        now = int(time.time() // PERIOD)
        return [min(1, self._beats.get(now - age, 0) / PERIOD) for age in reversed(range(PERIODS))]
