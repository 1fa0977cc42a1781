"""Tracks the creates and setups that are under way, so that another request can end them."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from protocol.errors import GraithError
from protocol.messages import Notice

_Result = TypeVar("_Result")


class Creation:
    """One `gr new` or `gr fork` that is under way.

    Cancelling it interrupts only the steps given to `run`, and never the clean-up that follows.
    """

    def __init__(self, name: str, session_id: str, caller: str | None) -> None:
        self.name, self.session_id, self.caller = name, session_id, caller
        self.ended = asyncio.Event()
        self._step: asyncio.Task[Any] | None = None
        self._reason = ""

    async def run(self, step: Coroutine[Any, Any, _Result]) -> _Result:
        """Await a slow step of creating the session. After a `cancel`, this raises `GraithError`."""
        if self._reason:
            step.close()
        else:
            self._step = task = asyncio.create_task(step)
            try:
                result = await task
                if not self._reason:
                    return result
            except asyncio.CancelledError:
                if not self._reason:
                    raise
        raise GraithError("cancelled", f"{self.name} was not created, since {self._reason}")

    async def cancel(self, reason: str) -> None:
        """Cancel the creation, and wait until everything that it made has been removed."""
        if not self._reason:
            self._reason = reason
            if self._step:
                self._step.cancel()
        await self.ended.wait()


class Creations:
    """The `gr new` and `gr fork` requests that are under way."""

    def __init__(self) -> None:
        self._current: list[Creation] = []

    def __iter__(self) -> Iterator[Creation]:
        return iter(self._current)

    @contextlib.contextmanager
    def track(self, name: str, session_id: str, caller: str | None) -> Iterator[Creation]:
        self._current.append(creation := Creation(name, session_id, caller))
        try:
            yield creation
        finally:
            self._current.remove(creation)
            creation.ended.set()

    async def cancel(self, matches: Callable[[Creation], bool], reason: str) -> None:
        await asyncio.gather(*(each.cancel(reason) for each in self._current if matches(each)))

    async def finish(self, timeout: float) -> None:
        """Wait up to `timeout` for the creations to end before the daemon exits, and cancel the rest."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._current:
                    await self._current[0].ended.wait()
        await self.cancel(lambda _: True, "the daemon is restarting or stopping")


# After a setup is cut short, the agent starts at once, stays stopped, or is left to the next daemon.
Interruption = Literal["start_agent", "stop", "hand_over"]


@dataclass
class SetupRun:
    """A running `setup` script. The daemon owns it, and clients only follow its output."""

    task: asyncio.Task[None] = field(init=False)
    followers: list[Callable[[Notice], None]] = field(default_factory=list)
    interruption: Interruption | None = None
    failure: str = ""  # Why the script failed.
    last_output: str = ""  # The end of what a failed script printed.
    launch_error: GraithError | None = None

    async def end(self, interruption: Interruption) -> None:
        """End the setup script early, and wait until that is done.

        `interruption` says whether the agent then starts, stays stopped, or is left to the next daemon. An
        earlier "stop" wins over any later request.
        """
        if self.interruption != "stop":
            self.interruption = interruption
        await asyncio.wait([self.task])
