"""Talks to one server through the SDK. Whatever goes wrong comes out as a GraithError."""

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
from gr.agent.extensions.mcp.definitions import Definition
from gr.agent.extensions.mcp.errors import causes, ends_the_connection, explained
from gr.agent.extensions.mcp.oauth import log_in
from gr.agent.extensions.mcp.tools import Listing, RemoteTool
from gr.agent.extensions.mcp.transports import Program, Remote, watched
from gr.agent.tools.base import Output
from protocol import __version__
from protocol.errors import GraithError

LONGEST_START = 120.0  # It may have to be downloaded first.
MOST_PAGES = 100
PAUSE = 5.0

_Page = TypeVar("_Page", bound=types.PaginatedResult)

# They would go to stderr, and so over the prompt.
for _name in "mcp", "client":
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)
warnings.simplefilter("ignore", MCPDeprecationWarning)


class Connection:
    """It can be held again after it has ended."""

    def __init__(self, definition: Definition) -> None:
        settings = definition.expanded()
        self._name = definition.name
        self._timeout = settings.timeout or None
        self._challenge: oauth.Challenge | None = None
        self._way: Program | Remote
        try:
            self._way = Program(settings, definition.folder) if settings.command else Remote(settings)
        except Exception as error:
            raise explained(error, self._name) from None

    async def hold(self, listed: Callable[[Listing], None]) -> None:
        """Tells what the server has, now and at each change. It raises why the connection ended."""
        self._ending: asyncio.Future[Exception] = asyncio.Future()
        self._stale, self._fresh = asyncio.Event(), asyncio.Event()
        self._client = Client(
            watched(self._way, self._end),
            read_timeout_seconds=self._timeout,
            message_handler=self._on_message,
            client_info=types.Implementation(name="graith", version=__version__),
            validate_tool_results=False,  # The call has had its effect, and a model can read a faulty result.
            cache=None,
        )
        try:
            async with (
                asyncio.timeout(min(self._timeout or LONGEST_START, LONGEST_START)) as start,
                self._client,
                anyio.create_task_group() as tasks,
            ):
                listed(await self._listing())
                start.reschedule(None)
                self._fresh.set()
                tasks.start_soon(self._subscribe)
                tasks.start_soon(self._relist, listed)
                raise await asyncio.shield(self._ending)
        except Exception as error:
            if self.has_ended and ends_the_connection(error):
                error = ExceptionGroup("", [error, self._ending.result()])
            raise self._explained(error, self._way.clue) from None

    @property
    def has_ended(self) -> bool:
        return self._ending.done()

    @property
    def stderr(self) -> str:
        return self._way.stderr

    async def call(self, tool: str, arguments: dict[str, Any]) -> Output:
        with self._failures():
            output = results.of_call(await self._client.call_tool(tool, arguments))
        with anyio.move_on_after(PAUSE):  # A call that adds tools is followed by one that uses them.
            await self._fresh.wait()
        return output

    async def list_resources(self) -> Output:
        with self._failures():
            return Output("\n".join(await self._resources(MOST_PAGES)) or "(There are none.)")

    async def read_resource(self, uri: str) -> Output:
        with self._failures():
            return results.of_contents((await self._client.read_resource(uri)).contents)

    async def log_in(self, show: Callable[[str], None]) -> None:
        try:
            await log_in(self._account, self._challenge, show)
        except Exception as error:
            raise self._explained(error) from None

    async def log_out(self) -> None:
        try:
            await self._account.delete_tokens()
        except Exception as error:
            raise self._explained(error) from None

    @property
    def _account(self) -> oauth.UserAuth:
        if not self._way.account:
            hint = "only a server with a url, and no Authorization header, has one"
            raise GraithError("usage", f"{self._name} has no login", hint)
        return self._way.account

    async def _listing(self) -> Listing:
        client, has = self._client, self._client.server_capabilities
        pages = await _pages(client.list_tools, MOST_PAGES) if has.tools else []
        tools = [
            RemoteTool(x.name, x.description or "", x.input_schema) for page in pages for x in page.tools
        ]
        has_resources = False
        with contextlib.suppress(MCPError, ValueError):  # Its tools may work all the same.
            has_resources = bool(has.resources and await self._resources(1))
        return Listing(tools, has_resources, client.instructions or "")

    async def _resources(self, most_pages: int) -> list[str]:
        found: list[types.Resource | types.ResourceTemplate] = []
        with _if_it_has_the_method():
            for page in await _pages(self._client.list_resources, most_pages):
                found += page.resources
        with _if_it_has_the_method():
            for templates in await _pages(self._client.list_resource_templates, most_pages):
                found += templates.resource_templates
        return [*map(results.described, found)]

    async def _relist(self, listed: Callable[[Listing], None]) -> None:
        while await self._stale.wait():
            self._stale.clear()
            with contextlib.suppress(GraithError), self._failures():  # The last list stands.
                listed(await self._listing())
            if self._stale.is_set():
                await asyncio.sleep(PAUSE / 25)  # Some announce a change whenever they are asked.
            else:
                self._fresh.set()

    async def _subscribe(self) -> None:
        """From the protocol of 2026 on, a server tells of changes only if it is asked to."""
        has = self._client.server_capabilities
        tools, resources = (bool(each and each.list_changed) for each in (has.tools, has.resources))
        while tools or resources:
            try:
                async with self._client.listen(
                    tools_list_changed=tools, resources_list_changed=resources
                ) as changes:
                    self._note_change()  # One may have come before.
                    async for _ in changes:
                        self._note_change()
            except (ListenNotSupportedError, MCPError, oauth.OAuthError):
                return
            except (SubscriptionLost, TimeoutError):
                pass
            await asyncio.sleep(PAUSE)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.ResourceListChangedNotification):
            self._note_change()

    def _note_change(self) -> None:
        self._stale.set()
        self._fresh.clear()

    def _end(self, reason: Exception) -> None:
        if not self._ending.done():
            self._ending.set_result(reason)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if ends_the_connection(error):
                self._end(error)
            raise self._explained(error, self._way.clue if isinstance(self._way, Remote) else "") from None

    def _explained(self, error: BaseException, clue: str = "") -> GraithError:
        for each in causes(error):
            if isinstance(each, oauth.AuthorizationRequiredError):
                self._challenge = each.challenge  # It names the scopes, and where to log in.
        return explained(error, self._name, clue)


@contextlib.contextmanager
def _if_it_has_the_method() -> Iterator[None]:
    try:
        yield
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise


async def _pages(fetch: Callable[..., Awaitable[_Page]], most: int) -> list[_Page]:
    pages = [await fetch()]
    while (cursor := pages[-1].next_cursor) and len(pages) < most:
        pages.append(await fetch(cursor=cursor))
    return pages
