"""Talks to one MCP server through the SDK, and turns every failure into a `GraithError`."""

import asyncio
import contextlib
import logging
import warnings
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import anyio
import mcp_types as types
from mcp import Client
from mcp.client import oauth
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError

from gr.agent.extensions.mcp import results
from gr.agent.extensions.mcp.definitions import McpDefinition
from gr.agent.extensions.mcp.errors import causes, is_fatal, translate_error
from gr.agent.extensions.mcp.listing import McpListing, RemoteTool
from gr.agent.extensions.mcp.oauth import log_in
from gr.agent.extensions.mcp.transports import HttpTransport, StdioTransport, open_monitored
from gr.agent.tools.base import ToolOutput
from protocol import __version__
from protocol.errors import GraithError

START_TIMEOUT = 120.0  # A server may have to be downloaded before it starts.
MAX_PAGES = 100
RELIST_SECONDS = 5.0

_Page = TypeVar("_Page", bound=types.PaginatedResult)

# The SDK's logs and warnings would go to stderr, and so across the prompt.
for _name in "mcp", "client":
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)
warnings.simplefilter("ignore", MCPDeprecationWarning)


class McpConnection:
    """The connection to one MCP server. `run` can be called again after the connection has ended."""

    def __init__(self, definition: McpDefinition) -> None:
        settings = definition.expanded()
        self._name = definition.name
        self._timeout = settings.timeout or None
        self._challenge: oauth.Challenge | None = None
        self._transport: StdioTransport | HttpTransport
        try:
            self._transport = (
                StdioTransport(settings, definition.folder) if settings.command else HttpTransport(settings)
            )
        except Exception as error:
            raise translate_error(error, self._name) from None

    async def run(self, on_listing: Callable[[McpListing], None]) -> None:
        """Connect, and stay connected until cancelled. If the connection ends, raise the reason.

        `on_listing` is called with the server's tools at the start, and whenever they change.
        """
        self._end_reason: asyncio.Future[Exception] = asyncio.Future()
        self._stale, self._fresh = asyncio.Event(), asyncio.Event()
        self._client = Client(
            open_monitored(self._transport, self._end),
            read_timeout_seconds=self._timeout,
            message_handler=self._on_message,
            client_info=types.Implementation(name="graith", version=__version__),
            # Do not validate results: the call has had its effect, and a model can read a faulty result.
            validate_tool_results=False,
            cache=None,
        )
        try:
            async with (
                asyncio.timeout(min(self._timeout or START_TIMEOUT, START_TIMEOUT)) as start,
                self._client,
                anyio.create_task_group() as tasks,
            ):
                on_listing(await self._fetch_listing())
                start.reschedule(None)
                self._fresh.set()
                tasks.start_soon(self._subscribe)
                tasks.start_soon(self._refresh_listing, on_listing)
                raise await asyncio.shield(self._end_reason)
        except Exception as error:
            if self.has_ended and is_fatal(error):
                error = ExceptionGroup("", [error, self._end_reason.result()])
            raise self._translate(error, self._transport.failure_hint) from None

    @property
    def has_ended(self) -> bool:
        return self._end_reason.done()

    @property
    def stderr(self) -> str:
        return self._transport.stderr

    async def call(self, tool: str, arguments: dict[str, Any]) -> ToolOutput:
        with self._translate_errors():
            output = results.from_call(await self._client.call_tool(tool, arguments))
        # The call may have added tools, which the model will want next.
        with anyio.move_on_after(RELIST_SECONDS):
            await self._fresh.wait()
        return output

    async def list_resources(self) -> ToolOutput:
        with self._translate_errors():
            return ToolOutput("\n".join(await self._resources(MAX_PAGES)) or "(There are none.)")

    async def read_resource(self, uri: str) -> ToolOutput:
        with self._translate_errors():
            return results.from_contents((await self._client.read_resource(uri)).contents)

    async def log_in(self, show: Callable[[str], None]) -> None:
        try:
            await log_in(self._auth, self._challenge, show)
        except Exception as error:
            raise self._translate(error) from None

    async def log_out(self) -> None:
        try:
            await self._auth.delete_tokens()
        except Exception as error:
            raise self._translate(error) from None

    async def access_token(self, rejected: str) -> str:
        """Return the person's access token. It is refreshed if it is `rejected`, or expires soon."""
        try:
            return await self._auth.get_access_token(rejected_token=rejected or None)
        except Exception as error:
            raise self._translate(error) from None

    @property
    def has_login(self) -> bool:
        return bool(self._transport.auth)

    @property
    def _auth(self) -> oauth.UserAuth:
        if not isinstance(self._transport.auth, oauth.UserAuth):
            hint = "only a server with a url, and no Authorization header, has one"
            raise GraithError("usage", f"{self._name} has no login", hint)
        return self._transport.auth

    async def _fetch_listing(self) -> McpListing:
        client, capabilities = self._client, self._client.server_capabilities
        pages = await _pages(client.list_tools, MAX_PAGES) if capabilities.tools else []
        tools = [
            RemoteTool(x.name, x.description or "", x.input_schema) for page in pages for x in page.tools
        ]
        has_resources = False
        # The server's tools may work even if its resources do not.
        with contextlib.suppress(MCPError, ValueError):
            has_resources = bool(capabilities.resources and await self._resources(1))
        return McpListing(tools, has_resources, client.instructions or "")

    async def _resources(self, max_pages: int) -> list[str]:
        found: list[types.Resource | types.ResourceTemplate] = []
        with _ignore_method_not_found():
            for page in await _pages(self._client.list_resources, max_pages):
                found += page.resources
        with _ignore_method_not_found():
            for templates in await _pages(self._client.list_resource_templates, max_pages):
                found += templates.resource_templates
        return [*map(results.describe_resource, found)]

    async def _refresh_listing(self, on_listing: Callable[[McpListing], None]) -> None:
        while await self._stale.wait():
            self._stale.clear()
            # After a failure, the last listing stays in use.
            with contextlib.suppress(GraithError), self._translate_errors():
                on_listing(await self._fetch_listing())
            if self._stale.is_set():
                # Some servers announce a change whenever they are asked for their tools.
                await asyncio.sleep(RELIST_SECONDS / 25)
            else:
                self._fresh.set()

    async def _subscribe(self) -> None:
        """Subscribe to changes in the server's tools and resources, and list them again at each change.

        From the 2026 version of MCP on, a server announces changes only to a client that subscribes.
        """
        capabilities = self._client.server_capabilities
        tools, resources = (
            bool(each and each.list_changed) for each in (capabilities.tools, capabilities.resources)
        )
        while tools or resources:
            try:
                async with self._client.listen(
                    tools_list_changed=tools, resources_list_changed=resources
                ) as changes:
                    self._mark_stale()  # A change may have come before the subscription began.
                    async for _ in changes:
                        self._mark_stale()
            except (ListenNotSupportedError, MCPError, oauth.OAuthError):
                return
            except (SubscriptionLost, TimeoutError):
                pass
            await asyncio.sleep(RELIST_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.ResourceListChangedNotification):
            self._mark_stale()

    def _mark_stale(self) -> None:
        self._stale.set()
        self._fresh.clear()

    def _end(self, reason: Exception) -> None:
        if not self._end_reason.done():
            self._end_reason.set_result(reason)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_fatal(error):
                self._end(error)
            raise self._translate(
                error, self._transport.failure_hint if isinstance(self._transport, HttpTransport) else ""
            ) from None

    def _translate(self, error: BaseException, hint: str = "") -> GraithError:
        for each in causes(error):
            if isinstance(each, oauth.AuthorizationRequiredError):
                self._challenge = each.challenge  # The challenge names the scopes, and where to log in.
        return translate_error(error, self._name, hint)


@contextlib.contextmanager
def _ignore_method_not_found() -> Iterator[None]:
    try:
        yield
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise


async def _pages(fetch: Callable[..., Awaitable[_Page]], limit: int) -> list[_Page]:
    pages = [await fetch()]
    while (cursor := pages[-1].next_cursor) and len(pages) < limit:
        pages.append(await fetch(cursor=cursor))
    return pages
