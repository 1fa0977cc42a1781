"""Answers an editor's ACP requests on standard input and output, and keeps its open conversations."""

import asyncio
import contextlib
import copy
import functools
import os
import signal
import stat
import sys
from collections.abc import Callable, Coroutine, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

import acp
from acp import schema
from acp.agent.connection import AgentSideConnection
from acp.connection import StreamDirection, StreamEvent

from gr.agent.frontends.acp import config_options, history
from gr.agent.frontends.acp.channel import EditorChannel
from gr.agent.frontends.acp.prompts import PromptBlock
from gr.agent.frontends.acp.session import AcpSession
from gr.agent.history import transcript
from gr.agent.options import AgentOptions
from gr.agent.workspace import real_path
from protocol import __version__
from protocol.config.schema import McpServer
from protocol.errors import GraithError, from_os_error

PAGE_SIZE = 50
DRAIN_SECONDS = 0.05  # Requests that arrive together with the end of the input get this long to be answered.

_INTERNAL_ERROR = -32603
_RPC_CODES = {"usage": -32602, "invalid": -32602, "too_large": -32602, "not_found": -32002}
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
        additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
    ),
)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Handler = Callable[_Arguments, Coroutine[Any, Any, _Result]]


def serve(options: AgentOptions) -> NoReturn:
    for fd in 0, 1:
        if not (os.isatty(fd) or stat.S_IFMT(os.fstat(fd).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)):
            raise GraithError("usage", "`gr agent acp` talks over pipes", "have an editor start it")
    # Skip the interpreter's shutdown, which would break a thread that is still importing.
    os._exit(asyncio.run(_serve(AcpServer(options))))


async def _serve(server: "AcpServer") -> int:
    # The protocol moves to descriptors of its own, so that nothing else can print into it or read from it.
    sys.stdin, sys.stdout = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    reader, writer = await acp.stdio_streams()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    connection = AgentSideConnection(
        cast(acp.Agent, server), writer, reader, listening=False, observers=[server.observe]
    )
    serving = asyncio.create_task(connection.listen())
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        await asyncio.sleep(DRAIN_SECONDS)
    finally:
        await connection.close()
        await server.close()
    return 0


def _with_rpc_errors(handler: _Handler[_Arguments, _Result]) -> _Handler[_Arguments, _Result]:
    """Turn a handler's errors into JSON-RPC errors. The cause goes in the message, which editors show."""

    @functools.wraps(handler)
    async def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return await handler(*args, **kwargs)
        except (GraithError, OSError) as raised:
            error = from_os_error(raised) if isinstance(raised, OSError) else raised
            code = _RPC_CODES.get(error.code, _INTERNAL_ERROR)
            raise acp.RequestError(code, str(error), {"code": error.code}) from None

    return wrapper


class AcpServer:
    """Handles an editor's ACP requests.

    The ACP SDK calls these methods by name, and itself answers any request that has no method here.
    """

    def __init__(self, options: AgentOptions) -> None:
        self._options = options
        self._sessions: dict[str, AcpSession] = {}
        self._capabilities = schema.ClientCapabilities()

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    def observe(self, event: StreamEvent) -> None:
        """Watch each JSON-RPC message for the response that gives the editor a new ACP session's id.

        Once that response has gone out, start sending the session's queued updates.
        """
        match event.direction, event.message:
            case StreamDirection.OUTGOING, {"result": {"sessionId": id}} if id in self._sessions:
                self._sessions[id].channel.open(id)

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._capabilities = client_capabilities or self._capabilities
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            auth_methods=[],
            agent_info=schema.Implementation(name="graith", version=__version__),
        )

    @_with_rpc_errors
    async def new_session(self, **params: Any) -> schema.NewSessionResponse:
        agent = self._open_session(self._options_for(None, **params)).agent
        return schema.NewSessionResponse(
            session_id=agent.conversation.id, **config_options.session_state(agent)
        )

    @_with_rpc_errors
    async def load_session(self, session_id: str, **params: Any) -> schema.LoadSessionResponse:
        session = await self._reopen(session_id, params)
        session.updates.replay()
        await session.channel.flush()
        return schema.LoadSessionResponse(**config_options.session_state(session.agent))

    @_with_rpc_errors
    async def resume_session(self, session_id: str, **params: Any) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(
            **config_options.session_state((await self._reopen(session_id, params)).agent)
        )

    @_with_rpc_errors
    async def close_session(self, session_id: str, **_: Any) -> None:
        await self._session(session_id).close()
        self._sessions.pop(session_id, None)

    @_with_rpc_errors
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if cursor and not (cursor.isdecimal() and len(cursor) < 10):
            raise GraithError("invalid", f"{cursor[:80]!r} is not a cursor that graith gave")
        start = int(cursor or 0)
        found = [*islice(history.list_sessions(cwd), start, start + PAGE_SIZE + 1)]
        more = str(start + PAGE_SIZE) if len(found) > PAGE_SIZE else None
        return schema.ListSessionsResponse(sessions=found[:PAGE_SIZE], next_cursor=more)

    @_with_rpc_errors
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        self._session(session_id).set_option("mode", mode_id)

    @_with_rpc_errors
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        (session := self._session(session_id)).set_option(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=[*config_options.menus(session.agent)])

    @_with_rpc_errors
    async def prompt(self, session_id: str, prompt: list[PromptBlock], **_: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    def _session(self, id: str) -> AcpSession:
        if id not in self._sessions:
            raise GraithError("not_found", f"the session {id[:80]!r} is not open", "load it first")
        return self._sessions[id]

    def _open_session(self, options: AgentOptions) -> AcpSession:
        session = AcpSession(options, EditorChannel(self._client, self._capabilities))
        self._sessions[session.agent.conversation.id] = session
        return session

    async def _reopen(self, id: str, params: dict[str, Any]) -> AcpSession:
        options = self._options_for(id, **params)
        if not transcript.path_of(id).is_file():
            raise GraithError("not_found", f"there is no conversation {id}")
        if id in self._sessions:
            await self.close_session(id)
        (session := self._open_session(options)).channel.open(id)
        return session

    def _options_for(
        self,
        resume: str | None,
        /,
        cwd: str,
        mcp_servers: Sequence[Any] | None = None,
        additional_directories: list[str] | None = None,
        **_: Any,
    ) -> AgentOptions:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            raise GraithError("invalid", f"{cwd[:200]!r} is not the full path of a folder")
        options = copy.deepcopy(self._options)
        options.folder, options.resume = real_path(Path(cwd)), resume
        options.new_id, options.resume_latest, options.fork = None, False, False
        options.settings.add_dirs += additional_directories or []
        options.settings.mcp_servers |= {each.name: _mcp_server(each) for each in mcp_servers or []}
        return options


def _mcp_server(given: Any) -> McpServer:
    match given:
        case schema.McpServerStdio() if given.command:
            env = {each.name: each.value for each in given.env}
            return McpServer(command=given.command, args=given.args, env=env)
        case schema.HttpMcpServer() | schema.SseMcpServer() if given.url:
            headers = {each.name: each.value for each in given.headers}
            return McpServer(type=given.type, url=given.url, headers=headers)
    raise GraithError("invalid", f"the MCP server {given.name[:80]!r} has neither a command nor a URL")
