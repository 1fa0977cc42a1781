"""What a turn tells its front end. `--output stream-json` prints these, less the fields in `PRIVATE`."""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

Status = Literal["complete", "aborted", "failed"]

PRIVATE = "subject", "output", "display"  # What tools take and give, which logs of a run should not hold.


class Event(msgspec.Struct, tag=lambda name: re.sub("(?<=.)(?=[A-Z])", "_", name).lower(), rename="camel"):
    pass


Emit = Callable[[Event], None]


class TurnStart(Event):
    request: str


class MessageStart(Event):
    id: str
    role: str = "assistant"


class MessageUpdate(Event):
    id: str
    text: str  # What has been added since the last update.


class Thinking(Event):
    text: str


class MessageEnd(Event):
    id: str
    text: str


class ToolStart(Event):
    id: str
    name: str
    subject: str


class ToolEnd(Event):
    id: str
    name: str
    success: bool
    duration_ms: int
    denied: bool
    subject: str
    output: str
    display: str | None  # For a person, in place of the output. After an edit, its diff.


class Retry(Event):
    """A message that was begun, and not ended, is void."""

    attempt: int
    max_retries: int
    delay_ms: int
    error: str


class ContextOverflow(Event):
    error: str


class CompactionStart(Event):
    tokens: int


class CompactionEnd(Event):
    tokens: int


class Notice(Event):
    text: str


class TurnEnd(Event):
    request: str
    status: Status
