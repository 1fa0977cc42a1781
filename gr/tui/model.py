"""The fleet as the daemon last told of it. Threads do the waiting, and the screens' loop all the rest."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gr.client.connector import Connector, host_of
from gr.tui.subscription import Subscription, on_loop
from protocol.client import Client
from protocol.errors import GraithError
from protocol.messages import Done, Message, Notice, Reply, Request
from protocol.messages.agents import Approval, Approvals, ListApprovals
from protocol.messages.sessions import Create, ListSessions, Session, SessionsChanged, Watch
from protocol.messages.watching import Brief, Load, Loads, Traffic, WatchApprovals

NOTIFY_DELAY = 0.05  # Changes that come faster than this are drawn together.


class Model:
    """Of one other host, or of this one together with all the others."""

    def __init__(self, connector: Connector, current: str | None = None) -> None:
        """It asks once at first, so that the first paint is whole and the first key has rows to act on.

        Of the other hosts, it waits only for that of the session `current`, and only for a moment.
        """
        self.connector = connector
        self.listeners: list[Callable[[], object]] = []
        self.online = False
        self.down: dict[str, str] = {}  # Other hosts, each with the cause.
        self.traffic: list[Brief] = []
        self.sessions: dict[str, Session] = {}
        self.loads: dict[str, Load] = {}
        self.approvals: list[Approval] = []
        with contextlib.suppress(GraithError), connector.reconnect(timeout=0) as client:
            self.sessions = {each.id: each for each in client.request(ListSessions(fresh=False)).sessions}
            self.online = True
            self.approvals = client.request(ListApprovals()).approvals
        self._connectors = [connector, *map(connector.at, connector.others)]
        if (host := host_of(current)) and host in connector.others:
            from gr.client.hosts.all_hosts import Survey

            replies, _ = Survey([connector.remote(host)], ListSessions(fresh=False)).finish(patience=1)
            self.sessions |= {each.id: each for reply in replies.values() for each in reply.sessions}
        self._subscriptions: list[Subscription] = []
        self._synced_hosts: set[str | None] = set()  # The hosts whose first list of sessions has come.
        self._notify_timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._subscriptions += [
            Subscription(x, Watch(), partial(self._on_sessions, x)) for x in self._connectors
        ]
        self.follow(WatchApprovals())

    def follow(self, request: Request[Done], everywhere: bool = True) -> None:
        for each in self._connectors if everywhere else [self.connector]:
            self._subscriptions.append(Subscription(each, request, partial(self._on_state, each.host)))

    def stop(self) -> None:
        self.listeners.clear()
        for subscription in self._subscriptions:
            subscription.stop()

    def is_up_to_date_for(self, session: Session) -> bool:
        """Whether `sessions` is current for its host."""
        return self.online if session.host == self.connector.host else session.host in self._synced_hosts

    def approval_of(self, session: Session) -> Approval | None:
        return next((each for each in self.approvals if each.session_id == session.id), None)

    async def request(self, request: Request[Reply], on_notice: Callable[[Notice], object]) -> Reply:
        """In a thread that nothing waits for at an exit: the daemon finishes what it has begun."""
        reply, notify = concurrent.futures.Future[Reply](), on_loop(on_notice)
        reply.set_running_or_notify_cancel()
        named = (getattr(request, field, None) for field in ("session", "target", "name"))
        host = host_of(next(filter(None, named), None))

        def run() -> None:
            try:
                with self._client(host, may_start=isinstance(request, Create)) as client:
                    client.on_notice = notify
                    reply.set_result(client.request(request))
            except (GraithError, OSError) as error:
                reply.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        answer = await asyncio.wrap_future(reply)
        if isinstance(answer, Session) and answer.id not in self.sessions:
            self.sessions[answer.id] = answer
        return answer

    def _client(self, host: str | None, may_start: bool) -> Client:
        if not host or host not in self.connector.others:
            return self.connector.reconnect(timeout=2)
        remote = self.connector.remote(host)
        return remote.connect(may_ask=False) if may_start else remote.reconnect(timeout=2)

    def _on_sessions(self, connector: Connector, event: Message) -> None:
        host, is_up = connector.host, isinstance(event, SessionsChanged)
        if isinstance(event, SessionsChanged):
            if host not in self._synced_hosts:
                self.sessions = {key: each for key, each in self.sessions.items() if each.host != host}
            self.sessions |= {session.id: session for session in event.sessions}
            for session_id in event.removed:
                self.sessions.pop(session_id, None)
        (self._synced_hosts.add if is_up else self._synced_hosts.discard)(host)
        if connector is self.connector:
            self.online = is_up
        elif host and is_up:
            self.down.pop(host, None)
        elif host:
            if self.down.get(host) == (cause := str(connector.problem or f"the link to {host} was lost")):
                return
            self.down[host] = cause
            self.sessions |= {
                key: replace(x, status="unreachable", asleep=False)
                for key, x in self.sessions.items()
                if x.host == host
            }
            self._on_state(host, Approvals([]))
            self._on_state(host, Loads({}))
        self._changed()

    def _on_state(self, host: str | None, event: Message) -> None:
        match event:
            case Approvals():
                others = [each for each in self.approvals if each.host != host]
                self.approvals = sorted(others + event.approvals, key=lambda each: each.requested_at)
            case Loads():
                self.loads = {key: x for key, x in self.loads.items() if host_of(key) != host} | event.loads
            case Traffic():
                self.traffic = event.messages
            case _:
                return
        self._changed()

    def _changed(self) -> None:
        self._notify_timer = self._notify_timer or asyncio.get_running_loop().call_later(
            NOTIFY_DELAY, self._notify_listeners
        )

    def _notify_listeners(self) -> None:
        self._notify_timer = None
        for listener in list(self.listeners):
            listener()
