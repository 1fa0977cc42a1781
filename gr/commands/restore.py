import shlex

import click

from gr.commands.shared.invocation import Output, pass_client
from gr.completion import candidates
from protocol.client import Client
from protocol.messages.sessions import Restore


@click.command("restore")
@click.argument("session", shell_complete=candidates.deleted_sessions)
@click.option("--as", "name", metavar="NAME", help="Give it this name, if its own is taken.")
@pass_client
def command(client: Client, session: str, name: str | None) -> Output:
    """Bring back a deleted session, with all its work."""
    restored = client.request(Restore(session, name))
    return Output(
        restored, f"Restored {restored.name}. `gr restart {shlex.quote(restored.name)}` resumes it."
    )
