"""Loads MCP server definitions from the config, plugins and `.mcp.json`, and stores their approvals."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gr.agent.customization.plugins import PLUGIN_ROOT_VARIABLE, read_json
from gr.agent.data_dir import LayeredJsonFile, VersionedContent, of_project
from gr.agent.extensions.mcp.names import tool_prefix
from gr.agent.outside import is_sandboxed
from gr.agent.runtime import Runtime
from protocol.config.schema import Duration, McpServer
from protocol.errors import GraithError
from protocol.paths import tilde

PROJECT_FILE = ".mcp.json"
MAX_FILE_BYTES = 256 << 10

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class _ApprovalsFile(VersionedContent):
    # Each project has a list of digests, since its worktrees can define a server differently.
    projects: dict[str, list[str]] = {}


_APPROVALS = LayeredJsonFile("mcp-approvals.json", _ApprovalsFile)


def has_approval(project: str, digest: str) -> bool:
    return any(
        digest in each for saved in _APPROVALS.layers() for each in of_project(saved.projects, project)
    )


def set_approval(project: str, digest: str, approved: bool) -> None:
    with _APPROVALS.changing() as saved:
        for digests in of_project(saved.projects, project):
            digests[:] = [each for each in digests if each != digest]
        if approved:
            saved.projects.setdefault(project, []).append(digest)


@dataclass
class McpDefinition:
    """An MCP server's settings, and where they came from."""

    name: str
    raw: McpServer  # The variables in these settings are not expanded, so they are safe to show.
    source: str
    folder: Path  # The server runs in this folder.
    plugin: Path | None = None
    project: str = ""  # This is set if a repository defines the server, which then needs approval.

    @property
    def transport(self) -> str:
        return "stdio" if self.raw.command else "sse" if self.raw.type == "sse" else "http"

    def expanded(self) -> McpServer:
        """Return the settings with `${NAME}` and `${NAME:-default}` filled in from the environment."""
        plugin_env, raw = {PLUGIN_ROOT_VARIABLE: str(self.plugin)} if self.plugin else {}, self.raw
        variables = os.environ | plugin_env

        def value_of(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name not in variables and default is None:
                hint = "sandbox.allow_env passes it into a sandbox" if is_sandboxed() else ""
                raise GraithError("config", f"the variable {name} is not set", hint)
            return variables.get(name) or default or ""

        def fill(text: str) -> str:
            return _VARIABLE.sub(value_of, text)

        return replace(
            raw,
            command=fill(raw.command),
            args=[*map(fill, raw.args)],
            env=plugin_env | {name: fill(value) for name, value in raw.env.items()},
            url=fill(raw.url),
            headers={name: fill(value) for name, value in raw.headers.items()},
            client_id=fill(raw.client_id),
        )

    def is_approved(self) -> bool:
        return not self.project or has_approval(self.project, self._digest)

    def set_approved(self, approved: bool) -> None:
        set_approval(self.project, self._digest, approved)
        if not approved and self.is_approved():
            hint = "revoke it in `gr agent`, outside any session"
            raise GraithError("forbidden", f"{self.name} was approved outside this sandbox", hint)

    @property
    def _digest(self) -> str:
        each = self.raw
        fields = self.name, self.transport, each.command, each.args, each.env, each.url, each.headers
        return hashlib.sha256(msgspec.json.encode([*fields, each.client_id], order="sorted")).hexdigest()


class _OAuth(msgspec.Struct, rename="camel"):
    client_id: str = ""


class _ServerEntry(msgspec.Struct):
    """A server in `.mcp.json`, in Claude Code's format. Keys that only other agents know are ignored."""

    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    oauth: _OAuth = msgspec.field(default_factory=_OAuth)
    timeout: float = 0  # The timeout is in milliseconds.
    disabled: bool = False

    def as_settings(self) -> McpServer:
        fields = msgspec.structs.asdict(self)
        fields["type"] = "http" if self.type == "streamable-http" else self.type
        fields["client_id"] = fields.pop("oauth").client_id
        del fields["timeout"]
        settings = msgspec.convert(fields, McpServer)
        return replace(settings, timeout=Duration(self.timeout / 1000)) if self.timeout > 0 else settings


def load_definitions(runtime: Runtime) -> dict[str, McpDefinition]:
    """Return the MCP servers of the config, plugins and the project's `.mcp.json`, by name.

    If two servers' names give the same tool prefix, `mcp__NAME__`, the first server wins. The config is read
    first, so a project cannot replace one of the person's servers.
    """
    kept: dict[str, McpDefinition] = {}
    for each in _from_all_sources(runtime):
        first = kept.setdefault(tool_prefix(each.name), each)
        if first is not each and not first.raw.disabled and first.raw != each.raw:
            runtime.warn(
                f"the MCP server {each.name} of {each.source} is left out: {first.source} has that name"
            )
    return {each.name: each for each in kept.values()}


def _from_all_sources(runtime: Runtime) -> Iterator[McpDefinition]:
    folder, root = runtime.workspace.folder, runtime.workspace.root
    for name, settings in runtime.settings.mcp_servers.items():
        yield McpDefinition(name, settings, "your config", folder)
    for plugin in runtime.customizations.plugins:
        for path in plugin.paths_for("mcpServers", PROJECT_FILE):
            for name, settings in _read(path, runtime):
                yield McpDefinition(name, settings, f"the plugin {plugin.name}", folder, plugin=plugin.folder)
    for name, settings in _read(root / PROJECT_FILE, runtime):
        yield McpDefinition(
            name, settings, f"the project's {PROJECT_FILE}", root, project=runtime.workspace.project
        )


def _read(path: Path, runtime: Runtime) -> Iterator[tuple[str, McpServer]]:
    try:
        if os.path.isfile(path) and path.stat().st_size > MAX_FILE_BYTES:
            raise GraithError("too_large", f"{tilde(path)} is over the limit of 256 KiB")
        content = read_json(path, dict[str, Any]) or {}
        # Plugins often omit the `mcpServers` key, and list their servers at the top level.
        if not isinstance(entries := content.get("mcpServers", content), dict):
            raise GraithError("config", f"{tilde(path)}: mcpServers is not an object")
    except GraithError as error:
        runtime.warn(f"MCP servers are left out: {error}")
        return
    for name, entry in entries.items():
        try:
            yield name, msgspec.convert(entry, _ServerEntry).as_settings()
        except ValueError as error:
            runtime.warn(f"the MCP server {name} of {tilde(path)} is left out: {error}")
