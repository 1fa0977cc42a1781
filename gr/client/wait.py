"""Waits for sessions to reach a state or print some text. A wait survives a restart of the daemon."""

import contextlib
import re
import select
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from gr.client.connector import RECONNECT_TIMEOUT, Connector, RetryingClient, host_of
from gr.client.fan_outs import expand_fan_outs
from gr.client.logs import read_lines
from gr.client.text_search import TextSearch
from protocol.client import Client
from protocol.errors import Disconnected, GraithError
from protocol.messages import Error, Notice
from protocol.messages.agents import Explain
from protocol.messages.sessions import GetSession, ListSessions, Session, SessionsChanged, Watch
from protocol.messages.terminal import TypeText

STATES = {
    "ready": {"ready", "asleep"},
    "approval": {"approval"},
    "question": {"question"},
    "stopped": {"stopped", "errored", "asleep", "deleted"},
}
SEARCHED_LINES = 2000

# The daemon reports a session's output only once a second, so after each report the text is polled for a
# while.
_POLL_DURATION, _POLL_INTERVAL = 1.5, 0.1
_UNKNOWN_STATE_HINT = "give its agent a ready_pattern, or use `gr wait --text`"


@dataclass
class WaitGoal:
    """The state or the text to wait for. If both are given, both must hold."""

    state: str | None = None
    text: str | None = None  # A regular expression.

    @classmethod
    def of(cls, state: str | None, text: str | None) -> "WaitGoal":
        """Build a goal from the user's options. With neither, the goal is the state "ready"."""
        try:
            return cls(state, re.compile(text).pattern) if text is not None else cls(state or "ready")
        except (re.error, OverflowError, RecursionError) as error:
            raise GraithError("usage", f"{text!r} is not a regular expression ({error})") from None


class _Wait:
    """The progress of waiting for one host's sessions to reach a `WaitGoal`. It outlasts reconnections."""

    def __init__(self, sessions: list[Session], goal: WaitGoal, needed: int, timeout: float | None) -> None:
        self._goal = goal
        self._search = None if goal.text is None else TextSearch(goal.text)
        self._needed = needed
        self._deadline = time.monotonic() + (1e9 if timeout is None else timeout)
        self._pending = {session.id: session for session in sessions}
        self._changed_at: dict[str, float] = {}
        self._reached: list[Session] = []
        self._failed: list[Session] = []

    def run(self, watcher: Client, reader: Client) -> list[Session]:
        """Wait until enough sessions have reached the awaited state or text, and return those sessions.

        `watcher` and `reader` are two connections to the daemon: one follows changes, and one reads output.
        """
        watcher.send(Watch())
        first = watcher.next()
        if not isinstance(first, SessionsChanged):
            raise first.exception() if isinstance(first, Error) else Disconnected
        first.removed = list(self._pending.keys() - {session.id for session in first.sessions})
        self._apply(first, reader)
        while True:
            for event in watcher.received():
                if isinstance(event, SessionsChanged):
                    self._apply(event, reader)
            now = time.monotonic()
            busy = [
                key for key in self._pending if self._search and now < self._changed_at[key] + _POLL_DURATION
            ]
            for key in busy:
                self._check_session(self._pending[key], reader)
            if len(self._reached) >= self._needed:
                return self._reached
            self._fail_if_hopeless()
            left = max(0, self._deadline - time.monotonic())
            if select.select([watcher], [], [], min(left, _POLL_INTERVAL if busy else 3600))[0]:
                watcher.fill()

    def _apply(self, event: SessionsChanged, reader: Client) -> None:
        gone = [self._pending[key] for key in event.removed if key in self._pending]
        for session in gone:
            session.deleted_at = datetime.now(UTC)
        for session in event.sessions + gone:
            if before := self._pending.get(session.id):
                if session.state in ("approval", "question") and session.state not in (
                    before.state,
                    self._goal.state,
                ):
                    reader.on_notice(Notice(f"{session.name} waits for the person ({session.state})", "info"))
                self._pending[session.id], self._changed_at[session.id] = session, time.monotonic()
                self._check_session(session, reader)

    def _check_session(self, session: Session, reader: Client) -> None:
        """Count a session as done if it has the awaited state or text, or as failed if it never will."""
        goal = self._goal
        in_state = not goal.state or session.state in STATES[goal.state]
        failed = goal.state == "ready" and session.state == "error"
        if in_state and self._shows_text(session, reader):
            self._reached.append(self._pending.pop(session.id))
        elif failed or session.state in ("stopped", "errored", "deleted"):
            self._failed.append(self._pending.pop(session.id))

    def _shows_text(self, session: Session, reader: Client) -> bool:
        if not self._search:
            return True
        output = _output(reader, session)
        try:
            return self._search.finds(output, self._deadline)
        except TimeoutError:
            cause = f"the time ran out while the pattern was being tried on the output of {session.name}"
            raise GraithError("timeout", cause, "avoid nested repeats such as (a+)+") from None

    def reconnect(self, connector: Connector) -> Client:
        try:
            return connector.reconnect(min(RECONNECT_TIMEOUT, self._deadline - time.monotonic()))
        except GraithError:
            self._fail_if_hopeless()
            raise

    def close(self) -> None:
        if self._search:
            self._search.close()

    def _fail_if_hopeless(self) -> None:
        """Raise an error if too few sessions can still reach the awaited state or text, or if time is up."""
        if len(self._reached) + len(self._pending) < self._needed:
            raise GraithError(
                "not_reached", _describe_states(self._failed), "`gr logs` shows its last output"
            )
        if time.monotonic() >= self._deadline:
            raise GraithError(
                "timeout", f"the time ran out, and {_describe_states([*self._pending.values()])}"
            )


