"""What a handler is given, and how a request finds its handler."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from graithd.flows.merge.check import Trials
from graithd.flows.merge.conflicts import Radar
from graithd.flows.merge.queue import MergeQueue
from graithd.flows.schedules.start import Scheduling
from graithd.flows.status_bars import StatusBars
from graithd.state.fleet import Fleet
from graithd.terminal.viewers import Outlet
from protocol.messages import Message, Notice, Request
from protocol.messages.messaging import HUMAN
from protocol.paths import tilde


class Lifecycle(Protocol):
    def stop(self) -> None: ...
    async def restart(self, python: str) -> list[str]: ...


class Attachment(Protocol):
    def receive(self, item: Message | bytes) -> None: ...
    def drained(self) -> None: ...
    def close(self) -> None: ...


class Peer(Outlet, Protocol):
    attachment: Attachment | None
    closed: bool
    waiting: bool  # See `Route.waits`.
    on_close: list[Callable[[], None]]
    piped: bool  # It comes from inside the agent's own sandbox, which allows no socket.

    async def drain(self) -> None:
        """Wait until the client has read most of what it was sent."""


class Services(NamedTuple):
    fleet: Fleet
    bars: StatusBars
    lifecycle: Lifecycle
    radar: Radar
    scheduling: Scheduling
    trials: Trials
    queue: MergeQueue


@dataclass
class Call:
    fleet: Fleet
    bars: StatusBars
    lifecycle: Lifecycle
    radar: Radar
    scheduling: Scheduling
    trials: Trials
    queue: MergeQueue
    peer: Peer
    caller: str | None  # A session's id, or None for the person.

    @property
    def subscriber(self) -> str:
        return self.caller or HUMAN

    def warn_of_stale_config(self) -> None:
        if self.fleet.settings.stale:
            self.peer.send(
                Notice(f"{tilde(self.fleet.settings.path)} has changed; `gr daemon reload` applies it")
            )


_Request = TypeVar("_Request", bound=Request[Any])
Handler = Callable[[Call, _Request], Awaitable[Message]]


class Route(NamedTuple):
    handler: Handler[Any]
    # Such a handler only waits and reads, and is cancelled if its client goes. The others always finish.
    waits: bool


ROUTES: dict[type[Message], Route] = {}


def handles(kind: type[_Request], waits: bool = False) -> Callable[[Handler[_Request]], Handler[_Request]]:
    def register(handler: Handler[_Request]) -> Handler[_Request]:
        ROUTES[kind] = Route(handler, waits)
        return handler

    return register
