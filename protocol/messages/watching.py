"""What the picker and the dashboard follow. Each stream begins with the present, and sends it again whole."""

from datetime import datetime

import msgspec

from protocol.messages import Done, Message, Request


class WatchScreen(Request[Done]):
    session: str


class ScreenRows(Message):
    session_id: str
    rows: list[str]  # With SGR colours, down to the last that holds text.


class WatchApprovals(Request[Done]):
    """Subscribe to `Approvals`."""


class WatchLoads(Request[Done]):
    pass


class Load(msgspec.Struct):
    """Of an agent and its descendants."""

    cpu_percent: int | None  # Of one core. It takes two samples.
    memory_bytes: int
    activity: list[float]  # The share of each recent period in which it printed, oldest first.


class Loads(Message):
    loads: dict[str, Load]  # Of the running sessions, by id.


class WatchTraffic(Request[Done]):
    pass


class Brief(msgspec.Struct):
    at: datetime
    sender: str
    to: str  # A session's name, or # and a topic.
    preview: str


class Traffic(Message):
    messages: list[Brief]  # The latest of all streams, oldest first.
