import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import TEXT, session_argument
from protocol.client import Client
from protocol.messages.sessions import Rename


@gr_command("rename", HelpSection.MANAGE)
@session_argument
@click.argument("name", type=TEXT)
@pass_client
def command(client: Client, session: str, name: str) -> CommandOutput:
    """Rename a session. Its branch keeps its name."""
    return CommandOutput(client.request(Rename(session, name)), f"Renamed {session} to {name}")
