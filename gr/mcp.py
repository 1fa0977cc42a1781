"""The MCP server behind `gr mcp`.

Its tools have the authority of whoever started it, and return what `--json` would print.
"""

import contextlib
import copy
import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

import anyio.from_thread
import anyio.to_thread
import msgspec
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from gr.client.connector import Connector, RetryingClient, host_of
from gr.client.logs import read_lines
from gr.client.wait import WaitGoal, type_and_wait, wait_across
from protocol import __version__
from protocol.errors import GraithError, from_os_error
from protocol.messages import Reply, Request
from protocol.messages.messaging import Ack, Publish, ReadPosts, Send
from protocol.messages.sessions import Create, Environment, GetSession, ListSessions, Sessions, Stop
from protocol.messages.terminal import TypeText

Timeout = Annotated[float, Field(ge=0, le=86400, description="Seconds to wait at most.")]
Topic = Annotated[str | None, Field(description="Leave it out for your own inbox.")]


class Tools:
    """The MCP tools, one for each public method. Each call gets its own instance and thread.

    The methods' docstrings are the descriptions that the model reads.
    """

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def list_sessions(self) -> object:
        """List the sessions, with their state, branch and cost."""
        return self._request(ListSessions())

    def session_status(self, session: str) -> object:
        """Describe one session, by its id or its name, which is HOST:NAME on another machine."""
        return self._request(GetSession(session), session)

    def create_session(
        self,
        name: str,
        prompt: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        repo: Annotated[str, Field(description="A folder in the repository.")] = ".",
        base: Annotated[str | None, Field(description="The branch to start from.")] = None,
        no_repo: bool = False,
        budget_usd: Annotated[float | None, Field(gt=0, le=1e9)] = None,
    ) -> object:
        """Start an agent in a new git worktree. It works on in the background."""
        request = Create(
            name=name, environment=Environment.current(), prompt=prompt, agent=agent, model=model
        )
        request.repo = None if no_repo else os.path.abspath(os.path.expanduser(repo))
        request.base, request.budget = base, budget_usd
        return self._request(request, name)

    def publish_message(
        self,
        body: str,
        topic: str | None = None,
        session: str | None = None,
        thread_id: str | None = None,
        reply_to: str | None = None,
    ) -> object:
        """Publish to a topic, or send to a [HOST:]session's inbox and notify it. `human` is the person."""
        if (topic is None) == (session is None):
            raise GraithError("usage", "give either topic or session")
        if topic is not None:
            return self._request(Publish(topic, body, thread_id, reply_to))
        return self._request(Send(body=body, session=session, thread_id=thread_id, reply_to=reply_to))

    def read_messages(
        self,
        topic: Topic = None,
        thread_id: str | None = None,
        ack: bool = True,
        all: Annotated[bool, Field(description="Also those already acknowledged.")] = False,
    ) -> object:
        """Read unread messages, and acknowledge them."""
        return self._read(ReadPosts(stream=topic, thread_id=thread_id, acknowledged=all), ack)

    def subscribe(
        self, topic: Topic = None, thread_id: str | None = None, ack: bool = True, timeout: Timeout = 50
    ) -> object:
        """Like read_messages, but wait for a message if none is unread."""
        self._read(ReadPosts(stream=topic, thread_id=thread_id, wait=True, timeout=timeout), ack=False)
        anyio.from_thread.check_cancelled()  # If the call was cancelled, its messages must stay unread.
        return self.read_messages(topic, thread_id, ack)

    def wait(
        self,
        sessions: Annotated[list[str], Field(min_length=1)],
        state: Literal["ready", "approval", "question", "stopped"] | None = None,
        text: Annotated[str | None, Field(description="A regular expression for the output.")] = None,
        any: Annotated[bool, Field(description="Return as soon as one gets there.")] = False,
        timeout: Timeout = 50,
    ) -> object:
        """Wait until sessions reach a state or print some text. With neither: until they are ready."""
        return Sessions(wait_across(self._connector, sessions, WaitGoal.of(state, text), any, timeout))

    def logs(
        self, session: str, lines: Annotated[int, Field(ge=1, le=10_000)] = 200, screen: bool = False
    ) -> object:
        """The last lines of a session's output, or only its screen."""
        with self._connector_for(session).connect() as client:
            return {"lines": read_lines(client, session, "screen" if screen else "text", lines)}

    def type(self, session: str, text: str, wait: bool = False, timeout: Timeout = 50) -> object:
        """Submit a prompt to a session, and with `wait` return when that turn ends. It answers no dialog."""
        request = TypeText(session, text)
        return (
            type_and_wait(self._connector_for(session), request, timeout)
            if wait
            else self._request(request, session)
        )

    def stop(self, session: str, children: bool = False) -> object:
        """Stop a session's agent, and keep its worktree."""
        return self._request(Stop(session, children), session)

    def _connector_for(self, session: str | None) -> Connector:
        return self._connector.for_session(session) if host_of(session) else self._connector

    def _request(self, request: Request[Reply], session: str | None = None) -> Reply:
        with self._connector_for(session).connect() as client:
            return client.request(request)

    def _read(self, request: ReadPosts, ack: bool) -> object:
        with contextlib.closing(RetryingClient(self._connector)) as daemon:
            page = daemon.request(request)
            if ack and page.posts:
                daemon.request(Ack(request.stream, page.posts[-1].seq, request.thread_id))
        return {"messages": page.posts, "more": page.more}


_READ_ONLY = {"list_sessions", "session_status", "wait", "logs"}


def serve(connector: Connector) -> None:
    connector.local.prefix_names = False
    server = MCPServer("graith", version=__version__, log_level="WARNING")
    for name in vars(Tools):
        if not name.startswith("_"):
            hints = ToolAnnotations(read_only_hint=name in _READ_ONLY, open_world_hint=False)
            server.tool(annotations=hints)(_as_tool(connector, name))
    server.run()
    os._exit(0)  # The client has gone. A normal exit would wait for any thread that is still serving it.


def _as_tool(shared: Connector, name: str) -> Callable[..., Any]:
    """Wrap a `Tools` method as an async MCP tool that runs in a thread. Its result lists any warnings."""
    method = getattr(Tools(shared), name)

    @functools.wraps(method)
    async def call(**arguments: object) -> dict[str, Any]:
        connector, notices = copy.copy(shared), list[str]()
        connector.on_notice = lambda notice: (
            None if notice.level == "progress" else notices.append(notice.text)
        )
        work = functools.partial(getattr(Tools(connector), name), **arguments)
        try:
            result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        except (GraithError, OSError) as error:
            raise ToolError(str(from_os_error(error) if isinstance(error, OSError) else error)) from None
        return dict(msgspec.to_builtins(result), **({"notices": notices} if notices else {}))

    call.__signature__ = inspect.signature(method).replace(return_annotation=dict[str, Any])  # type: ignore[attr-defined]
    return call
