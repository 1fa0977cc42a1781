import click

from gr.commands.shared.batch import run_batch
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import sessions_argument
from gr.tables.cell_text import join_names
from protocol.client import Client
from protocol.messages.sessions import Stop


@gr_command("stop", HelpSection.MANAGE, hosts="several_daemons")
@sessions_argument
@click.option("--children", is_flag=True, help="Also stop the sessions that they started.")
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], children: bool) -> CommandOutput:
    """Stop sessions, and keep their worktrees.

    A fan-out's name stands for its sessions. If one fails the rest go on, and the exit code is 1.
    """

    def stop(client: Client, session: str, name: str) -> CommandOutput:
        stopped = client.request(Stop(session, children))
        if not stopped.sessions:
            return CommandOutput(stopped, f"Cancelled the creation of {name}")
        return CommandOutput(stopped, f"Stopped {join_names(stopped.sessions)}")

    # With --children, parents go first, so that a child that is named too is stopped only once.
    return run_batch(invocation, sessions, stop, order=lambda each: (each.created_at,) if children else ())
