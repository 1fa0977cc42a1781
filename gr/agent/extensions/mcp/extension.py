"""Starts the MCP servers, and gives the model their tools and instructions."""

import asyncio
import contextlib

from gr.agent.extensions.mcp.definitions import load_definitions
from gr.agent.extensions.mcp.names import tool_prefix
from gr.agent.extensions.mcp.server import ManagedMcpServer, McpState
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext, ToolOffer
from gr.agent.tools.extension import Extension
from protocol.text import counted

MAX_SCHEMA_CHARS = 8000  # If all the schemas together are larger, the tools are deferred to ToolSearch.
MAX_INSTRUCTION_CHARS, MAX_TOTAL_INSTRUCTION_CHARS = 2000, 8000
# The first turn waits this long for servers. Tools that come later join at the next step.
CONNECT_TIMEOUT, HEADLESS_CONNECT_TIMEOUT = 10.0, 30.0


class McpServers(Extension):
    def __init__(self, runtime: Runtime) -> None:
        self.servers: dict[str, ManagedMcpServer] = {}
        self._runtime = runtime
        self._has_waited = False

    def start(self) -> None:
        self.servers = {
            name: ManagedMcpServer(each, self._runtime.warn)
            for name, each in load_definitions(self._runtime).items()
        }
        for server in self.servers.values():
            server.start()
        if names := ", ".join(each.name for each in self._in_state("needs approval")):
            self._runtime.warn(f"the project's MCP servers are skipped until you /mcp approve them: {names}")

    async def reload(self) -> None:
        """Read the MCP servers' definitions again, and start, stop or restart servers to match.

        A server that was waiting for approval starts if it has been approved since.
        """
        now = load_definitions(self._runtime)
        for name, server in list(self.servers.items()):
            if server.definition != now.get(name) or server.state == "needs approval":
                await server.stop()
                del self.servers[name]
        for name, definition in now.items():
            if name not in self.servers:
                self.servers[name] = ManagedMcpServer(definition, self._runtime.warn)
                self.servers[name].start()

    def offers(self) -> list[ToolOffer]:
        servers = self._visible
        deferred = sum(server.size for server in servers) > MAX_SCHEMA_CHARS
        return [each._replace(deferred=deferred) for server in servers for each in server.offers]

    def system_prompt_text(self) -> str:
        servers = [server for server in self._visible if server.instructions]
        max_chars = min(MAX_INSTRUCTION_CHARS, MAX_TOTAL_INSTRUCTION_CHARS // max(len(servers), 1))
        return "\n\n".join(
            f"The MCP server behind {tool_prefix(each.name)}* says of its tools:\n"
            + each.instructions[:max_chars]
            for each in servers
        )

    def footer(self) -> str:
        down = self._in_state("failed", "needs login")
        return f"{counted(len(down), 'MCP server')} down" if down else ""

    async def before_turn(self, context: ToolContext) -> None:
        if self._has_waited:
            return
        self._has_waited = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_TIMEOUT if context.person else HEADLESS_CONNECT_TIMEOUT):
                for server in list(self.servers.values()):
                    await server.wait_until_settled()
        for server in self._in_state("connecting"):
            self._runtime.warn(
                f"the MCP server {server.name} is still connecting; going on without its tools"
            )

    async def close(self) -> None:
        await asyncio.gather(*(server.stop() for server in self.servers.values()))

    @property
    def _visible(self) -> list[ManagedMcpServer]:
        return [
            each for each in self.servers.values() if not self._runtime.policy.hides(tool_prefix(each.name))
        ]

    def _in_state(self, *states: McpState) -> list[ManagedMcpServer]:
        return [each for each in self.servers.values() if each.state in states]
