"""The client's live copy of the fleet's state, which the picker, the dashboard and the dialogs draw from.

Threads wait for the daemons, but the copy is changed only on the screens' event loop.
"""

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
from protocol.messages.watching import Loads, MessagePreview, SessionLoad, Traffic, WatchApprovals

NOTIFY_DELAY = 0.05  # Changes that come faster than this are drawn together.


class FleetModel:
    """The sessions, approvals, resource usage and messages that the daemons have last reported.

    With a connector for this machine, the model covers every configured host. With a connector for another
    host, it covers that host alone. Each of `listeners` is called shortly after a change.
    """

    def __init__(self, connector: Connector, current: str | None = None) -> None:
        """Fetch the sessions and approvals, so that the first paint is complete and keys have rows to act on.

        The only other host that is asked at this point is that of the session `current`, for at most a
        second.
        """
        self.connector = connector
        self.listeners: list[Callable[[], object]] = []
        self.online = False
        self.down: dict[str, str] = {}  # This maps each other host that is unreachable to the cause.
        self.traffic: list[MessagePreview] = []
        self.sessions: dict[str, Session] = {}
        self.loads: dict[str, SessionLoad] = {}
        self.approvals: list[Approval] = []
        with contextlib.suppress(GraithError), connector.reconnect(timeout=0) as client:
            self.sessions = {each.id: each for each in client.request(ListSessions(fresh=False)).sessions}
            self.online = True
            self.approvals = client.request(ListApprovals()).approvals
        self._connectors = [connector, *map(connector.for_host, connector.other_hosts)]
        if (host := host_of(current)) and host in connector.other_hosts:
            from gr.client.hosts.all_hosts import HostSurvey

            replies, _ = HostSurvey([connector.remote(host)], ListSessions(fresh=False)).finish(timeout=1)
            self.sessions |= {each.id: each for reply in replies.values() for each in reply.sessions}
        self._subscriptions: list[Subscription] = []
        self._synced_hosts: set[str | None] = set()  # These have sent their first list of sessions.
        self._notify_timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Subscribe to the sessions and approvals of every host."""
        self._subscriptions += [
            Subscription(x, Watch(), partial(self._on_sessions, x)) for x in self._connectors
        ]
        self.follow(WatchApprovals())

    def follow(self, request: Request[Done], everywhere: bool = True) -> None:
        """Keep the approvals, the resource usage or the messages up to date, whichever `request` watches.

        The request goes to every host, unless `everywhere` is false.
        """
        for each in self._connectors if everywhere else [self.connector]:
            self._subscriptions.append(Subscription(each, request, partial(self._on_state, each.host)))

    def stop(self) -> None:
        self.listeners.clear()
        for subscription in self._subscriptions:
            subscription.stop()

    def is_up_to_date_for(self, session: Session) -> bool:
        """Whether `sessions` is up to date for the host that this session is on."""
        return self.online if session.host == self.connector.host else session.host in self._synced_hosts

    def approval_of(self, session: Session) -> Approval | None:
        return next((each for each in self.approvals if each.session_id == session.id), None)

    async def request(self, request: Request[Reply], on_notice: Callable[[Notice], object]) -> Reply:
        """Send a request to the host of the session that it names, and return the reply.

        A new session in the reply is added to `sessions` at once. The request runs in a thread that nothing
        waits for at exit, since the daemon finishes what it has begun.
        """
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
        if not host or host not in self.connector.other_hosts:
            return self.connector.reconnect(timeout=2)
        remote = self.connector.remote(host)
        return remote.connect(may_ask=False) if may_start else remote.reconnect(timeout=2)

    def _on_sessions(self, connector: Connector, event: Message) -> None:
        """Update `sessions` from a host's `SessionsChanged` event. Any other event means the host is down.

        Another host's sessions are then shown as unreachable, and its approvals and resource usage are
        dropped.
        """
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
        """Replace a host's approvals, resource usage or messages with those in the event."""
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
