import shlex

import click

from gr.commands.shared.batch import run_batch
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import sessions_argument
from gr.tables.cell_text import join_names
from protocol.client import Client
from protocol.messages.sessions import Delete


@gr_command("delete", HelpSection.MANAGE, hosts="several_daemons")
@sessions_argument
@click.option("--children", is_flag=True, help="Also delete the sessions that they started.")
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], children: bool) -> CommandOutput:
    """Delete sessions and their worktrees. `gr restore` undoes it.

    A fan-out's name stands for its sessions. If one fails the rest go on, and the exit code is 1.
    """

    def delete(client: Client, session: str, name: str) -> CommandOutput:
        deleted = client.request(Delete(session, children))
        if not deleted.sessions:
            return CommandOutput(deleted, f"Cancelled the creation of {name}")
        last = deleted.sessions[-1]
        until = f" until {last.purge_at.astimezone():%Y-%m-%d}" if last.purge_at else ""
        what = last.name if children else "it"
        undo = f"`gr restore {shlex.quote(last.name)}` brings {what} back{until}."
        return CommandOutput(deleted, f"Deleted {join_names(deleted.sessions)}. {undo}")

    # A worktree cannot be deleted while another session shares it, so the sharers go first. With --children,
    # parents go next, so that a child that is named too is deleted with its parent.
    return run_batch(
        invocation, sessions, delete, order=lambda x: (x.workspace != "shared", children and x.created_at)
    )
