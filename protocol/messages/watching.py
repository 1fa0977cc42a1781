"""The event streams that the picker and the dashboard subscribe to.

Each stream begins with the current state, and every later event repeats that state in full.
"""

from datetime import datetime

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import RoutedId, SessionRef, Verbatim


class WatchScreen(Request[Done]):
    session: SessionRef


class ScreenRows(Message):
    session_id: RoutedId
    rows: list[Verbatim]  # The rows with their SGR colours, down to the last row that holds text.


class WatchApprovals(Request[Done]):
    """Subscribe to the list of pending approvals, which is sent whole as `Approvals` when it changes."""


class WatchLoads(Request[Done]):
    pass


class SessionLoad(msgspec.Struct):
    """The CPU, memory and output activity of an agent and its descendant processes."""

    cpu_percent: int | None  # A percentage of one core, or None until two samples have been taken.
    memory_bytes: int
    activity: list[float]  # The share of each recent period in which the agent printed, oldest first.


class Loads(Message):
    loads: dict[RoutedId, SessionLoad]  # The load of each running session, by its id.


class WatchTraffic(Request[Done]):
    pass


class MessagePreview(msgspec.Struct):
    """A short preview of a message between sessions."""

    at: datetime
    sender: Verbatim
    to: Verbatim  # A session's name, or # and a topic.
    preview: Verbatim


class Traffic(Message):
    messages: list[MessagePreview]  # The latest messages of all streams, oldest first.
