"""Keeps the ordered events that `gr events` prints and that notifications are made from."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterator

from graithd.state.records import now
from protocol.messages.agents import Event

MAX_RECENT = 200
MAX_BACKLOG = 10_000

EventValue = str | int | float | bool | None


class EventBacklog:
    """The events that one subscriber has yet to take. Beyond `MAX_BACKLOG`, the oldest are dropped."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=MAX_BACKLOG)
        self._has_events = asyncio.Event()

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()

    def clear(self) -> None:
        self._events.clear()

    async def take(self) -> Event:
        while not self._events:
            self._has_events.clear()
            await self._has_events.wait()
        return self._events.popleft()


class EventLog:
    """Passes each event to the subscribers, and remembers the latest few in memory."""

    def __init__(self, name_of: Callable[[str], str]) -> None:
        self._name_of = name_of
        self._recent: deque[Event] = deque(maxlen=MAX_RECENT)
        self._subscribers: set[EventBacklog] = set()

    def emit(self, session_id: str, kind: str, predicate: str, /, **data: EventValue) -> None:
        """Add an event, whose text is the session's name followed by `predicate`."""
        name = self._name_of(session_id)
        text = f"{name} {predicate}"
        event = Event(type=kind, at=now(), session_id=session_id, session_name=name, text=text, data=data)
        self._recent.append(event)
        for subscriber in self._subscribers:
            subscriber.add(event)

    @contextlib.contextmanager
    def subscribe(self, recent: int = 0) -> Iterator[EventBacklog]:
        """Yield a backlog that holds the last `recent` events, and receives every later one."""
        backlog = EventBacklog()
        for event in list(self._recent)[-recent:] if recent else ():
            backlog.add(event)
        self._subscribers.add(backlog)
        try:
            yield backlog
        finally:
            self._subscribers.remove(backlog)
