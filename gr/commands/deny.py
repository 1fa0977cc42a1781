import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from gr.commands.shared.parameters import (
    SESSION,
)
from protocol.client import Client
from protocol.messages.agents import MAX_REASON, Decide


@gr_command("deny", HelpSection.TALK)
@click.argument("target", metavar="SESSION|ID", type=SESSION)
@click.option("--reason", default="", help="What to tell the agent.")
@pass_client
def command(client: Client, target: str, reason: str) -> Output:
    """Refuse what an agent is waiting for."""
    if len(reason) > MAX_REASON:
        raise click.UsageError(f"a reason can have at most {MAX_REASON} characters")
    denied = client.request(Decide(target, allow=False, reason=reason))
    return Output(denied, f"Denied {denied.session_name} {denied.tool}: {denied.detail}")
