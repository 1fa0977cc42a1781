import os

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.tables.layout import SessionRow, SessionTable, table_lines, tabulate
from gr.tables.session_columns import COLUMNS
from protocol.messages.sessions import ListSessions, Session
from protocol.text import inert_line, listed


@gr_command("list", HelpSection.WATCH)
@click.option("--deleted", is_flag=True, help="List the sessions that can be restored.")
@click.option("--all-hosts", is_flag=True, help="Also list the sessions of every other host.")
@pass_invocation
def command(invocation: Invocation, deleted: bool, all_hosts: bool) -> CommandOutput:
    """List the sessions."""
    replies, hosts = invocation.ask_hosts(ListSessions(deleted), all_hosts, start=True)
    sessions = [session for reply in replies for session in reply.sessions]
    result = {"sessions": sessions} | hosts
    if not sessions:
        return CommandOutput(
            result, "No deleted sessions." if deleted else "No sessions. Start one with `gr new NAME`."
        )
    return CommandOutput(result, "" if invocation.json else _table(sessions, deleted), styled=True)


def _table(sessions: list[Session], deleted: bool) -> str:
    terminal_width = os.get_terminal_size().columns if os.isatty(1) else None
    rows = [SessionRow(session) for session in sessions]
    table = tabulate(COLUMNS[SessionTable.DELETED if deleted else SessionTable.LIST], rows, terminal_width)
    if terminal_width and not os.environ.get("NO_COLOR"):
        for column, cells in table.items():
            for number, row in enumerate(rows, 1):
                if (style := column.list_style(row)) == "dim":
                    cells[number] = click.style(cells[number], dim=True)
                elif style:
                    cells[number] = click.style(cells[number], fg=style)
    return "\n".join(table_lines(table) + ([] if deleted else _sandbox_notes(sessions)))


def _sandbox_notes(sessions: list[Session]) -> list[str]:
    """Return the lines that go below the table: one for each reason why some sessions have no sandbox.

    An agent whose sandbox is turned off is named only if the list also has a sandboxed session.
    """
    lacking: dict[str, list[str]] = {}
    is_mixed = any(session.sandboxed for session in sessions)
    for session in sessions:
        if session.no_sandbox_reason:
            lacking.setdefault(session.no_sandbox_reason, []).append(session.name)
        elif is_mixed and not session.sandboxed and session.agent != "shell":
            lacking.setdefault("the config turns it off", []).append(session.name)
    notes = [inert_line(f"No sandbox for {listed(names)}, since {why}") for why, names in lacking.items()]
    return ["", *notes] if notes else []
