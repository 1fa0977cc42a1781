"""The fleet as the daemon last told of it. Threads do the waiting, and the screens' loop all the rest."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable

from gr.connect import Connector
from protocol.errors import GraithError
from protocol.messages import Done, Message, Notice, Reply, Request
from protocol.messages.agents import Approval, Approvals, ListApprovals
from protocol.messages.sessions import ListSessions, Session, SessionsChanged, Watch
from protocol.messages.watching import Brief, Load, Loads, Traffic, WatchApprovals

RETRY = 0.1
GATHER = 0.05  # Changes that come faster than this are drawn together.


def _on_loop(callback: Callable[[Reply], object]) -> Callable[[Reply], None]:
    """For another thread to call, which may outlive the loop."""
    loop = asyncio.get_running_loop()

    def call(message: Reply) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, message)

    return call


class Subscription:
    """Hands on a stream's events until it is stopped. While the daemon is away, the events are `Done`."""

    def __init__(
        self, connector: Connector, request: Request[Done], deliver: Callable[[Message], object]
    ) -> None:
        self._connector = connector
        self._request = request
        self._stopped = threading.Event()
        self._deliver = _on_loop(lambda event: self._stopped.is_set() or deliver(event))
        self._hang_up: Callable[[], None] = lambda: None
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._hang_up()

    def _run(self) -> None:
        while True:
            try:
                self._follow()
            except (GraithError, OSError) as error:
                if getattr(error, "code", "") in ("forbidden", "not_found", "unknown_request"):
                    return
            self._deliver(Done())
            if self._stopped.wait(RETRY):
                return

    def _follow(self) -> None:
        with self._connector.reconnect(timeout=0) as client:
            self._hang_up = client.hang_up
            for event in () if self._stopped.is_set() else client.stream(self._request):
                self._deliver(event)


class Model:
    def __init__(self, connector: Connector) -> None:
        """It asks once at first, so that the first paint is whole and the first key has rows to act on."""
        self.connector = connector
        self.listeners: list[Callable[[], object]] = []
        self.online = False
        self.loads: dict[str, Load] = {}
        self.traffic: list[Brief] = []
        self.sessions: dict[str, Session] = {}
        self.approvals: list[Approval] = []
        with contextlib.suppress(GraithError), connector.reconnect(timeout=0) as client:
            self.sessions = {each.id: each for each in client.request(ListSessions(fresh=False)).sessions}
            self.online = True
            self.approvals = client.request(ListApprovals()).approvals
        self._subscriptions: list[Subscription] = []
        self._starting_over = True
        self._telling: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._subscriptions.append(Subscription(self.connector, Watch(), self._on_sessions))
        self.follow(WatchApprovals())

    def follow(self, request: Request[Done]) -> None:
        self._subscriptions.append(Subscription(self.connector, request, self._on_state))

    def stop(self) -> None:
        self.listeners.clear()
        for subscription in self._subscriptions:
            subscription.stop()

    def approval_of(self, session: Session) -> Approval | None:
        return next((each for each in self.approvals if each.session_id == session.id), None)

    async def request(self, request: Request[Reply], on_notice: Callable[[Notice], object]) -> Reply:
        """In a thread that nothing waits for at an exit: the daemon finishes what it has begun."""
        reply, notify = concurrent.futures.Future[Reply](), _on_loop(on_notice)
        reply.set_running_or_notify_cancel()

        def run() -> None:
            try:
                with self.connector.reconnect(timeout=2) as client:
                    client.on_notice = notify
                    reply.set_result(client.request(request))
            except (GraithError, OSError) as error:
                reply.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        answer = await asyncio.wrap_future(reply)
        if isinstance(answer, Session) and answer.id not in self.sessions:
            self.sessions[answer.id] = answer
        return answer

    def _on_sessions(self, event: Message) -> None:
        self.online = isinstance(event, SessionsChanged)
        if isinstance(event, SessionsChanged):
            if self._starting_over:
                self.sessions.clear()
            self.sessions |= {session.id: session for session in event.sessions}
            for session_id in event.removed:
                self.sessions.pop(session_id, None)
        self._starting_over = not self.online
        self._changed()

    def _on_state(self, event: Message) -> None:
        match event:
            case Approvals():
                self.approvals = event.approvals
            case Loads():
                self.loads = event.loads
            case Traffic():
                self.traffic = event.messages
        self._changed()

    def _changed(self) -> None:
        self._telling = self._telling or asyncio.get_running_loop().call_later(GATHER, self._tell)

    def _tell(self) -> None:
        self._telling = None
        for listener in list(self.listeners):
            listener()
