import shlex

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from gr.commands.shared.parameters import (
    session_argument,
)
from gr.tables.columns import names
from protocol.client import Client
from protocol.messages.sessions import Delete


@gr_command("delete", HelpSection.MANAGE)
@session_argument
@click.option("--children", is_flag=True, help="Also delete the sessions that it started.")
@pass_client
def command(client: Client, session: str, children: bool) -> Output:
    """Delete a session and its worktree. `gr restore` undoes it."""
    deleted = client.request(Delete(session, children))
    if not deleted.sessions:
        return Output(deleted, f"Cancelled the creation of {session}")
    last = deleted.sessions[-1]
    until = f" until {last.purge_at.astimezone():%Y-%m-%d}" if last.purge_at else ""
    what = last.name if children else "it"
    undo = f"`gr restore {shlex.quote(last.name)}` brings {what} back{until}."
    return Output(deleted, f"Deleted {names(deleted.sessions)}. {undo}")
