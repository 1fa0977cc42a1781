"""Keeps one MCP server's state and tools, and the background task that runs its connection."""

import asyncio
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from gr.agent.extensions.mcp.definitions import McpDefinition
from gr.agent.extensions.mcp.listing import McpListing
from gr.agent.extensions.mcp.tools import McpRequest, offers_of
from gr.agent.threads import import_lock, in_thread
from gr.agent.tools.base import ToolOffer, ToolOutput
from protocol.errors import GraithError

if TYPE_CHECKING:
    from gr.agent.extensions.mcp.connection import McpConnection

McpState = Literal["disabled", "needs approval", "connecting", "connected", "needs login", "failed"]


class ManagedMcpServer:
    """An MCP server that the agent knows of, whether it is connected or not."""

    def __init__(self, definition: McpDefinition, warn: Callable[[str], None]) -> None:
        self.definition = definition
        self.name = definition.name
        self.state: McpState = "disabled"
        self.error = ""  # This is the latest error, from which the server may have recovered.
        # The tools and instructions outlast a lost connection, since the next call reconnects.
        self.offers: list[ToolOffer] = []
        self.size = 0  # The size of the tools' schemas, in characters.
        self.instructions = ""
        self._warn = warn
        self._connection: McpConnection | None = None
        self._task: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()

    @property
    def stderr(self) -> str:
        return self._connection.stderr if self._connection else ""

    def start(self) -> None:
        """Connect in the background, unless the server is disabled or needs approval."""
        try:
            if self.definition.raw.disabled:
                self.state = "disabled"
            elif not self.definition.is_approved():
                self.state = "needs approval"
            else:
                self.state = "connecting"
                self._settled.clear()
                self._task = asyncio.create_task(self._run_connection())
        except (GraithError, OSError) as error:
            self._fail(error)

    async def wait_until_settled(self) -> None:
        """Wait until a connection attempt that is in progress has succeeded or failed."""
        if self.state == "connecting":
            await self._settled.wait()

    async def stop(self) -> None:
        if self._task:
            if not self._task.cancelling():  # Cancelling twice would cut the task's clean-up short.
                self._task.cancel()
            self._settled.set()
            await asyncio.wait([self._task])

    async def restart(self) -> None:
        self._set_listing(McpListing([]))
        self.state, self.error = "failed", ""  # The state stays "failed" if Esc interrupts the restart.
        await self.stop()
        self.start()
        await self.wait_until_settled()

    async def connection(self) -> "McpConnection":
        self._connection = self._connection or await in_thread(self._load)
        return self._connection

    def _load(self) -> "McpConnection":
        with import_lock:
            from gr.agent.extensions.mcp.connection import McpConnection

        return McpConnection(self.definition)

    async def _run_connection(self) -> None:
        try:
            await (await self.connection()).run(self._on_listing)
        except GraithError as error:
            self._fail(error)

    def _on_listing(self, listing: McpListing) -> None:
        self._set_listing(listing)
        self.state = "connected"
        self._settled.set()

    def _set_listing(self, listing: McpListing) -> None:
        self.offers = offers_of(self.name, listing, self._send)
        self.size = len(json.dumps([each.schema for each in self.offers]))
        self.instructions = listing.instructions.strip()

    def _fail(self, error: GraithError | OSError) -> None:
        self.state = "needs login" if isinstance(error, GraithError) and error.code == "login" else "failed"
        self.error = str(error)
        self._settled.set()
        self._warn(self._down_message)

    @property
    def _down_message(self) -> str:
        return f"the MCP server {self.name} is not connected: {self.error or self.state}"

    async def _send(self, request: McpRequest) -> ToolOutput:
        """Make a request, and reconnect first if need be.

        A request that is cut off is not repeated, since it may have had its effect.
        """
        await self._wait_if_ended()
        if self.state in ("failed", "needs login"):
            self.start()
        await self.wait_until_settled()
        if self.state != "connected":
            raise GraithError("mcp", self._down_message)
        try:
            return await request(await self.connection())
        except GraithError as error:
            self.error = str(error)
            if await self._wait_if_ended():
                raise GraithError(
                    "mcp", f"{self._down_message}\nAnother call tries to connect again."
                ) from None
            raise

    async def _wait_if_ended(self) -> bool:
        """Return whether the connection to the MCP server has ended. If so, first wait for its clean-up.

        The clean-up ends the server's processes, and sets `state` and `error`.
        """
        if not (self._task and self._connection and self.state != "connecting"):
            return False
        if ended := self.state != "connected" or self._connection.has_ended:
            await asyncio.wait([self._task])
        return ended
