"""The stdio and HTTP transports to an MCP server. Each keeps details of a failure that the SDK drops."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from gr.agent.extensions.mcp.errors import CLOSED
from gr.agent.extensions.mcp.oauth import auth_for
from gr.agent.extensions.mcp.sandbox_auth import SandboxAuth
from gr.agent.outside import is_sandboxed
from gr.agent.threads import in_thread
from protocol.config.schema import McpServer
from protocol.errors import GraithError
from protocol.process_trees import end_trees

STDERR_TAIL_BYTES = 4000
MAX_INVALID_LINES = 1000  # The connection is ended after this many invalid lines in a row.
MAX_EVENT_BYTES = 32 << 20  # The SDK's own limit is too small for an event that holds a screenshot.

# A stream to read and a stream to write. The SDK defines their types only in private modules.
TransportStreams = tuple[Any, Any]

_MARKER = "GRAITH_AGENT_MCP"
# A server inherits only these variables, and the SDK's HOME, LOGNAME, PATH, SHELL, TERM and USER. A list of
# variables to hide would miss some key.
_INHERITED = re.compile(
    r"LANG|LC_\w+|TZ|TMPDIR|XDG_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|GRAITH_LAUNCH_ID"
)


class StdioTransport:
    """Runs an MCP server as a child process, and keeps the end of its stderr."""

    auth = None

    def __init__(self, settings: McpServer, folder: Path) -> None:
        self._settings = settings
        self._folder = folder
        self._stderr = b""

    @property
    def failure_hint(self) -> str:
        """The line of the MCP server's stderr that best explains a failure.

        That is the last line with `Error: ` if there is one, since Node.js prints less useful lines after an
        error.
        """
        lines = self.stderr.splitlines()
        errors = [line for line in lines if "Error: " in line]
        return "".join((errors or lines)[-1:]).strip()[-300:]

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[TransportStreams]:
        settings, mark, self._stderr = self._settings, os.urandom(8).hex(), b""
        env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        parameters = StdioServerParameters(
            command=os.path.expanduser(settings.command),
            args=settings.args,
            env=env | settings.env | {_MARKER: mark},
            cwd=self._folder,
        )
        read_end, write_end = os.pipe()
        os.set_blocking(read_end, False)
        asyncio.get_running_loop().add_reader(read_end, self._drain, read_end)
        try:
            with open(write_end, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    yield streams
        finally:
            self._drain(read_end)
            asyncio.get_running_loop().remove_reader(read_end)
            os.close(read_end)
            # If a server exits by itself, the SDK leaves its children running, such as a browser.
            await in_thread(lambda: end_trees(_MARKER, {mark}))

    def _drain(self, pipe: int) -> None:
        with contextlib.suppress(BlockingIOError):
            self._stderr = (self._stderr + os.read(pipe, 1 << 16))[-STDERR_TAIL_BYTES:]


class HttpTransport:
    """Reaches an MCP server by streamable HTTP or SSE, and keeps the status of a failed response."""

    stderr = ""

    def __init__(self, settings: McpServer) -> None:
        self.failure_hint = ""
        self._settings = settings
        if (url := httpx2.URL(settings.url)).scheme not in ("http", "https"):
            raise GraithError("config", "its url does not begin with http:// or https://")
        has_key = url.userinfo or "authorization" in map(str.lower, settings.headers)
        make_auth = SandboxAuth if is_sandboxed() else auth_for
        self.auth = None if has_key else make_auth(settings.url, settings.client_id)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[TransportStreams]:
        url, self.failure_hint = self._settings.url, ""
        if isinstance(self.auth, SandboxAuth):
            self.auth.forget_token()  # The person may have logged out, or in to another account.
        # Making the client imports modules and reads the system's certificates.
        http = await in_thread(self._client)
        if self._settings.type == "sse":
            async with sse_client(
                url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: http,
                max_sse_event_size=MAX_EVENT_BYTES,
            ) as streams:
                yield streams
        else:
            async with (
                http,
                streamable_http_client(url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES) as streams,
            ):
                yield streams

    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._settings.headers,
            auth=self.auth,
            timeout=httpx2.Timeout(30, read=None),  # Each call has its own limit, and a stream may be idle.
            event_hooks={"response": [self._record_status]},
        )

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._settings.type == "sse":
            self.failure_hint = (
                "" if response.is_success else f"HTTP {response.status_code} {response.reason_phrase}"
            )


@contextlib.asynccontextmanager
async def open_monitored(
    transport: StdioTransport | HttpTransport, on_end: Callable[[GraithError], None]
) -> AsyncIterator[TransportStreams]:
    """Open a transport, and call `on_end` as soon as the server closes it or keeps sending invalid data.

    The SDK would notice a closed connection only at the next request, and would read invalid data for ever.
    """
    sender, receiver = anyio.create_memory_object_stream[SessionMessage | Exception]()

    async def relay() -> None:
        invalid = 0
        with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for item in incoming:
                if isinstance(item, SessionMessage):
                    invalid = 0
                    await sender.send(item)
                elif (invalid := invalid + 1) == MAX_INVALID_LINES:
                    break
            on_end(GraithError("mcp", "what it sends is not MCP" if invalid == MAX_INVALID_LINES else CLOSED))

    async with transport.open() as (incoming, outgoing), anyio.create_task_group() as tasks:
        tasks.start_soon(relay)
        with receiver:
            yield receiver, outgoing
        tasks.cancel_scope.cancel()
