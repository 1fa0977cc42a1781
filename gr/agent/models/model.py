"""Sends requests to the chosen model: loads its client in the background, retries, and logs."""

import asyncio
import functools
import itertools
import os
import random
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from gr.agent.events import AgentNotice, Emit, MessageEnd, MessageStart, MessageUpdate, Retry, Thinking
from gr.agent.history.entries import ModelReply, storable
from gr.agent.models.choice import ModelChoice
from gr.agent.models.exchange import ModelAnswer, ModelRequest, StreamListener, TokenUsage, TransientError
from gr.agent.threads import import_lock, in_thread
from protocol.agent_data import open_to_append
from protocol.config.schema import BuiltinConfig
from protocol.errors import GraithError

if TYPE_CHECKING:
    from gr.agent.models.sdk.connection import ProviderConnection

MAX_RETRY_DELAY = 60.0
# These context windows are assumed for a model whose own is not known.
HOSTED_WINDOW, LOCAL_WINDOW = 128_000, 32_000


class ModelClient:
    def __init__(self, choice: ModelChoice, settings: BuiltinConfig, log: Path | None = None) -> None:
        self.choice = choice
        self._settings = settings
        self._log_path = log
        self._last_effort = ""
        self._connection: ProviderConnection | None = None

    @property
    def context_window(self) -> int:
        """The model's context window in tokens: the config's, else pydantic-ai's figure, else a default.

        pydantic-ai's figure is ignored for a local model, since a local server seldom gives a model all of
        it.
        """
        if self.choice.provider.local:
            return self.choice.limits.context_window or LOCAL_WINDOW
        listed = self._connection and self._connection.context_window
        return self.choice.limits.context_window or listed or HOSTED_WINDOW

    def load(self) -> "ProviderConnection":
        """Return the connection to the provider. The first call imports its SDK, which blocks for seconds.

        On the event loop, use `connect`, which does this in a thread.
        """
        with import_lock:
            from gr.agent.models.sdk.connection import ProviderConnection

            self._connection = self._connection or ProviderConnection(self.choice)
        return self._connection

    async def connect(self) -> "ProviderConnection":
        return self._connection or await in_thread(self.load)

    async def answer(
        self, request: ModelRequest, emit: Emit, used: Callable[[TokenUsage], None]
    ) -> ModelAnswer:
        """Get the model's answer, with retries. If the model refuses images, leave them out from then on."""
        if request.effort != self._last_effort and request.effort and not (await self.connect()).takes_effort:
            emit(AgentNotice(f"{self.choice} is not known to take an effort, so none is sent"))
        self._last_effort = request.effort
        try:
            return await self._with_retries(request, emit, used)
        except GraithError as refusal:
            has_images = any(not isinstance(each, ModelReply) and each.images for each in request.messages)
            if not (refusal.code == "model_refused" and has_images and self.choice.limits.images):
                raise
            # Otherwise one image that the model cannot take would make it refuse every later request too.
            limits, self.choice.limits = self.choice.limits, replace(self.choice.limits, images=False)
            try:
                answer = await self._with_retries(request, emit, used)
            except BaseException:
                self.choice.limits = limits
                raise
            emit(AgentNotice(f"images are left out from here on, since {refusal.message}"))
            return answer

    async def _with_retries(
        self, request: ModelRequest, emit: Emit, used: Callable[[TokenUsage], None]
    ) -> ModelAnswer:
        limit = self._settings.max_retries
        for attempt in itertools.count(1):
            try:
                return await self._attempt(request, emit, used)
            except TransientError as error:
                if attempt > limit:
                    raise
                backoff = 2 ** min(attempt - 1, 10) * random.uniform(0.5, 1)
                delay = min(MAX_RETRY_DELAY, backoff if error.retry_after is None else error.retry_after)
                emit(Retry(attempt, limit, round(delay * 1000), error.message))
                await asyncio.sleep(delay)
        raise AssertionError

    async def _attempt(
        self, request: ModelRequest, emit: Emit, used: Callable[[TokenUsage], None]
    ) -> ModelAnswer:
        connection, id = await self.connect(), os.urandom(4).hex()
        begin = functools.cache(lambda: emit(MessageStart(id)))

        def add_text(text: str) -> None:
            begin()
            emit(MessageUpdate(id, storable(text)))

        listener = StreamListener(add_text, lambda text: emit(Thinking(storable(text))), used)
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
