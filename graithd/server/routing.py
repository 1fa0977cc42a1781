"""Maps each request to its handler, and defines the `Call` that a handler is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from graithd.flows.merge.check import TrialRunner
from graithd.flows.merge.conflicts import ConflictRadar
from graithd.flows.merge.queue import MergeQueue
from graithd.flows.schedules.start import LazyScheduler
from graithd.flows.status_bars import StatusBars
from graithd.server.authority import AccessRule, Allowed
from graithd.server.viewer_history import ViewerHistory
from graithd.state.fleet import Fleet
from graithd.terminal.viewers import ViewerConnection
from protocol.errors import GraithError
from protocol.messages import Message, Notice, Request
from protocol.messages.messaging import HUMAN
from protocol.paths import tilde


class Lifecycle(Protocol):
    """The means by which a handler stops or restarts the daemon."""

    def stop(self) -> None: ...
    async def restart(self, python: str) -> list[str]: ...


class Attachment(Protocol):
    """The receiver of a connection's terminal input, while that connection is attached to a session."""

    def receive(self, item: Message | bytes) -> None: ...
    def drained(self) -> None: ...
    def close(self) -> None: ...


class Peer(ViewerConnection, Protocol):
    """The client's connection, as a handler sees it."""

    attachment: Attachment | None
    closed: bool
    waiting: bool  # See `Route.waits`.
    on_close: list[Callable[[], None]]
    piped: bool  # The connection comes through FIFOs, from an agent's own sandbox that allows no socket.

    async def drain(self) -> None:
        """Wait until the client has read most of what it was sent."""


class ServerParts(NamedTuple):
    """The parts of the daemon that every `Call` is given."""

    fleet: Fleet
    viewers: ViewerHistory
    bars: StatusBars
    lifecycle: Lifecycle
    radar: ConflictRadar
    scheduling: LazyScheduler
    trials: TrialRunner
    queue: MergeQueue


@dataclass
class Call:
    """The context of a handler: the daemon's parts, the client's connection, and who the caller is."""

    fleet: Fleet
    viewers: ViewerHistory
    bars: StatusBars
    lifecycle: Lifecycle
    radar: ConflictRadar
    scheduling: LazyScheduler
    trials: TrialRunner
    queue: MergeQueue
    peer: Peer
    caller: str | None  # A session's id, or None for the person.

    @property
    def subscriber(self) -> str:
        """The name under which the caller sends and reads messages."""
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
    rule: AccessRule
    # If this is set, the handler only waits and reads, and is cancelled if its client goes. Other handlers
    # always finish.
    waits: bool
    through_pipes: bool  # A command inside an agent's own sandbox may make this request.


ROUTES: dict[type[Message], Route] = {}


def handles(
    kind: type[_Request], rule: AccessRule, *, waits: bool = False, through_pipes: bool = False
) -> Callable[[Handler[_Request]], Handler[_Request]]:
    """Register a function as the handler of a request, for the callers that `rule` allows."""
    if kind in ROUTES:
        raise TypeError(f"{kind.__name__} has a handler already")
    if Allowed.OWN_TREE in rule and "session" not in kind.__struct_fields__:
        raise TypeError(f"{kind.__name__} needs a `session` field for its rule to check")

    def register(handler: Handler[_Request]) -> Handler[_Request]:
        ROUTES[kind] = Route(handler, rule, waits, through_pipes)
        return handler

    return register


def route_for(request: Message) -> Route:
    """Return a request's handler together with its access rule, or refuse a request that has no handler."""
    if route := ROUTES.get(type(request)):
        return route
    name = getattr(request, "name", request.type_name)
    hint = "if gr is newer than the daemon, run `gr daemon restart`"
    raise GraithError("unknown_request", f"the daemon takes no request {name[:80]!r}", hint)
