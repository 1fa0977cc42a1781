"""The Language Server Protocol session with one server process, from `initialize` until it exits."""

import asyncio
import contextlib
import os
import time
from pathlib import Path
from typing import Any

from gr.agent.extensions.lsp.documents import DocumentSync
from gr.agent.extensions.lsp.messages import Diagnostic, DiagnosticReport, Location, parse_as
from gr.agent.extensions.lsp.rpc import LspClient
from gr.agent.extensions.lsp.specs import LspServerSpec
from protocol import __version__
from protocol.errors import GraithError

INDEXING_TIMEOUT = 20.0

_CAPABILITIES = {
    "window": {"workDoneProgress": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
        "workspaceEdit": {"documentChanges": True},
        "symbol": {},
    },
    "textDocument": {
        "synchronization": {"didSave": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"versionSupport": True},
        **{name: {} for name in ("definition", "implementation", "references", "rename", "diagnostic")},
    },
}


class LspSession:
    def __init__(self, name: str, spec: LspServerSpec, folder: Path) -> None:
        self._name = name
        self._spec = spec
        self._folder = folder
        self._folders = [{"uri": folder.as_uri(), "name": folder.name}]
        self._capabilities: dict[str, Any] = {}
        self._progress_tokens: set[str | int] = set()
        self._busy_since = 0.0
        self._idle = asyncio.Event()
        self._idle.set()
        self.client = LspClient(
            name,
            {
                "textDocument/publishDiagnostics": lambda params: self.documents.on_published(params),
                "$/progress": self._on_progress,
                "workspace/configuration": lambda params: [*map(self._setting, params["items"])],
                "workspace/workspaceFolders": lambda params: self._folders,
                "window/workDoneProgress/create": lambda params: None,
                "window/showMessageRequest": lambda params: None,
                "client/registerCapability": lambda params: None,
                "client/unregisterCapability": lambda params: None,
            },
        )
        self.documents: DocumentSync = DocumentSync(folder, spec.languages, self.client.notify)

    @property
    def is_busy(self) -> bool:
        """Whether the server has reported work in progress, such as indexing."""
        return bool(self._progress_tokens)

    async def initialize(self) -> None:
        await self.documents.sync([])
        await self.client.open(self._spec, self._folder)
        params = {
            "processId": os.getpid(),
            "clientInfo": {"name": "graith", "version": __version__},
            "rootUri": self._folder.as_uri(),
            "workspaceFolders": self._folders,
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._spec.options or {},
        }
        answer = await self.client.request("initialize", params, self._spec.start_timeout)
        self._capabilities = parse_as(parse_as(answer, dict[str, Any]).get("capabilities"), dict[str, Any])
        self.client.notify("initialized", {})
        self.client.notify("workspace/didChangeConfiguration", {"settings": self._spec.settings or {}})

    def supports(self, feature: str) -> bool:
        return self._capabilities.get(f"{feature}Provider") not in (None, False)

    async def request(self, feature: str, path: Path, **params: Any) -> Any:
        """Ask the language server for a feature, such as `hover`, on a file, and return its answer.

        This first waits a while for indexing to end, since a server that is indexing gives partial answers.
        """
        if not self.supports(feature):
            raise GraithError("unsupported", f"{self._name} does not offer {feature}")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), self._busy_since + INDEXING_TIMEOUT - time.monotonic())
        if feature == "workspaceSymbol":
            return await self.client.request("workspace/symbol", params)
        return await self.client.request(
            f"textDocument/{feature}", {"textDocument": {"uri": path.as_uri()}} | params
        )

    async def locations(self, feature: str, path: Path, position: Any) -> list[Location]:
        more = {"context": {"includeDeclaration": True}} if feature == "references" else {}
        answer = await self.request(feature, path, position=position, **more)
        return parse_as([answer] if isinstance(answer, dict) else answer or [], list[Location])

    async def definitions(self, path: Path, position: Any) -> list[Location]:
        return await self.locations("definition", path, position) if self.supports("definition") else []

    async def diagnostics(self, path: Path, timeout: float, refresh: bool = True) -> list[Diagnostic] | None:
        """Return the diagnostics of an open file, or None if the server has published none for its text."""
        document = self.documents[path]
        if not self.supports("diagnostic"):
            if refresh:
                self.documents.refresh(path)
            return await document.wait_for_diagnostics(timeout)
        pulled = parse_as(await self.request("diagnostic", path) or {}, DiagnosticReport).items
        # rust-analyzer publishes the compiler's diagnostics, while its own have to be pulled.
        published = document.diagnostics if document.is_diagnosed else []
        return list(dict.fromkeys(pulled + published))

    def _setting(self, item: dict[str, Any]) -> Any:
        found = self._spec.settings
        for key in filter(None, (item.get("section") or "").split(".")):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def _on_progress(self, params: dict[str, Any]) -> None:
        if params["value"]["kind"] == "begin":
            self._busy_since = self._busy_since if self._progress_tokens else time.monotonic()
            self._progress_tokens.add(params["token"])
        elif params["value"]["kind"] == "end":
            self._progress_tokens.discard(params["token"])
        (self._idle.clear if self._progress_tokens else self._idle.set)()
