"""The /mcp command, which shows MCP servers, approves them, reconnects to them and logs in to them."""

import json
import shlex
import textwrap
from collections.abc import Iterator

from gr.agent.customization.search_path import look_up
from gr.agent.extensions.mcp.definitions import PROJECT_FILE
from gr.agent.extensions.mcp.extension import McpServers
from gr.agent.extensions.mcp.names import tool_prefix
from gr.agent.extensions.mcp.server import ManagedMcpServer
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import BOLD, DIM, GREEN, RED, YELLOW, styled
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.outside import is_sandboxed
from protocol.errors import GraithError
from protocol.messages.builtin import AgentDialogKind, OpenAgentDialog
from protocol.text import counted, inert_line

MAX_TOOLS_LISTED = 12  # The list of all servers names this many tools of each.
LOGIN_PROMPT = "If no browser opens, log in at:\n{}"

_COLOURS = {"connected": GREEN, "failed": RED, "disabled": DIM}


async def _reconnect(repl: ReplState, server: ManagedMcpServer) -> None:
    _check_may_run(server)
    await server.restart()


async def _approve(repl: ReplState, server: ManagedMcpServer) -> None:
    _check_from_project(server)
    raw = server.definition.raw
    rows = [
        ("Runs", shlex.join([raw.command, *raw.args]) if raw.command else ""),
        ("Connects to", raw.url),
        *(("Variable", f"{name}={json.dumps(value)}") for name, value in raw.env.items()),
        *(("Header", f"{name}: {json.dumps(value)}") for name, value in raw.headers.items()),
        ("Client id", raw.client_id),
    ]
    # Mark line breaks: shown as a space, one would hide that a second command follows.
    table = reports.table((label, inert_line(value.replace("\n", "␊"))) for label, value in rows)
    question = (
        f"Let {inert_line(server.name)} start with your rights, whenever an agent works in this project?"
    )
    if (
        await repl.dialogs.pick(f"{question}\n{textwrap.indent(table, '  ')}\n", ["Yes", "No"]) or ""
    ).lower() in ("yes", "y"):
        server.definition.set_approved(True)
        await server.restart()


async def _revoke(repl: ReplState, server: ManagedMcpServer) -> None:
    _check_from_project(server)
    server.definition.set_approved(False)
    await server.restart()


async def _login(repl: ReplState, server: ManagedMcpServer) -> None:
    _check_may_run(server)
    if not await _ran_outside(repl, server, "mcp-login"):
        await (await server.connection()).log_in(lambda url: repl.view.say(LOGIN_PROMPT.format(url)))
    await server.restart()


async def _logout(repl: ReplState, server: ManagedMcpServer) -> None:
    _check_may_run(server)
    if not await _ran_outside(repl, server, "mcp-logout"):
        await (await server.connection()).log_out()
        repl.view.say(f"Logged out of {server.name}.", DIM)
    await server.restart()


async def _ran_outside(repl: ReplState, server: ManagedMcpServer, kind: AgentDialogKind) -> bool:
    """In a sandbox, log in or out in a dialog outside it, where the person's browser and tokens are."""
    if not (is_sandboxed() and (await server.connection()).has_login):
        return False
    settings = server.definition.expanded()
    await repl.dialogs.outside(OpenAgentDialog(kind, settings.url, settings.client_id))
    return True


_VERBS = {"reconnect": _reconnect, "approve": _approve, "revoke": _revoke, "login": _login, "logout": _logout}


def _completions(repl: ReplState) -> list[str]:
    names = [] if repl.factory.options.bare else [*repl.factory.extensions[McpServers].servers]
    return [f"{verb} {name}" for verb in _VERBS for name in names]


@command("mcp", "[VERB] [NAME]", completions=_completions)
async def mcp(repl: ReplState, text: str) -> None:
    """MCP servers; approve, revoke, reconnect, login, logout"""
    extension = repl.factory.extensions[McpServers]
    await extension.reload()
    servers, (verb, _, name) = extension.servers, text.strip().partition(" ")
    if verb in _VERBS and name:
        await _VERBS[verb](repl, server := look_up("MCP server", name.strip(), servers))
        _show(repl, server, MAX_TOOLS_LISTED)
    elif text.strip() in servers:
        _show(repl, servers[text.strip()], None)
    elif verb in _VERBS:
        raise GraithError("usage", f"/mcp {verb} needs a server's name", ", ".join(servers))
    elif verb:
        raise GraithError(
            "usage", f"no MCP server is named {verb!r}", f"name a server, or use one of {', '.join(_VERBS)}"
        )
    elif not servers:
        repl.view.say(
            f"There are no MCP servers. [builtin.mcp_servers.NAME] or {PROJECT_FILE} adds one.", DIM
        )
    else:
        for server in servers.values():
            _show(repl, server, MAX_TOOLS_LISTED)


def _check_may_run(server: ManagedMcpServer) -> None:
    if server.definition.raw.disabled:
        raise GraithError("usage", f"{server.name} is disabled in {server.definition.source}")
    if not server.definition.is_approved():
        raise GraithError("forbidden", f"{server.name} is not approved", f"/mcp approve {server.name}")


def _check_from_project(server: ManagedMcpServer) -> None:
    if not server.definition.project:
        raise GraithError("usage", f"{server.name} is from {server.definition.source}, and needs no approval")


def _show(repl: ReplState, server: ManagedMcpServer, max_tools: int | None) -> None:
    definition, state = server.definition, styled(server.state, _COLOURS.get(server.state, YELLOW))
    transport = "" if definition.raw.disabled else f"{definition.transport}, "
    origin = styled(f"{transport}from {definition.source}", DIM)
    details = (
        styled(line, indent="  ") for line in _details(server, max_tools, repl.dialogs.screen.width - 3)
    )
    head = f"{styled(inert_line(server.name), BOLD)}  {state}  {origin}"
    repl.dialogs.screen.print("\n".join(["", head, *details]))


def _details(server: ManagedMcpServer, max_tools: int | None, width: int) -> Iterator[str]:
    if server.offers:
        prefix = tool_prefix(server.name)
        names = [each.schema.name.removeprefix(prefix) for each in server.offers]
        more = f" (/mcp {server.name} lists all)" if max_tools and len(names) > max_tools else ""
        line = f"{counted(len(names), 'tool')}, as {prefix}*: {', '.join(names[:max_tools])}{more}"
        yield from textwrap.wrap(line, max(width, 20), break_on_hyphens=False)
    if server.state == "needs approval":
        yield f"/mcp approve {server.name} shows what it would run"
    elif server.error:
        yield f"Last error: {server.error}"
    if server.stderr and not max_tools:
        yield f"The end of its stderr:\n{textwrap.indent(server.stderr, '  ')}"
