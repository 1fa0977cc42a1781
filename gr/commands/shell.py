import click

from gr import completers
from gr.invocation import Invocation, current_directory, pass_invocation
from gr.shell import run_shell
from protocol.messages.sessions import GetSession


@click.command("shell")
@click.argument("session", required=False, shell_complete=completers.sessions)
@pass_invocation
def command(invocation: Invocation, session: str | None) -> None:
    """Open your shell in a session's worktree."""
    with invocation.connector.connect() as client:
        found = client.request(GetSession(session, None if session else current_directory()))
    raise click.exceptions.Exit(run_shell(invocation.connector, found))
