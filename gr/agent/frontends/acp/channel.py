"""One session's line to the editor. Events come with no waiting, and must leave in their order."""

import asyncio
import contextlib
from typing import Any

import acp
from acp import schema


def text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=words)


class Line:
    def __init__(self, client: acp.Client, abilities: schema.ClientCapabilities) -> None:
        self.client = client
        self.abilities = abilities
        self.id = ""
        self._waiting: asyncio.Queue[Any] = asyncio.Queue()
        self._sending: asyncio.Task[None] | None = None

    def open(self, id: str) -> None:
        self.id, self._sending = id, asyncio.create_task(self._send_all())

    def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    def send(self, update: Any) -> None:
        self._waiting.put_nowait(update)

    def warn(self, words: str) -> None:
        if self.abilities.session and self.abilities.session.notices:
            self.send(schema.SessionUpdateNotice(severity="warning", title=words))
        else:
            self.send(schema.AgentMessageChunk(content=text(f"\n\nwarning: {words}\n\n")))

    async def flush(self) -> None:
        if self._sending:
            sent = asyncio.create_task(self._waiting.join())
            try:
                await asyncio.wait([sent, self._sending], return_when=asyncio.FIRST_COMPLETED)
            finally:
                sent.cancel()

    async def _send_all(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await self.client.session_update(self.id, await self._waiting.get())
                self._waiting.task_done()
