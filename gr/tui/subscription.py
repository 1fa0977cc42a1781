"""Reads one of a daemon's event streams in a thread, and passes its events to the screens' event loop."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

from gr.client.connector import Connector
from protocol.errors import GraithError
from protocol.messages import Done, Message, Reply, Request

RETRY_INTERVAL = 0.1


def on_loop(callback: Callable[[Reply], object]) -> Callable[[Reply], None]:
    """Wrap a callback so that any thread can have it run on the current event loop.

    Calls that come after the loop has closed are ignored.
    """
    loop = asyncio.get_running_loop()

    def call(message: Reply) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, message)

    return call


class Subscription:
    """Passes the events that a daemon streams for `request` to `deliver`, on the event loop, until `stop`.

    Each time the stream ends or the daemon cannot be reached, `deliver` gets a `Done`, and the request is
    tried again. It ends silently if the request is forbidden or unknown, or if its session is not found.
    """

    def __init__(
        self, connector: Connector, request: Request[Done], deliver: Callable[[Message], object]
    ) -> None:
        self._connector = connector
        self._request = request
        self._stopped = threading.Event()
        self._deliver = on_loop(lambda event: self._stopped.is_set() or deliver(event))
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
            if self._stopped.wait(RETRY_INTERVAL):
                return

    def _follow(self) -> None:
        with self._connector.reconnect(timeout=0) as client:
            self._hang_up = client.hang_up
            for event in () if self._stopped.is_set() else client.stream(self._request):
                self._deliver(event)
