"""Loads the scheduler at its first use, so that a daemon with no schedules neither imports nor runs it."""

import asyncio
from typing import TYPE_CHECKING

from graithd.state.fleet import Fleet
from protocol.errors import GraithError

if TYPE_CHECKING:
    from graithd.flows.schedules.scheduler import Scheduler


class LazyScheduler:
    """The daemon's handle on a scheduler that may not have been loaded yet."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scheduler: Scheduler | None = None
        self._opened = asyncio.Event()

    @property
    def waiting(self) -> list[str]:
        """The names of the schedules that cannot run, because their environment was lost."""
        return self._scheduler.store.waiting if self._scheduler else []

    def resume(self) -> list[str]:
        """Load the stored schedules, if there are any, and return warnings.

        A bad file is only a warning, because it must not keep the daemon from starting.
        """
        try:
            if self._fleet.paths.schedules.exists():
                self.open()
        except (GraithError, OSError) as error:
            return [f"no schedule runs: {error}"]
        return []

    def open(self) -> "Scheduler":
        """Return the scheduler, and load it first if need be."""
        if not self._scheduler:
            from graithd.flows.schedules.scheduler import Scheduler

            self._scheduler = Scheduler(self._fleet)
            self._opened.set()
        return self._scheduler

    async def follow_repository(self, old: str, new: str) -> None:
        """Point the schedules of a repository that has moved at its new path."""
        if self._scheduler:
            await self._scheduler.store.follow_repository(old, new)

    async def run(self) -> None:
        await self._opened.wait()
        await self.open().run()

    async def finish(self) -> None:
        if self._scheduler:
            await self._scheduler.finish()
