"""The way to the scheduler, which a daemon with no schedules neither imports nor runs."""

import asyncio
from typing import TYPE_CHECKING

from graithd.state.fleet import Fleet
from protocol.errors import GraithError

if TYPE_CHECKING:
    from graithd.flows.schedules.scheduler import Scheduler


class Scheduling:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scheduler: Scheduler | None = None
        self._opened = asyncio.Event()

    @property
    def waiting(self) -> list[str]:
        """The schedules that have no environment."""
        return self._scheduler.timetable.waiting if self._scheduler else []

    def resume(self) -> list[str]:
        """Returns warnings. A bad file holds up the schedules, and must not keep the agents' daemon away."""
        try:
            if self._fleet.paths.schedules.exists():
                self.open()
        except (GraithError, OSError) as error:
            return [f"no schedule runs: {error}"]
        return []

    def open(self) -> "Scheduler":
        if not self._scheduler:
            from graithd.flows.schedules.scheduler import Scheduler

            self._scheduler = Scheduler(self._fleet)
            self._opened.set()
        return self._scheduler

    async def follow_repository(self, old: str, new: str) -> None:
        """Point the schedules of a repository that has moved at its new path."""
        if self._scheduler:
            await self._scheduler.timetable.follow_repository(old, new)

    async def run(self) -> None:
        await self._opened.wait()
        await self.open().run()

    async def finish(self) -> None:
        if self._scheduler:
            await self._scheduler.finish()
