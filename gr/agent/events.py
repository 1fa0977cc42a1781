"""The events that a turn reports to its front end.

`--output stream-json` prints them, without the fields in `PRIVATE_FIELDS`, so their names are public.
"""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

TurnStatus = Literal["complete", "aborted", "failed"]

# These fields hold the input and output of tools, which the log of a run should not contain.
PRIVATE = "subject", "output", "display"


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
    text: str  # This is only the text that has arrived since the last update.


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
    display: str | None  # The person is shown this in place of the output. For an edit, it is the diff.


class Retry(Event):
    """A request failed and will be sent again. Discard any message that has started and not ended."""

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
    status: TurnStatus
