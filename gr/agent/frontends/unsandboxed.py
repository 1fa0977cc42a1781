"""The program that the daemon runs outside a session's sandbox, to answer one request of its built-in agent.

The request may come from any command in the sandbox. So whatever changes the person's settings, or shows
their conversations to the session, is asked of them here, on a terminal that only they can type into.

The arguments are the descriptor of a socket to the daemon and, for a dialog, a folder for its result.
"""

import asyncio
import contextlib
import hashlib
import os
import socket
import sys
import termios
from pathlib import Path
from typing import TYPE_CHECKING

from prompt_toolkit.completion import DummyCompleter

from gr.agent.extensions.mcp.definitions import McpDefinition, has_approval, load_definitions, set_approval
from gr.agent.frontends.program_status import ProgramStatusReporter
from gr.agent.frontends.repl import theme
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.dialogs import TerminalDialogs
from gr.agent.frontends.repl.provider_setup import ask_for_account
from gr.agent.frontends.repl.screen import ReplScreen, ScreenCallbacks
from gr.agent.frontends.repl.turn_view import TurnView
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.options import AgentOptions
from gr.agent.runtime import Runtime
from protocol.client import Client
from protocol.config.load import builtin_from_json
from protocol.config.schema import BuiltinConfig, McpServer
from protocol.environment import AGENT_SETTINGS
from protocol.errors import GraithError, from_os_error
from protocol.messages import Error
from protocol.messages.builtin import GetMcpToken, OpenAgentDialog, OutsideResult
from protocol.paths import tilde

if TYPE_CHECKING:  # The MCP SDK is slow to import, and the first question must not wait for it.
    from gr.agent.extensions.mcp.connection import McpConnection


async def _run_dialog(settings: BuiltinConfig, request: OpenAgentDialog) -> str:
    """Run a dialog until it ends, the person cancels it, or the daemon closes the terminal."""

    def cancel() -> bool:
        return work.cancel()

    def leave() -> None:
        cancel()

    theme.use(settings.theme)
    callbacks = ScreenCallbacks(lambda text: None, cancel, lambda: None, leave, list, lambda: ["Esc cancels"])
    screen = ReplScreen(callbacks, DummyCompleter(), None)
    status = ProgramStatusReporter(screen.send)
    status.state = "working"
    dialogs = TerminalDialogs(screen, TurnView(screen), status, None, cancel, contextlib.nullcontext)
    # Keys that were pressed before the question could be seen do not answer it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    drawing = asyncio.create_task(screen.app.run_async(set_exception_handler=False))
    work = asyncio.create_task(_ask(dialogs, settings, request))
    await asyncio.wait([drawing, work], return_when=asyncio.FIRST_COMPLETED)
    drawing.cancel()
    await asyncio.wait([drawing])
    return work.result() if work.done() and not work.cancelled() else ""


async def _ask(dialogs: TerminalDialogs, settings: BuiltinConfig, request: OpenAgentDialog) -> str:
    match request.kind:
        case "provider":
            return await ask_for_account(dialogs, settings, request.argument)
        case "resume":
            return await _hand_over_conversation(dialogs, request.argument, Path(sys.argv[2]))
        case "search":
            question = "Search all your conversations? This sandboxed session can read what is found."
            if await dialogs.confirm(question, request.argument):
                from gr.agent.frontends.repl.search_results import show_matches

                await show_matches(dialogs, request.argument)
        case "mcp-login" | "mcp-logout":
            await _log_in_or_out(dialogs, settings, request)
    return ""


async def _hand_over_conversation(dialogs: TerminalDialogs, prefix: str, folder: Path) -> str:
    """Copy a transcript into `folder`, and return its id if the person lets the session have it."""
    path = transcript.find(prefix)
    # The question is about the copy, since another sandbox could replace the original meanwhile.
    (copy := folder / path.name).write_bytes(path.read_bytes())
    copy.chmod(0o600)
    conversation = Conversation.resume(copy, save=False, warn=lambda text: None)
    title = " ".join(conversation.prompts[0].text.split())[:60] if conversation.prompts else path.stem
    question = "Copy this conversation into the sandbox? The session can read all of it."
    return (
        path.stem if await dialogs.confirm(question, f"{title} ({tilde(conversation.setup.folder)})") else ""
    )


async def _log_in_or_out(dialogs: TerminalDialogs, settings: BuiltinConfig, request: OpenAgentDialog) -> None:
    url, is_login = request.argument, request.kind == "mcp-login"
    if not await dialogs.confirm(f"Log {'in to' if is_login else 'out of'} this MCP server?", url):
        return
    from gr.agent.frontends.repl.commands.mcp import LOGIN_PROMPT

    connection = _connection_to(url, request.client_id)
    if is_login:
        # The server's refusal names the scopes, and where to log in.
        with contextlib.suppress(GraithError):
            await connection.run(_end_connection)
        await connection.log_in(lambda address: dialogs.view.say(LOGIN_PROMPT.format(address)))
    else:
        await connection.log_out()
        dialogs.view.say("Logged out.", DIM)
    set_approval(_runtime(settings).workspace.project, _login_digest(url), is_login)


async def _access_token(settings: BuiltinConfig, request: GetMcpToken) -> str:
    """Return the person's token for an MCP server, if they use that server in the session's repository."""
    runtime, urls = _runtime(settings), set[str]()
    for each in load_definitions(runtime).values():
        with contextlib.suppress(GraithError):
            urls |= {each.expanded().url} if each.is_approved() and not each.raw.disabled else set()
    if not (request.url in urls or has_approval(runtime.workspace.project, _login_digest(request.url))):
        raise GraithError("login", "it needs a login")
    return await _connection_to(request.url, request.client_id).access_token(request.rejected)


def _connection_to(url: str, client_id: str) -> "McpConnection":
    from gr.agent.extensions.mcp.connection import McpConnection

    # Expanding a variable would send the person's value of it to an address that the sandbox has chosen.
    if "${" in url + client_id:
        raise GraithError("invalid", "the address and client id of an MCP server cannot hold a variable here")
    return McpConnection(McpDefinition("", McpServer(url=url, client_id=client_id), "", Path.cwd()))


def _end_connection(listing: object) -> None:
    raise GraithError("mcp", "the connection is not needed")


def _login_digest(url: str) -> str:
    """Return the approval that records a login which the person has made for a project's sandboxes."""
    return hashlib.sha256(f"login {url}".encode()).hexdigest()


def _runtime(settings: BuiltinConfig) -> Runtime:
    # Only these two are needed, and others could fail here, as a relative entry of `add_dirs` would.
    servers = BuiltinConfig(mcp_servers=settings.mcp_servers, plugins=settings.plugins)
    return Runtime(AgentOptions(Path.cwd(), servers), lambda event: None)


async def _answer(client: Client) -> None:
    settings, request = builtin_from_json(os.environ[AGENT_SETTINGS]).builtin, client.next()
    try:
        if isinstance(request, GetMcpToken):
            client.send(OutsideResult(await _access_token(settings, request)))
        elif isinstance(request, OpenAgentDialog):
            client.send(OutsideResult(await _run_dialog(settings, request)))
    except (GraithError, OSError) as error:
        client.send(Error.of(from_os_error(error) if isinstance(error, OSError) else error))


if __name__ == "__main__":
    asyncio.run(_answer(Client(socket.socket(fileno=int(sys.argv[1])))))
    os._exit(0)  # The interpreter's shutdown would break a thread that is still importing.
