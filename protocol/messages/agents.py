"""Messages about running agents: approvals, interrupts, budgets, state signals and events."""

from datetime import datetime
from typing import Annotated

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import HostName, RoutedId, SessionLabel, SessionRef, Verbatim
from protocol.messages.sessions import Dollars, Environment, Session

MAX_REASON = 10_000


class Approval(Message):
    """A tool call that an agent is waiting for permission to make."""

    id: RoutedId
    session_id: RoutedId
    session_name: SessionLabel
    tool: Verbatim
    detail: Verbatim
    requested_at: datetime
    change: Verbatim = ""
    host: HostName | None = None  # The client sets this for an approval on another host.


class Approvals(Message):
    approvals: list[Approval]


class ListApprovals(Request[Approvals]):
    pass


class Decide(Request[Approval]):
    """Allow or deny a pending approval."""

    target: SessionRef  # An approval's id, or a session that is waiting for exactly one.
    allow: bool
    reason: Annotated[Verbatim, msgspec.Meta(max_length=MAX_REASON)] = ""


class AgentNames(Message):
    names: list[Verbatim]  # The installed agents, with the default one first.


class ListAgents(Request[AgentNames]):
    environment: Environment


class Interrupt(Request[Session]):
    session: SessionRef


class SetBudget(Request[Session]):
    session: SessionRef
    dollars: Dollars | None


class Signal(msgspec.Struct, frozen=True):
    """What one source, such as a hook or the screen, says about an agent's state."""

    source: Verbatim  # "approval", "input", "osc7501", "hook", "title" or "screen"
    status: Verbatim
    evidence: Verbatim


class Explanation(Message):
    """The evidence from which the daemon worked out an agent's state, for `gr info --explain`."""

    decided_by: Signal | None
    signals: list[Signal]  # The most trusted signal comes first.
    empty_prompt: bool
    conversation: Verbatim | None
    tells_state: bool  # Whether there is any way to know this agent's state.


class Explain(Request[Explanation]):
    session: SessionRef


class Event(Message, kw_only=True):
    """Something that happened to a session, as `gr events` prints it."""

    type: Verbatim
    at: datetime
    session_id: RoutedId
    session_name: SessionLabel
    text: Verbatim  # The event as a sentence for people to read.
    data: dict[Verbatim, Verbatim | int | float | bool | None] = {}


class WatchEvents(Request[Done]):
    """Subscribe to `Event`s, beginning with up to `recent` past ones."""

    recent: Annotated[int, msgspec.Meta(ge=0)] = 0
