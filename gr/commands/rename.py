import click

from gr.commands.shared.invocation import Output, pass_client, session_argument
from protocol.client import Client
from protocol.messages.sessions import Rename


@click.command("rename")
@session_argument
@click.argument("name")
@pass_client
def command(client: Client, session: str, name: str) -> Output:
    """Rename a session. Its branch keeps its name."""
    return Output(client.request(Rename(session, name)), f"Renamed {session} to {name}")
