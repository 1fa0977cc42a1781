"""Which servers there are, from the config, plugins and the project; and which of the last are approved."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gr.agent.customization.plugins import ROOT, read_json
from gr.agent.data_dir import Saved, Versioned
from gr.agent.extensions.mcp.names import prefix_of
from gr.agent.runtime import Run
from protocol.config.schema import Duration, McpServer
from protocol.errors import GraithError
from protocol.paths import tilde

FILE = ".mcp.json"
LARGEST = 256 << 10

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class _Approvals(Versioned):
    projects: dict[str, list[str]] = {}  # Digests. Its worktrees can each have another definition.


_APPROVALS = Saved("mcp-approvals.json", _Approvals)


@dataclass
class Definition:
    name: str
    written: McpServer  # With its variables still in it, and so fit to be shown.
    source: str
    folder: Path  # Where it runs.
    plugin: Path | None = None
    project: str = ""  # If a repository is the source.

    @property
    def transport(self) -> str:
        return "stdio" if self.written.command else "sse" if self.written.type == "sse" else "http"

    def expanded(self) -> McpServer:
        own, written = {ROOT: str(self.plugin)} if self.plugin else {}, self.written
        variables = os.environ | own

        def value_of(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name not in variables and default is None:
                raise GraithError("config", f"the variable {name} is not set")
            return variables.get(name) or default or ""

        def fill(text: str) -> str:
            return _VARIABLE.sub(value_of, text)

        return replace(
            written,
            command=fill(written.command),
            args=[*map(fill, written.args)],
            env=own | {name: fill(value) for name, value in written.env.items()},
            url=fill(written.url),
            headers={name: fill(value) for name, value in written.headers.items()},
            client_id=fill(written.client_id),
        )

    def is_approved(self) -> bool:
        return not self.project or self._digest in _APPROVALS.read().projects.get(self.project, [])

    def set_approved(self, approved: bool) -> None:
        with _APPROVALS.changing() as saved:
            others = [each for each in saved.projects.get(self.project, []) if each != self._digest]
            saved.projects[self.project] = others + [self._digest] * approved

    @property
    def _digest(self) -> str:
        each = self.written
        fields = self.name, self.transport, each.command, each.args, each.env, each.url, each.headers
        return hashlib.sha256(msgspec.json.encode([*fields, each.client_id], order="sorted")).hexdigest()


class _OAuth(msgspec.Struct, rename="camel"):
    client_id: str = ""


class _Entry(msgspec.Struct):
    """As Claude Code has it. Keys that only other agents know are passed over."""

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    oauth: _OAuth = msgspec.field(default_factory=_OAuth)
    timeout: float = 0  # Milliseconds.
    disabled: bool = False

    def as_settings(self) -> McpServer:
        fields = msgspec.structs.asdict(self)
        fields["type"] = "http" if self.type == "streamable-http" else self.type
        fields["client_id"] = fields.pop("oauth").client_id
        del fields["timeout"]
        settings = msgspec.convert(fields, McpServer)
        return replace(settings, timeout=Duration(self.timeout / 1000)) if self.timeout > 0 else settings


def definitions(run: Run) -> dict[str, Definition]:
    """Of two whose tools would be named alike, the first counts. So a project cannot replace yours."""
    kept: dict[str, Definition] = {}
    for each in _all(run):
        first = kept.setdefault(prefix_of(each.name), each)
        if first is not each and not first.written.disabled and first.written != each.written:
            run.warn(f"the MCP server {each.name} of {each.source} is left out: {first.source} has that name")
    return {each.name: each for each in kept.values()}


def _all(run: Run) -> Iterator[Definition]:
    folder, root = run.workspace.folder, run.workspace.root
    for name, settings in run.settings.mcp_servers.items():
        yield Definition(name, settings, "your config", folder)
    for plugin in run.library.plugins:
        for path in plugin.places("mcpServers", FILE):
            for name, settings in _read(path, run):
                yield Definition(name, settings, f"the plugin {plugin.name}", folder, plugin=plugin.folder)
    for name, settings in _read(root / FILE, run):
        yield Definition(name, settings, f"the project's {FILE}", root, project=run.workspace.project)


def _read(path: Path, run: Run) -> Iterator[tuple[str, McpServer]]:
    try:
        if os.path.isfile(path) and path.stat().st_size > LARGEST:
            raise GraithError("too_large", f"{tilde(path)} is over the limit of 256 KiB")
        content = read_json(path, dict[str, Any]) or {}
        if not isinstance(entries := content.get("mcpServers", content), dict):  # Plugins often omit the key.
            raise GraithError("config", f"{tilde(path)}: mcpServers is not an object")
    except GraithError as error:
        run.warn(f"MCP servers are left out: {error}")
        return
    for name, entry in entries.items():
        try:
            yield name, msgspec.convert(entry, _Entry).as_settings()
        except ValueError as error:
            run.warn(f"the MCP server {name} of {tilde(path)} is left out: {error}")
