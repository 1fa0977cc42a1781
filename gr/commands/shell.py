import click

from gr.client.worktree_shell import run_shell
from gr.commands.shared.invocation import Invocation, pass_invocation
from gr.completion import candidates
from protocol.messages.sessions import GetSession
from protocol.paths import current_directory


@click.command("shell")
@click.argument("session", required=False, shell_complete=candidates.sessions)
@pass_invocation
def command(invocation: Invocation, session: str | None) -> None:
    """Open your shell in a session's worktree."""
    with invocation.connector.connect() as client:
        found = client.request(GetSession(session, None if session else current_directory()))
    raise click.exceptions.Exit(run_shell(invocation.connector, found))