def wait_for(
    connector: Connector, names: list[str], goal: WaitGoal, first: bool = False, timeout: float | None = None
) -> list[Session]:
    """Wait for sessions on one host to reach the state or print the text in `goal`. Return those that did.

    It waits for all of them, or with `first` for at least one. If that can no longer happen, or `timeout`
    passes, it raises an error.
    """
    with contextlib.closing(RetryingClient(connector)) as client:
        names = expand_fan_outs(client.request(ListSessions(fresh=False)).sessions, names)
        sessions = [client.request(GetSession(name)) for name in names]
        for session in sessions if goal.state not in (None, "stopped") else ():
            if session.status == "running" and not client.request(Explain(session.id)).tells_state:
                connector.on_notice(
                    Notice(f"{session.name} has shown no state so far; {_UNKNOWN_STATE_HINT}")
                )
    with contextlib.closing(_Wait(sessions, goal, 1 if first else len(sessions), timeout)) as wait:
        while True:
            with (
                contextlib.suppress(Disconnected),
                wait.reconnect(connector) as watcher,
                wait.reconnect(connector) as reader,
            ):
                return wait.run(watcher, reader)


def wait_across(
    connector: Connector, names: Iterable[str], goal: WaitGoal, first: bool, timeout: float | None
) -> list[Session]:
    """Do as `wait_for` does, for sessions on several hosts. A name with no `HOST:` is on `connector`'s."""
    hosts: dict[str | None, list[str]] = {}
    for name in names:
        hosts.setdefault(host_of(name) or connector.host, []).append(name)
    waits = [
        partial(wait_for, connector.for_host(host), own, goal, first, timeout) for host, own in hosts.items()
    ]
    if len(waits) == 1:
        return waits[0]()
    from gr.client.hosts.all_hosts import wait_in_parallel

    return wait_in_parallel(waits, first)


def wait_for_start(connector: Connector, name: str, timeout: float | None = None) -> Session:
    """Wait until a session has been created, which includes its first setup, and return it."""
    began = time.monotonic()
    with contextlib.closing(RetryingClient(connector)) as client:
        session = client.request(GetSession(name))
        if session.status == "creating":
            connector.on_notice(Notice(f"Waiting for the setup of {session.name}", "progress"))
        while session.status == "creating":
            if timeout is not None and time.monotonic() - began >= timeout:
                raise GraithError("timeout", f"the time ran out before the agent of {session.name} started")
            time.sleep(_POLL_INTERVAL)
            session = client.request(GetSession(session.id))
    return session


def type_and_wait(connector: Connector, request: TypeText, timeout: float | None) -> Session:
    """Type a prompt into a session, and return the session once the resulting turn has ended."""
    began, session = time.monotonic(), wait_for_start(connector, request.session, timeout)
    timeout = timeout and max(0, timeout - (time.monotonic() - began))
    with connector.connect() as client:
        if session.status == "running" and not client.request(Explain(session.id)).tells_state:
            cause = f"graith cannot tell when {session.name} has finished, so nothing was typed"
            raise GraithError("state_unknown", cause, _UNKNOWN_STATE_HINT)
        client.request(request)
    return wait_for(connector, [session.id], WaitGoal("ready"), timeout=timeout)[0]


def _output(client: Client, session: Session) -> str:
    return "" if session.deleted_at else "\n".join(read_lines(client, session.id, last=SEARCHED_LINES))


def _describe_states(sessions: list[Session]) -> str:
    return ", ".join(f"{session.name} is in the state {session.state}" for session in sessions)
