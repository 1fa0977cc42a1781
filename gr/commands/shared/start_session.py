"""Starts sessions for `gr new` and `gr fork`: reads the first prompt, creates them and attaches."""

import contextlib
import os
import shlex
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import click
from msgspec.structs import replace

from gr.commands.shared.invocation import CommandOutput, Invocation
from gr.commands.shared.parameters import TEXT_FILE, read_text
from gr.tables.cell_text import join_names
from protocol.client import Client
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import MAX_PROMPT, CancelCreate, Create, Fork, Session, Sessions
from protocol.paths import tilde


def starting_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--prompt-file", type=TEXT_FILE, help="Read the first prompt from a file, or - for stdin."
        ),
        click.option("-p", "--prompt", help="Give the agent this first prompt."),
    ):
        function = option(function)
    return function


def first_prompt(text: str | None, file: IO[str] | None) -> str | None:
    """Return the prompt that --prompt or --prompt-file gives."""
    if not file:
        return text
    if text:
        raise click.UsageError("--prompt cannot be used with --prompt-file")
    text = read_text(file, MAX_PROMPT)
    if len(text) > MAX_PROMPT:
        return text  # The daemon refuses it with the proper error.
    if not text.strip():
        raise click.UsageError(f"{file.name} is empty")
    return text.strip()


def start(invocation: Invocation, request: Create | Fork, background: bool) -> CommandOutput | None:
    """Create a session. Attach to it too, if a person is at a terminal and `background` is false."""
    if invocation.has_terminal:
        request.cols, request.rows = os.get_terminal_size()
    client = invocation.connector.connect()
    if background or invocation.json or not invocation.has_terminal:
        session = _create(invocation, client, request)
        return CommandOutput(session, _describe(session))

    from gr.attach.loop import attach
    from gr.terminal.terminal import UserTerminal

    with UserTerminal() as terminal:
        request.colors = terminal.wait_for_colors()  # Agents choose their theme as they start.
        with _kept_warnings(client) as warnings:
            session = _create(invocation, client, request)
        invocation.print(CommandOutput(session, _describe(session)))
        farewell = attach(invocation.connector, client, terminal, session.id)
    click.echo(farewell)
    for warning in warnings:  # The attach covered them before they could be read.
        invocation.notice(warning)
    return None


@contextlib.contextmanager
def _kept_warnings(client: Client) -> Iterator[list[Notice]]:
    """Collect the warnings that the daemon sends, which are still shown as they come."""
    warnings, show = list[Notice](), client.on_notice

    def keep(notice: Notice) -> None:
        if notice.level == "warning":
            warnings.append(notice)
        show(notice)

    client.on_notice = keep
    try:
        yield warnings
    finally:
        client.on_notice = show


def _create(invocation: Invocation, client: Client, request: Create | Fork) -> Session:
    """Ask the daemon to create or fork a session, and return the new session.

    Ctrl+C undoes a session that is still getting its files, but closing the terminal does not.
    """
    try:
        session = client.request(request)
        if session.status == "creating" and (isinstance(request, Fork) or request.wait_for_setup):
            # The daemon is restarting, and the next one will finish the setup.
            from gr.client.wait import wait_for_start

            session = wait_for_start(invocation.connector, session.id)
            if session.setup == "failed":
                invocation.notice(Notice(f"setup failed; its output is in {session.setup_log}"))
    except (KeyboardInterrupt, SystemExit) as interruption:
        if isinstance(interruption, KeyboardInterrupt) or interruption.code == 128 + signal.SIGINT:
            _cancel(invocation, request.name)
        raise
    return session


def _cancel(invocation: Invocation, name: str) -> None:
    with contextlib.suppress(GraithError), invocation.connector.reconnect(timeout=0) as client:
        kept = client.request(CancelCreate(name)).sessions
        text = f"{name} goes on in the background; `gr delete` removes it." if kept else f"Cancelled {name}."
        invocation.notice(Notice(text, "info"))


def _describe(session: Session) -> str:
    text = f"Started {session.name} ({session.agent}) "
    if session.workspace == "worktree":
        text += f"on {session.branch}{_base_text(session)}"
        if session.subfolder:
            text += f", in {session.subfolder}"
    else:
        text += f"in {tilde(str(Path(session.worktree_path, session.subfolder or '')))}"
    if session.status == "creating":
        text += f"\nIts agent starts after setup, which `gr logs -f {shlex.quote(session.name)}` follows."
    return text


def _base_text(session: Session) -> str:
    return f", based on {session.base_branch}" if session.base_branch else ""


def start_fan_out(invocation: Invocation, request: Create) -> CommandOutput | None:
    """Start one session for each agent in the comma-separated `request.agent`, all on the same task.

    Return None if the commas turn out to be part of a single agent's name.
    """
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
                started.append(
                    _create(invocation, client, replace(request, name=name, agent=agent, group=request.name))
                )
        except GraithError as error:
            if started:
                error.message += f" (started so far: {join_names(started)})"
            raise
    host = invocation.connector.host
    group = f"{host}:{request.name.rpartition(':')[2]}" if host else request.name
    return CommandOutput(
        Sessions(started),
        f"Started {join_names(started)}{_base_text(started[0])}. "
        f"`gr compare {group}` shows them side by side.",
    )
