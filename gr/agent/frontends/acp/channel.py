"""Sends the updates of one conversation, which ACP calls a session, to the editor."""

import asyncio
import contextlib
from typing import Any

import acp
from acp import schema


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


class EditorChannel:
    """Queues ACP updates and sends them to the editor in order, since their senders cannot await."""

    def __init__(self, client: acp.Client, capabilities: schema.ClientCapabilities) -> None:
        self.client = client
        self.capabilities = capabilities
        self.id = ""
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._sender: asyncio.Task[None] | None = None

    def open(self, id: str) -> None:
        """Start sending updates to the editor under this ACP session id. Until then they are only queued."""
        self.id, self._sender = id, asyncio.create_task(self._send_all())

    def close(self) -> None:
        if self._sender:
            self._sender.cancel()

    def send(self, update: Any) -> None:
        self._queue.put_nowait(update)

    def warn(self, text: str) -> None:
        if self.capabilities.session and self.capabilities.session.notices:
            self.send(schema.SessionUpdateNotice(severity="warning", title=text))
        else:
            self.send(schema.AgentMessageChunk(content=text_block(f"\n\nwarning: {text}\n\n")))

    async def flush(self) -> None:
        """Wait until the queued updates have been sent, or the connection has closed."""
        if self._sender:
            sent = asyncio.create_task(self._queue.join())
            try:
                await asyncio.wait([sent, self._sender], return_when=asyncio.FIRST_COMPLETED)
            finally:
                sent.cancel()

    async def _send_all(self) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                await self.client.session_update(self.id, await self._queue.get())
                self._queue.task_done()
