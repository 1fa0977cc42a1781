"""Keeps the agent's language servers, and finds the errors that an edit has introduced."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gr.agent.extensions.lsp.messages import ERROR, Diagnostic
from gr.agent.extensions.lsp.results import ResultFormatter
from gr.agent.extensions.lsp.server import ManagedLanguageServer
from gr.agent.extensions.lsp.specs import load_specs
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext
from gr.agent.tools.extension import Extension
from gr.agent.workspace import real_path
from protocol.errors import GraithError

if TYPE_CHECKING:
    from gr.agent.extensions.lsp.session import LspSession

CHECK_TIMEOUT = 2.0  # A server gets this many seconds before an edit, and as many after it.
MAX_ERRORS = 10


class ServerPool(Extension):
    """Holds the agent's language servers by name, and finds the errors that an edit has introduced.

    The `LanguageServers` extension subclasses it, so that tools can find it as `extensions[ServerPool]`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known_errors: dict[Path, Counter[str]] = {}

    @functools.cached_property
    def servers(self) -> dict[str, ManagedLanguageServer]:
        runtime = self._runtime
        specs = load_specs(runtime.settings.language_servers, runtime.customizations.plugins, runtime.warn)
        return {
            name: ManagedLanguageServer(name, spec, runtime.workspace.folder) for name, spec in specs.items()
        }

    @property
    def any_running(self) -> bool:
        return any(each.running for each in self.servers.values())

    def server_for(self, path: Path) -> ManagedLanguageServer | None:
        return next(
            (each for each in self.servers.values() if path.suffix.lower() in each.spec.languages), None
        )

    async def record_errors(self, context: ToolContext, paths: Iterable[Path]) -> None:
        """Remember the errors that files have before an edit, for `new_errors` to compare with."""
        paths = [*map(real_path, paths)]
        found = await self._errors(context, [*filter(Path.is_file, paths)], refresh=False)
        for path in paths:
            self._known_errors.pop(path, None)
            if path in found or not path.exists():
                self._known_errors[path] = Counter(each.message for each in found.get(path, []))

    async def new_errors(self, context: ToolContext, paths: list[Path]) -> list[str]:
        """Describe the errors that files have gained since `record_errors`.

        Errors are compared by their messages, since an edit moves their lines.
        """
        rows, formatter = list[str](), ResultFormatter(context)
        for path, errors in sorted((await self._errors(context, paths, refresh=True)).items()):
            known = self._known_errors.pop(path, None)
            added = Counter(each.message for each in errors) - (known or Counter())
            if new := [each for each in errors if each.message in added]:
                if known is None:
                    rows.append("Errors, which may not be new:")
                rows += dict.fromkeys(formatter.problems(path, new))
        if len(rows) > MAX_ERRORS:
            rows[MAX_ERRORS:] = ["(Lsp's diagnostics has more.)"]
        return rows

    async def _errors(
        self, context: ToolContext, paths: list[Path], refresh: bool
    ) -> dict[Path, list[Diagnostic]]:
        """Return the errors in each of the files that a running server diagnoses in time."""
        found: dict[Path, list[Diagnostic]] = {}
        paths = [
            path
            for path in paths
            if context.workspace.contains(path) and not ResultFormatter(context).refusal(path)
        ]

        async def diagnose(session: "LspSession", path: Path) -> None:
            with contextlib.suppress(GraithError, KeyError):  # A subagent's call may have closed the file.
                if (diagnostics := await session.diagnostics(path, CHECK_TIMEOUT, refresh)) is not None:
                    found[path] = [each for each in diagnostics if (each.severity or ERROR) == ERROR]

        async def check(server: ManagedLanguageServer) -> None:
            served = [path for path in paths if self.server_for(path) is server]
            if not (served and (session := server.running)):
                return
            with contextlib.suppress(GraithError, OSError, TimeoutError):
                async with asyncio.timeout(CHECK_TIMEOUT + 0.5):
                    await session.documents.sync(served)
                    await asyncio.gather(*(diagnose(session, path) for path in served))

        await asyncio.gather(*map(check, self.servers.values()))
        return found
