import shlex

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import DELETED_SESSION
from protocol.client import Client
from protocol.messages.sessions import Restore


@gr_command("restore", HelpSection.MANAGE)
@click.argument("session", type=DELETED_SESSION)
@click.option("--as", "name", metavar="NAME", help="Restore it under this name, as when its own is taken.")
@pass_client
def command(client: Client, session: str, name: str | None) -> CommandOutput:
    """Bring back a deleted session, with all its work."""
    restored = client.request(Restore(session, name))
    return CommandOutput(
        restored, f"Restored {restored.name}. `gr restart {shlex.quote(restored.name)}` resumes it."
    )
