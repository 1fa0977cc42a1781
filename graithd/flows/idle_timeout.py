"""Stops agents that have sat at an empty prompt for their `idle_timeout`."""

import asyncio
import contextlib
import logging
import time

from graithd.keeper.processes import started_since
from graithd.sessions.stop import can_resume, end_agents
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from protocol.errors import GraithError

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 3600.0


class Idleness:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # When each began to be idle, by the loop's clock, which stands still while the machine sleeps.
        self._began: dict[str, tuple[float, float]] = {}  # With the `since` of its status then.

    async def run(self) -> None:
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = set(fleet.launches)
            while True:
                for session_id in changed:
                    self._note(session_id)
                left = {
                    key: began + self._timeout(key) - time.monotonic()
                    for key, (began, _) in self._began.items()
                }
                for session_id in [key for key, seconds in left.items() if seconds <= 0]:
                    try:
                        await self._put_to_sleep(session_id)
                    except GraithError as error:
                        log.error("cannot stop an idle agent", extra={"session": session_id, "error": error})
                changed = set()
                with contextlib.suppress(TimeoutError):
                    wait = max(0.1, min(left.values())) if left else None
                    changed = await asyncio.wait_for(changes.take(), wait)

    def _note(self, session_id: str) -> None:
        if not self._is_idle(session_id):
            self._began.pop(session_id, None)
            return
        since = self._fleet.monitor(session_id).memory.since
        if self._began.get(session_id, (0, None))[1] != since:
            self._began[session_id] = time.monotonic(), since

    def _is_idle(self, session_id: str) -> bool:
        fleet = self._fleet
        ready = session_id in fleet.launches and fleet.monitor(session_id).status == "ready"
        return ready and not fleet.console(session_id).viewers and self._timeout(session_id) > 0

    def _timeout(self, session_id: str) -> float:
        record = self._fleet.registry.records[session_id]
        if not can_resume(self._fleet, record):
            return 0
        agent = self._fleet.settings.config.agents[record.agent]
        return DEFAULT_TIMEOUT if agent.idle_timeout is None else agent.idle_timeout

    async def _put_to_sleep(self, session_id: str) -> None:
        fleet = self._fleet
        began = self._began.pop(session_id)
        if self._is_idle(session_id):
            async with fleet.locked(fleet.registry.records[session_id]) as record:
                if await self._nothing_to_lose(record) and fleet.monitor(session_id).memory.since == began[1]:
                    fleet.launches[session_id].stopping = True
                    await fleet.registry.observe(session_id, asleep=True)
                    await end_agents(fleet, [record])
        self._note(session_id)

    async def _nothing_to_lose(self, record: Record) -> bool:
        """What ran before the first turn is the agent's own. What came later may be a dev server."""
        fleet, monitor = self._fleet, self._fleet.monitor(record.id)
        if not (launch := fleet.launches.get(record.id)):
            return False
        first_turn_at = monitor.memory.seen.first_turn_at
        if first_turn_at and await started_since(launch.child.launch, launch.child.process, first_turn_at):
            return False
        pty = fleet.console(record.id).pty
        return self._is_idle(record.id) and monitor.at_empty_prompt and bool(pty and not pty.input.busy)
