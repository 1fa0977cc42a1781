"""What agents are doing and asking, and driving them."""

from datetime import datetime
from typing import Annotated

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Dollars, Environment, Session

MAX_REASON = 10_000


class Approval(Message):
    id: str
    session_id: str
    session_name: str
    tool: str
    detail: str
    requested_at: datetime
    change: str = ""
    host: str | None = None  # As in `Session`.


class Approvals(Message):
    approvals: list[Approval]


class ListApprovals(Request[Approvals]):
    pass


class Decide(Request[Approval]):
    target: str  # An approval's id, or a session that has just one.
    allow: bool
    reason: Annotated[str, msgspec.Meta(max_length=MAX_REASON)] = ""


class AgentNames(Message):
    names: list[str]  # The default first, then the others that are installed.


class ListAgents(Request[AgentNames]):
    environment: Environment


class Interrupt(Request[Session]):
    session: str


class SetBudget(Request[Session]):
    session: str
    dollars: Dollars | None


class Signal(msgspec.Struct, frozen=True):
    source: str  # "approval", "input", "osc7501", "hook", "title" or "screen"
    status: str
    evidence: str


class Explanation(Message):
    decided_by: Signal | None
    signals: list[Signal]  # The most trusted first.
    empty_prompt: bool
    conversation: str | None
    tells_state: bool  # Whether there is any way to know this agent's state.


class Explain(Request[Explanation]):
    session: str


class Event(Message, kw_only=True):
    type: str
    at: datetime
    session_id: str
    session_name: str
    text: str  # A sentence for people.
    data: dict[str, str | int | float | bool | None] = {}


class WatchEvents(Request[Done]):
    """Subscribe to `Event`s, beginning with up to `recent` past ones."""

    recent: Annotated[int, msgspec.Meta(ge=0)] = 0
