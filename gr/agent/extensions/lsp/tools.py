"""The `Lsp` tool, and the base class of the tools that call a language server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from gr.agent.extensions.lsp import messages
from gr.agent.extensions.lsp.messages import parse_as
from gr.agent.extensions.lsp.results import ResultFormatter
from gr.agent.extensions.lsp.server import ManagedLanguageServer
from gr.agent.extensions.lsp.server_pool import ServerPool
from gr.agent.permissions.policy import Access
from gr.agent.permissions.tool_traits import Effect
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from gr.agent.workspace import real_path
from protocol.errors import GraithError
from protocol.text import counted

if TYPE_CHECKING:
    from gr.agent.extensions.lsp.session import LspSession

DIAGNOSTICS_TIMEOUT = 10.0

Operation = Literal[
    "definition", "references", "implementation", "hover", "symbols", "workspace_symbols", "diagnostics"
]
SymbolName = Annotated[str, Meta(max_length=500)]


class StartLanguageServer(Tool):
    """Asks the person whether a language server may start, and then goes on with the original call.

    The model is never offered this tool. A call that needs an unapproved server resolves to it.
    """

    server: str
    command: str
    then: Tool

    effect = "call"

    @property
    def subject(self) -> str:
        return f"{self.command}\nA language server can run this repository's code."

    def access(self, context: ToolContext) -> Access:
        return Access("call", name=f"language server {self.server}")

    async def resolved(self, context: ToolContext) -> Tool:
        context.extensions[ServerPool].servers[self.server].approved = True
        return self.then


class LspTool(Tool):
    """The base class of the tools that ask a language server about a file."""

    file_path: str

    effect: ClassVar[Effect] = "read"
    deferred = True

    @property
    def is_concurrent(self) -> bool:
        """Never run this call beside others, since it may ask for approval or edit files."""
        return False

    def access(self, context: ToolContext) -> Access:
        return Access("read", [context.workspace.path(self.file_path)])

    async def resolved(self, context: ToolContext) -> Tool:
        if (server := self._server(context)).approved:
            return self
        start = StartLanguageServer(server.name, server.spec.command_line, self)
        action = context.policy.judge(start.tool_name(), start.access(context)).action
        if action == "deny" or (action == "ask" and not context.person):
            hint = f"the person can allow it with [builtin.language_servers.{server.name}] in config.toml"
            raise GraithError("forbidden", f"the language server {server.name} may not start now", hint)
        return start

    def _server(self, context: ToolContext) -> ManagedLanguageServer:
        path, pool = context.workspace.path(self.file_path), context.extensions[ServerPool]
        if refusal := ResultFormatter(context).refusal(path):
            raise GraithError("forbidden", refusal)
        if not (server := pool.server_for(real_path(path))):
            served = sorted({each for server in pool.servers.values() for each in server.spec.languages})
            raise GraithError(
                "unsupported", f"no language server is for {path.name}, only {' '.join(served)}"
            )
        path.stat()
        return server

    async def open_file(self, context: ToolContext) -> tuple["LspSession", Path]:
        session, path = (
            await self._server(context).session(),
            real_path(context.workspace.path(self.file_path)),
        )
        await session.documents.sync([path])
        return session, path


class Lsp(LspTool):
    """Ask a language server about code. definition, references, implementation and hover need line and
    symbol. symbols outlines the file, and diagnostics gives its errors. workspace_symbols searches for symbol
    in the project; file_path is any file in that language."""

    operation: Operation
    line: Annotated[int, Meta(ge=0)] = 0
    symbol: Annotated[SymbolName, about("A name as it stands on that line.")] = ""

    denied_with = ()
    aliases = ("LSP",)

    @property
    def subject(self) -> str:
        place = f"{self.file_path}:{self.line}" if self.line else self.file_path
        return " ".join(filter(None, [self.operation, self.symbol, place]))

    async def run(self, context: ToolContext) -> ToolOutput:
        session, path = await self.open_file(context)
        rows = await self._answer(session, path, ResultFormatter(context))
        text = "\n".join(rows) or "Nothing was found."
        if session.is_busy:
            text += "\n[The server is still indexing, so there may be more.]"
        return ToolOutput(text, display=counted(len(rows), "line") if len(rows) > 3 else None)

    async def _answer(self, session: "LspSession", path: Path, formatter: ResultFormatter) -> list[str]:
        if self.operation == "diagnostics":
            if (diagnostics := await session.diagnostics(path, DIAGNOSTICS_TIMEOUT)) is None:
                return ["The server has said nothing of the file as it is now. It may be clean."]
            return [*formatter.problems(path, diagnostics)] or ["No problems."]
        if self.operation == "symbols":
            outline = parse_as(await session.request("documentSymbol", path) or [], list[messages.Symbol])
            return await in_thread(lambda: [*formatter.outline(path, outline)])
        if not self.symbol:
            raise GraithError("invalid", f"{self.operation} needs a symbol")
        if self.operation == "workspace_symbols":
            answer = await session.request("workspaceSymbol", path, query=self.symbol)
            return await in_thread(
                lambda: [*formatter.symbols(parse_as(answer or [], list[messages.Symbol]))]
            )
        at = msgspec.to_builtins(session.documents[path].source.find(self.symbol, self.line))
        if self.operation == "hover":
            return await _hover(session, path, at, formatter)
        locations = await session.locations(self.operation, path, at)
        return await in_thread(lambda: [*dict.fromkeys(formatter.locations(locations))])


async def _hover(session: "LspSession", path: Path, at: Any, formatter: ResultFormatter) -> list[str]:
    # Hovering would reveal the value of a constant in a file that may not be read.
    if any(map(formatter.hides, await session.definitions(path, at))):
        return []
    contents = parse_as(await session.request("hover", path, position=at) or {}, messages.Hover).contents
    parts = contents if isinstance(contents, list) else [contents]
    return "\n".join(part if isinstance(part, str) else part.value for part in parts).strip().splitlines()
