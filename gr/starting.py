"""What `gr new` and `gr fork` share: the first prompt, and attaching to the session that they start."""

import os
from collections.abc import Callable
from typing import IO, Any

import click
from msgspec.structs import replace

from gr.columns import names
from gr.invocation import TEXT_FILE, Invocation, Output, read_text
from protocol.client import Client
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.messages.sandbox import AnswerSandboxOffer, GetSandboxOffer
from protocol.messages.sessions import MAX_PROMPT, Create, Fork, Session, Sessions
from protocol.paths import tilde


def starting_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--prompt-file", type=TEXT_FILE, help="Read the first prompt from a file, or - for stdin."
        ),
        click.option("-p", "--prompt", help="The agent's first prompt."),
        click.option("--background", is_flag=True, help="Do not attach. Implied without a terminal."),
    ):
        function = option(function)
    return function


def first_prompt(text: str | None, file: IO[str] | None) -> str | None:
    if not file:
        return text
    if text:
        raise click.UsageError("--prompt cannot be used with --prompt-file")
    text = read_text(file, MAX_PROMPT)
    if len(text) > MAX_PROMPT:
        return text  # For the daemon to refuse.
    if not text.strip():
        raise click.UsageError(f"{file.name} is empty")
    return text.strip()


def start(invocation: Invocation, request: Create | Fork, background: bool) -> Output | None:
    if invocation.has_terminal:
        request.cols, request.rows = os.get_terminal_size()
    client = invocation.connector.connect()
    if background or invocation.json or not invocation.has_terminal:
        session = client.request(request)
        on_branch = session.workspace == "worktree"
        where = f"on {session.branch}" if on_branch else f"in {tilde(session.worktree_path)}"
        return Output(session, f"Started {session.name} ({session.agent}) {where}")

    if isinstance(request, Create) and not request.in_place and not session_token():
        _offer_sandbox(client, request)

    from gr.attach.loop import attach
    from gr.attach.terminal import Terminal

    with Terminal() as terminal:
        request.colors = terminal.wait_for_colors()  # Agents choose their theme as they start.
        session = client.request(request)
        invocation.print(Output(session, ""))
        farewell = attach(invocation.connector, client, terminal, session.id)
    click.echo(farewell)
    return None


def _offer_sandbox(client: Client, request: Create) -> None:
    if path := client.request(GetSandboxOffer(request.agent, request.environment)).config_path:
        click.echo("graith can sandbox agents, to keep them to their own work and away from your keys.")
        click.echo("Before Linux 7.1, one that tries can still get out through Docker, tmux or D-Bus.")
        question = f"Turn that on in {tilde(path)}? You are asked only once"
        client.request(AnswerSandboxOffer(click.confirm(question, default=False)))


def fan_out(invocation: Invocation, request: Create) -> Output | None:
    """A session for each agent, on one task. None if the commas are a part of one agent's name."""
    from protocol.messages.agents import ListAgents

    agents = [name.strip() for name in (request.agent or "").split(",")]
    with invocation.connector.connect() as client:
        if request.agent in (installed := client.request(ListAgents(request.environment)).names):
            return None
        if request.in_place or request.branch or request.share_worktree:
            raise click.UsageError("several agents need a worktree and a branch each")
        if (missing := next((agent for agent in agents if agent not in installed), None)) is not None:
            raise GraithError(
                "agent_missing", f"{missing!r} is not installed", f"choose from {', '.join(installed)}"
            )
        repeats = (agents[: index + 1].count(agent) for index, agent in enumerate(agents))
        wanted = [
            f"{request.name}-{agent}{f'-{n}' if n > 1 else ''}"
            for agent, n in zip(agents, repeats, strict=True)
        ]
        started: list[Session] = []
        try:
            for name, agent in zip(wanted, agents, strict=True):
                started.append(client.request(replace(request, name=name, agent=agent, group=request.name)))
        except GraithError as error:
            error.message += f" (started so far: {names(started)})" if started else ""
            raise
    host = invocation.connector.host
    group = f"{host}:{request.name.rpartition(':')[2]}" if host else request.name
    return Output(
        Sessions(started), f"Started {names(started)}. `gr compare {group}` sets them side by side."
    )
