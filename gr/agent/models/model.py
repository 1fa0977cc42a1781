"""A chosen model: loads its client in the background, retries, and keeps the debug log."""

import asyncio
import functools
import itertools
import os
import random
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gr.agent.events import Emit, MessageEnd, MessageStart, MessageUpdate, Retry, Thinking
from gr.agent.home import open_to_append
from gr.agent.models.choice import Choice
from gr.agent.models.exchange import Answer, Listener, Request, Transient, Usage
from gr.agent.threads import in_thread
from protocol.config.schema import Builtin
from protocol.errors import GraithError

if TYPE_CHECKING:
    from gr.agent.models.library.connection import Connection

LONGEST_WAIT = 60.0
HOSTED_WINDOW, LOCAL_WINDOW = 128_000, 32_000  # Where it is not known.

_importing = threading.Lock()  # Two threads that import one package can deadlock.


class Model:
    def __init__(self, choice: Choice, settings: Builtin, log: Path | None = None) -> None:
        self.choice = choice
        self._settings = settings
        self._log_path = log
        self._connection: Connection | None = None

    @property
    def context_window(self) -> int:
        """A local server seldom gives a model the window that it was trained for."""
        if self.choice.provider.local:
            return self.choice.limits.context_window or LOCAL_WINDOW
        listed = self._connection and self._connection.context_window
        return self.choice.limits.context_window or listed or HOSTED_WINDOW

    def load(self) -> "Connection":
        with _importing:
            from gr.agent.models.library.connection import Connection

            self._connection = self._connection or Connection(self.choice)
        return self._connection

    async def connect(self) -> "Connection":
        return self._connection or await in_thread(self.load)

    async def answer(self, request: Request, emit: Emit, used: Callable[[Usage], None]) -> Answer:
        limit = self._settings.max_retries
        for attempt in itertools.count(1):
            try:
                return await self._attempt(request, emit, used)
            except Transient as error:
                if attempt > limit:
                    raise
                backoff = 2 ** min(attempt - 1, 10) * random.uniform(0.5, 1)
                delay = min(LONGEST_WAIT, backoff if error.retry_after is None else error.retry_after)
                emit(Retry(attempt, limit, round(delay * 1000), error.message))
                await asyncio.sleep(delay)
        raise AssertionError

    async def _attempt(self, request: Request, emit: Emit, used: Callable[[Usage], None]) -> Answer:
        connection, id = await self.connect(), os.urandom(4).hex()
        begin = functools.cache(lambda: emit(MessageStart(id)))

        def add_text(text: str) -> None:
            begin()
            emit(MessageUpdate(id, text))

        listener = Listener(add_text, lambda text: emit(Thinking(text)), used)
        self._log(request=request)
        try:
            answer = await connection.answer(request, listener, self._settings.stall_timeout or None)
        except GraithError as error:
            self._log(error=str(error))
            raise
        self._log(reply=answer.reply)
        if answer.reply.text:
            emit(MessageEnd(id, answer.reply.text))
        return answer

    def _log(self, **fields: object) -> None:
        if self._log_path:
            with open_to_append(self._log_path) as log:
                log.write(
                    msgspec.json.encode({"at": datetime.now(UTC), "model": str(self.choice), **fields})
                    + b"\n"
                )
