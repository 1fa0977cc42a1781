import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from gr.commands.shared.parameters import (
    session_argument,
)
from gr.tables.columns import names
from protocol.client import Client
from protocol.messages.sessions import Stop


@gr_command("stop", HelpSection.MANAGE)
@session_argument
@click.option("--children", is_flag=True, help="Also stop the sessions that it started.")
@pass_client
def command(client: Client, session: str, children: bool) -> Output:
    """Stop a session and keep its worktree."""
    stopped = client.request(Stop(session, children))
    if not stopped.sessions:
        return Output(stopped, f"Cancelled the creation of {session}")
    return Output(stopped, f"Stopped {names(stopped.sessions)}")
