"""The events that a turn reports to its front end.

`--output stream-json` prints them, without the fields in `PRIVATE_FIELDS`, so their names are public.
"""

import re
from collections.abc import Callable
from typing import Literal

import msgspec

TurnStatus = Literal["complete", "aborted", "failed"]

# These fields hold the input and output of tools, which the log of a run should not contain.
PRIVATE_FIELDS = "subject", "output", "display"


class AgentEvent(
    msgspec.Struct, tag=lambda name: re.sub("(?<=.)(?=[A-Z])", "_", name).lower(), rename="camel"
):
    """The base class of the events that the built-in agent reports to its front end during a turn.

    A subclass's name, in snake_case, is the event's `type` in `--output stream-json`: `MessageStart` is
    printed with `"type":"message_start"`. Renaming a subclass therefore breaks the scripts that read it,
    unless the subclass keeps its type by setting `tag`, as `AgentNotice` does for `notice`. Field names are
    printed in camelCase.
    """


Emit = Callable[[AgentEvent], None]


class TurnStart(AgentEvent):
    request: str


class MessageStart(AgentEvent):
    id: str
    role: str = "assistant"


class MessageUpdate(AgentEvent):
    id: str
    text: str  # This is only the text that has arrived since the last update.


class Thinking(AgentEvent):
    text: str


class MessageEnd(AgentEvent):
    id: str
    text: str


class ToolStart(AgentEvent):
    id: str
    name: str
    subject: str


class ToolEnd(AgentEvent):
    id: str
    name: str
    success: bool
    duration_ms: int
    denied: bool
    subject: str
    output: str
    display: str | None  # The person is shown this in place of the output. For an edit, it is the diff.


class Retry(AgentEvent):
    """A request to the model failed and will be sent again.

    A front end must discard any message that has had a `MessageStart` and no `MessageEnd`.
    """

    attempt: int
    max_retries: int
    delay_ms: int
    error: str


class ContextOverflow(AgentEvent):
    error: str


class CompactionStart(AgentEvent):
    tokens: int


class CompactionEnd(AgentEvent):
    tokens: int


class AgentNotice(AgentEvent, tag="notice"):
    text: str


class TurnEnd(AgentEvent):
    request: str
    status: TurnStatus
