"""Stops agents that have sat at an empty prompt for their `idle_timeout`."""

import asyncio
import contextlib
import logging
import time

from graithd.keeper.processes import started_since
from graithd.sessions.stop import can_resume, end_agents
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from protocol.errors import GraithError

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 3600.0


async def has_started_processes(session: LiveSession) -> bool:
    """Whether a process that the agent has started is still running.

    A process from before the first turn is part of the agent itself. A later one may be a dev server.
    """
    launch, first_turn_at = session.launch, session.monitor.activity.seen.first_turn_at
    if not (launch and first_turn_at):
        return False
    return bool(await started_since(launch.child.launch, launch.child.process, first_turn_at))


class IdleTimeouts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # Each idle session has two times here. The first is when it became idle, by the monotonic clock,
        # which stands still while the machine sleeps. The second is the `since` of its status at that moment,
        # which changes if the agent takes another turn.
        self._idle_since: dict[LiveSession, tuple[float, float]] = {}
        fleet.registry.on_remove.append(self._forget)

    async def run(self) -> None:
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = {session.id for session in fleet.running()}
            while True:
                for session in filter(None, map(fleet.sessions.get, changed)):
                    self._track(session)
                seconds_left = {
                    each: began + self._timeout(each) - time.monotonic()
                    for each, (began, _) in self._idle_since.items()
                }
                for session in [each for each, seconds in seconds_left.items() if seconds <= 0]:
                    try:
                        await self._put_to_sleep(session)
                    except GraithError as error:
                        log.error("cannot stop an idle agent", extra={"session": session.id, "error": error})
                changed = set()
                with contextlib.suppress(TimeoutError):
                    wait = max(0.1, min(seconds_left.values())) if seconds_left else None
                    changed = await asyncio.wait_for(changes.take(), wait)

    def _track(self, session: LiveSession) -> None:
        """Note when the session became idle, or forget that time if it is no longer idle."""
        if not self._is_idle(session):
            self._idle_since.pop(session, None)
            return
        since = session.monitor.activity.since
        if self._idle_since.get(session, (0, None))[1] != since:
            self._idle_since[session] = time.monotonic(), since

    def _is_idle(self, session: LiveSession) -> bool:
        is_ready = bool(session.launch) and session.monitor.status == "ready"
        return is_ready and not session.viewers and self._timeout(session) > 0

    def _timeout(self, session: LiveSession) -> float:
        """Return the session's idle timeout in seconds, or 0 if it must never be stopped for idling."""
        if not can_resume(session):
            return 0
        agent = session.config.agents[session.record.agent]
        return DEFAULT_TIMEOUT if agent.idle_timeout is None else agent.idle_timeout

    async def _put_to_sleep(self, session: LiveSession) -> None:
        began = self._idle_since.pop(session, None)
        if began and self._is_idle(session):
            async with session.locked():
                if (
                    await self._is_safe_to_stop(session)
                    and session.launch
                    and session.monitor.activity.since == began[1]
                ):
                    session.launch.stopping = True
                    await session.observe(asleep=True)
                    await end_agents([session])
        self._track(session)

    async def _is_safe_to_stop(self, session: LiveSession) -> bool:
        """Whether stopping the agent would lose neither a draft nor a process that it has started."""
        if await has_started_processes(session):
            return False
        return self._is_idle(session) and session.input.is_free

    def _forget(self, session_id: str) -> None:
        self._idle_since = {
            session: began for session, began in self._idle_since.items() if session.id != session_id
        }
