"""Requests to the daemon, with the authority that `gr` would have here: the session's, or the person's."""

import contextlib
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from gr.agent.threads import in_thread
from protocol.client import Client
from protocol.environment import SOCKET, session_token
from protocol.errors import Disconnected, GraithError
from protocol.messages import Done, HandshakeErr, Message, Notice, Reply, Request
from protocol.paths import Paths

PATIENCE = 10.0  # For a daemon that is restarting.
PAUSE = 0.1


def connect() -> Client:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(Disconnected, FileNotFoundError, ConnectionError):
            return _dial()
        time.sleep(PAUSE)
    raise GraithError("daemon_down", "the daemon is not running", "`gr daemon start` starts it")


def _dial() -> Client:
    if token := session_token():
        socket = os.environ[SOCKET]
    else:
        (paths := Paths()).check_run_dir()
        token, socket = paths.token.read_text().strip(), str(paths.socket)
    with contextlib.ExitStack() as on_failure:
        client = on_failure.enter_context(Client(socket))
        if isinstance(hello := client.handshake(token, timeout=PATIENCE), HandshakeErr):
            raise hello.exception()
        on_failure.pop_all()
    return client


async def ask(request: Request[Reply], on_notice: Callable[[Notice], None] = lambda notice: None) -> Reply:
    """`on_notice` is called in another thread."""
    async with _connected() as client:
        client.on_notice = on_notice
        return await in_thread(lambda: client.request(request))


async def collect(request: Request[Done]) -> list[Message]:
    async with _connected() as client:
        return await in_thread(lambda: [*client.stream(request)])


async def follow(request: Request[Done]) -> AsyncGenerator[Message, None]:
    async with _connected() as client:
        events = client.stream(request)
        while event := await in_thread(lambda: next(events, None)):
            yield event


@contextlib.asynccontextmanager
async def _connected() -> AsyncIterator[Client]:
    with await in_thread(connect) as client:
        try:
            yield client
        finally:
            client.hang_up()
