import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION
from protocol.messages.sessions import GetSession
from protocol.paths import current_directory


@gr_command("shell", HelpSection.MERGE, hosts="run_there")
@click.argument("session", required=False, type=SESSION)
@pass_invocation
def command(invocation: Invocation, session: str | None) -> None:
    """Open your shell in a session's worktree.

    With no name it uses the session whose worktree you are in.
    """
    from gr.client.worktree_shell import run_shell

    with invocation.connector.connect() as client:
        found = client.request(GetSession(session, None if session else current_directory()))
    raise click.exceptions.Exit(run_shell(invocation.connector, found))
