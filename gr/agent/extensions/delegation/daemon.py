"""Sends requests to the daemon as `gr` would: as the session when inside one, or else as the person."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from gr.agent.threads import in_thread
from protocol.client import Client
from protocol.dial import Dialer
from protocol.messages import Done, Message, Notice, Reply, Request
from protocol.paths import Paths

RESTART_TIMEOUT = 10.0  # A request waits this long for a daemon that is restarting.


async def send(request: Request[Reply], on_notice: Callable[[Notice], None] = lambda notice: None) -> Reply:
    """Send a request and return its reply. `on_notice` is called in another thread."""
    async with _connected() as client:
        client.on_notice = on_notice
        return await in_thread(lambda: client.request(request))


async def collect(request: Request[Done]) -> list[Message]:
    """Send a streaming request, and return all of its messages once it has ended."""
    async with _connected() as client:
        return await in_thread(lambda: [*client.stream(request)])


async def follow(request: Request[Done]) -> AsyncGenerator[Message, None]:
    """Send a streaming request, and yield its messages as they arrive."""
    async with _connected() as client:
        events = client.stream(request)
        while event := await in_thread(lambda: next(events, None)):
            yield event


@contextlib.asynccontextmanager
async def _connected() -> AsyncIterator[Client]:
    dialer = Dialer.for_caller(Paths())
    with await in_thread(lambda: dialer.connect_with_retries(RESTART_TIMEOUT)) as client:
        try:
            yield client
        finally:
            client.hang_up()
