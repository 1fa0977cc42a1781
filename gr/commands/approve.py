import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from gr.commands.shared.parameters import (
    SESSION,
)
from protocol.client import Client
from protocol.messages.agents import Decide


@gr_command("approve", HelpSection.TALK)
@click.argument("target", metavar="SESSION|ID", type=SESSION)
@pass_client
def command(client: Client, target: str) -> Output:
    """Allow, once, what an agent is waiting for."""
    allowed = client.request(Decide(target, allow=True))
    return Output(allowed, f"Allowed {allowed.session_name} {allowed.tool}: {allowed.detail}")
