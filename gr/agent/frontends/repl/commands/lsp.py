"""The /lsp command, which shows and restarts language servers."""

from gr.agent.customization.search_path import look_up
from gr.agent.extensions.lsp.extension import LanguageServers
from gr.agent.extensions.lsp.server import ManagedLanguageServer
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.errors import GraithError


def _servers(repl: ReplState) -> dict[str, ManagedLanguageServer]:
    return repl.factory.extensions[LanguageServers].servers


def _completions(repl: ReplState) -> list[str]:
    return [] if repl.factory.options.bare else [f"restart {name}" for name in _servers(repl)]


@command("lsp", "[restart NAME]", completions=_completions)
async def lsp(repl: ReplState, text: str) -> None:
    """Show the language servers, or start one afresh"""
    servers, (verb, _, name) = _servers(repl), text.partition(" ")
    if text and not (verb == "restart" and name):
        raise GraithError("usage", "use /lsp, or /lsp restart NAME")
    if text:
        server = look_up("language server", name.strip(), servers)
        await server.stop()
        server.approved = True
        await server.session()
        repl.view.say(f"{server.name} is running.", DIM)
    elif servers:
        repl.view.say(reports.table(row for each in servers.values() for row in _rows(each)))
    else:
        repl.view.say("No language server is on PATH. [builtin.language_servers.NAME] adds one.", DIM)


def _rows(server: ManagedLanguageServer) -> list[tuple[str, str]]:
    return [
        (server.name, server.state),
        ("", f"{server.spec.command_line} · {' '.join(server.spec.languages)}"),
    ]
