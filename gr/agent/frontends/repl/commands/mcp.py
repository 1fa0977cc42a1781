"""The command for MCP servers."""

import json
import shlex
import textwrap
from collections.abc import Iterator

from gr.agent.customization.search_path import named
from gr.agent.extensions.mcp.definitions import FILE
from gr.agent.extensions.mcp.extension import McpServers
from gr.agent.extensions.mcp.names import prefix_of
from gr.agent.extensions.mcp.server import Server
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import BOLD, DIM, GREEN, RED, YELLOW, paint
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import Sitting
from protocol.errors import GraithError
from protocol.text import counted, inert_line

MOST_NAMED = 12  # Of a server's tools, in the list of all servers.

_COLOURS = {"connected": GREEN, "failed": RED, "disabled": DIM}


async def _reconnect(sitting: Sitting, server: Server) -> None:
    _check_may_run(server)
    await server.restart()


async def _approve(sitting: Sitting, server: Server) -> None:
    _check_is_the_projects(server)
    written = server.definition.written
    rows = [
        ("Runs", shlex.join([written.command, *written.args]) if written.command else ""),
        ("Connects to", written.url),
        *(("Variable", f"{name}={json.dumps(value)}") for name, value in written.env.items()),
        *(("Header", f"{name}: {json.dumps(value)}") for name, value in written.headers.items()),
        ("Client id", written.client_id),
    ]
    # Shown as a space, a line break would hide that a second command follows.
    table = reports.table((label, inert_line(value.replace("\n", "␊"))) for label, value in rows)
    question = (
        f"Let {inert_line(server.name)} start with your rights, whenever an agent works in this project?"
    )
    if (
        await sitting.dialogs.pick(f"{question}\n{textwrap.indent(table, '  ')}\n", ["Yes", "No"]) or ""
    ).lower() in ("yes", "y"):
        server.definition.set_approved(True)
        await server.restart()


async def _revoke(sitting: Sitting, server: Server) -> None:
    _check_is_the_projects(server)
    server.definition.set_approved(False)
    await server.restart()


async def _login(sitting: Sitting, server: Server) -> None:
    _check_may_run(server)
    connection = await server.connection()
    await connection.log_in(lambda url: sitting.view.say(f"If no browser opens, log in at:\n{url}"))
    await server.restart()


async def _logout(sitting: Sitting, server: Server) -> None:
    _check_may_run(server)
    await (await server.connection()).log_out()
    sitting.view.say(f"Logged out of {server.name}.", DIM)
    await server.restart()


_VERBS = {"reconnect": _reconnect, "approve": _approve, "revoke": _revoke, "login": _login, "logout": _logout}


def _words(sitting: Sitting) -> list[str]:
    names = [] if sitting.assembly.options.bare else [*sitting.assembly.extensions[McpServers].servers]
    return [f"{verb} {name}" for verb in _VERBS for name in names]


@command("mcp", "[VERB] [NAME]", words=_words)
async def mcp(sitting: Sitting, text: str) -> None:
    """MCP servers; approve, revoke, reconnect, login, logout"""
    extension = sitting.assembly.extensions[McpServers]
    await extension.reread()
    servers, (verb, _, name) = extension.servers, text.strip().partition(" ")
    if verb in _VERBS and name:
        await _VERBS[verb](sitting, server := named("MCP server", name.strip(), servers))
        _show(sitting, server, MOST_NAMED)
    elif text.strip() in servers:
        _show(sitting, servers[text.strip()], None)
    elif verb in _VERBS:
        raise GraithError("usage", f"/mcp {verb} needs a server's name", ", ".join(servers))
    elif verb:
        raise GraithError("usage", f"{verb!r} is no server, and none of {', '.join(_VERBS)}")
    elif not servers:
        sitting.view.say(f"There are no MCP servers. [builtin.mcp_servers.NAME] or {FILE} adds one.", DIM)
    else:
        for server in servers.values():
            _show(sitting, server, MOST_NAMED)


def _check_may_run(server: Server) -> None:
    if server.definition.written.disabled:
        raise GraithError("usage", f"{server.name} is disabled in {server.definition.source}")
    if not server.definition.is_approved():
        raise GraithError("forbidden", f"{server.name} is not approved", f"/mcp approve {server.name}")


def _check_is_the_projects(server: Server) -> None:
    if not server.definition.project:
        raise GraithError("usage", f"{server.name} is from {server.definition.source}, and needs no approval")


def _show(sitting: Sitting, server: Server, most: int | None) -> None:
    definition, state = server.definition, paint(server.state, _COLOURS.get(server.state, YELLOW))
    transport = "" if definition.written.disabled else f"{definition.transport}, "
    origin = paint(f"{transport}from {definition.source}", DIM)
    details = (paint(line, indent="  ") for line in _details(server, most, sitting.dialogs.screen.width - 3))
    head = f"{paint(inert_line(server.name), BOLD)}  {state}  {origin}"
    sitting.dialogs.screen.print("\n".join(["", head, *details]))


def _details(server: Server, most: int | None, width: int) -> Iterator[str]:
    if server.offers:
        names = [each.schema.name.removeprefix(prefix_of(server.name)) for each in server.offers]
        more = f" (/mcp {server.name} lists all)" if most and len(names) > most else ""
        line = f"{counted(len(names), 'tool')}, as {prefix_of(server.name)}*: {', '.join(names[:most])}{more}"
        yield from textwrap.wrap(line, max(width, 20), break_on_hyphens=False)
    if server.state == "needs approval":
        yield f"/mcp approve {server.name} shows what it would run"
    elif server.error:
        yield f"Last error: {server.error}"
    if server.stderr and not most:
        yield f"The end of its stderr:\n{textwrap.indent(server.stderr, '  ')}"
