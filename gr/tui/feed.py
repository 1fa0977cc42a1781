"""The daemon's event stream, for a screen that runs on another thread."""

import threading
from collections.abc import Callable

from gr.connect import Connector
from protocol.errors import GraithError
from protocol.messages.sessions import Session, SessionsChanged, Watch

RETRY = 0.1


class SessionFeed:
    """Calls `deliver` with every session after each change, and with None while the daemon is away."""

    def __init__(self, connector: Connector, deliver: Callable[[list[Session] | None], object]) -> None:
        self._connector = connector
        self._deliver = deliver
        self._stopped = threading.Event()
        self._interrupt: Callable[[], None] = lambda: None

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._interrupt()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
            except (GraithError, OSError):
                self._deliver(None)
            self._stopped.wait(RETRY)

    def _follow(self) -> None:
        sessions: dict[str, Session] = {}
        with self._connector.reconnect(timeout=0) as client:
            self._interrupt = client.hang_up
            for event in client.stream(Watch()):
                if self._stopped.is_set():
                    return
                if isinstance(event, SessionsChanged):
                    sessions |= {session.id: session for session in event.sessions}
                    for session_id in event.removed:
                        sessions.pop(session_id, None)
                    self._deliver(list(sessions.values()))
