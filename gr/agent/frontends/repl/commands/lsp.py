"""The command for language servers."""

from gr.agent.customization.search_path import named
from gr.agent.extensions.lsp.extension import LanguageServers
from gr.agent.extensions.lsp.server import Server
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import Sitting
from protocol.errors import GraithError


def _servers(sitting: Sitting) -> dict[str, Server]:
    return sitting.assembly.extensions[LanguageServers].roster.servers


def _words(sitting: Sitting) -> list[str]:
    return [] if sitting.assembly.options.bare else [f"restart {name}" for name in _servers(sitting)]


@command("lsp", "[restart NAME]", words=_words)
async def lsp(sitting: Sitting, text: str) -> None:
    """Show the language servers, or start one afresh"""
    servers, (verb, _, name) = _servers(sitting), text.partition(" ")
    if text and not (verb == "restart" and name):
        raise GraithError("usage", "use /lsp, or /lsp restart NAME")
    if text:
        server = named("language server", name.strip(), servers)
        await server.stop()
        server.approved = True
        await server.session()
        sitting.view.say(f"{server.name} is running.", DIM)
    elif servers:
        sitting.view.say(reports.table(row for each in servers.values() for row in _rows(each)))
    else:
        sitting.view.say("No language server is on PATH. [builtin.language_servers.NAME] adds one.", DIM)


def _rows(server: Server) -> list[tuple[str, str]]:
    return [(server.name, server.state), ("", f"{server.spec.line} · {' '.join(server.spec.languages)}")]
