"""Lsp, and what any call of a language server goes through."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from gr.agent.extensions.lsp import messages
from gr.agent.extensions.lsp.messages import shaped
from gr.agent.extensions.lsp.results import Findings
from gr.agent.extensions.lsp.server import Server
from gr.agent.extensions.lsp.server_pool import Roster
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Bench, Output, Tool, about
from gr.agent.workspace import real
from protocol.errors import GraithError
from protocol.text import counted

if TYPE_CHECKING:
    from gr.agent.extensions.lsp.session import Session

DIAGNOSIS_TIME = 10.0

Operation = Literal[
    "definition", "references", "implementation", "hover", "symbols", "workspace_symbols", "diagnostics"
]
Name = Annotated[str, Meta(max_length=500)]


def _roster(bench: Bench) -> Roster:
    from gr.agent.extensions.lsp.extension import LanguageServers  # It imports this module.

    return bench.extensions[LanguageServers].roster


class StartLanguageServer(Tool):
    """It is never offered. A call turns into it, to have the person asked."""

    server: str
    command: str
    then: Tool

    @property
    def subject(self) -> str:
        return f"{self.command}\nA language server can run this repository's code."

    def access(self, bench: Bench) -> Access:
        return Access("call", name=f"language server {self.server}")

    async def resolved(self, bench: Bench) -> Tool:
        _roster(bench).servers[self.server].approved = True
        return self.then


class Query(Tool):
    file_path: str

    deferred = True

    @property
    def is_concurrent(self) -> bool:
        """It may yet ask, or edit."""
        return False

    def access(self, bench: Bench) -> Access:
        return Access("read", [bench.workspace.path(self.file_path)])

    async def resolved(self, bench: Bench) -> Tool:
        if (server := self._server(bench)).approved:
            return self
        start = StartLanguageServer(server.name, server.spec.line, self)
        action = bench.policy.judge(type(start).__name__, start.access(bench)).action
        if action == "deny" or (action == "ask" and not bench.person):
            hint = f"the person can allow it with [builtin.language_servers.{server.name}] in config.toml"
            raise GraithError("forbidden", f"the language server {server.name} may not start now", hint)
        return start

    def _server(self, bench: Bench) -> Server:
        path, roster = bench.workspace.path(self.file_path), _roster(bench)
        if refusal := Findings(bench).refusal(path):
            raise GraithError("forbidden", refusal)
        if not (server := roster.serving(real(path))):
            served = sorted({each for server in roster.servers.values() for each in server.spec.languages})
            raise GraithError(
                "unsupported", f"no language server is for {path.name}, only {' '.join(served)}"
            )
        path.stat()
        return server

    async def opened(self, bench: Bench) -> tuple["Session", Path]:
        session, path = await self._server(bench).session(), real(bench.workspace.path(self.file_path))
        await session.documents.sync([path])
        return session, path


class Lsp(Query):
    """Ask a language server about code. definition, references, implementation and hover need line and
    symbol. symbols outlines the file, and diagnostics gives its errors. workspace_symbols searches for symbol
    in the project; file_path is any file in that language."""

    operation: Operation
    line: Annotated[int, Meta(ge=0)] = 0
    symbol: Annotated[Name, about("A name as it stands on that line.")] = ""

    @property
    def subject(self) -> str:
        return " ".join(
            filter(None, [self.operation, self.symbol, self.file_path + f":{self.line}" * bool(self.line)])
        )

    async def run(self, bench: Bench) -> Output:
        session, path = await self.opened(bench)
        rows = await self._answer(session, path, Findings(bench))
        text = "\n".join(rows) or "Nothing was found."
        text += "\n[The server is still indexing, so there may be more.]" * session.is_busy
        return Output(text, display=counted(len(rows), "line") if len(rows) > 3 else None)

    async def _answer(self, session: "Session", path: Path, findings: Findings) -> list[str]:
        if self.operation == "diagnostics":
            if (told := await session.diagnostics(path, DIAGNOSIS_TIME)) is None:
                return ["The server has said nothing of the file as it is now. It may be clean."]
            return [*findings.problems(path, told)] or ["No problems."]
        if self.operation == "symbols":
            outline = shaped(await session.ask("documentSymbol", path) or [], list[messages.Symbol])
            return await in_thread(lambda: [*findings.outline(path, outline)])
        if not self.symbol:
            raise GraithError("invalid", f"{self.operation} needs a symbol")
        if self.operation == "workspace_symbols":
            answer = await session.ask("workspaceSymbol", path, query=self.symbol)
            return await in_thread(lambda: [*findings.symbols(shaped(answer or [], list[messages.Symbol]))])
        at = msgspec.to_builtins(session.documents[path].source.find(self.symbol, self.line))
        if self.operation == "hover":
            return await _hover(session, path, at, findings)
        locations = await session.locations(self.operation, path, at)
        return await in_thread(lambda: [*dict.fromkeys(findings.places(locations))])


async def _hover(session: "Session", path: Path, at: Any, findings: Findings) -> list[str]:
    if any(map(findings.hides, await session.definitions(path, at))):  # It would tell a constant's value.
        return []
    contents = shaped(await session.ask("hover", path, position=at) or {}, messages.Hover).contents
    parts = contents if isinstance(contents, list) else [contents]
    return "\n".join(part if isinstance(part, str) else part.value for part in parts).strip().splitlines()
