import click

from gr.commands.shared.invocation import Output, pass_client
from gr.completion import candidates
from protocol.client import Client
from protocol.messages.agents import Decide


@click.command("approve")
@click.argument("target", metavar="SESSION|ID", shell_complete=candidates.sessions)
@pass_client
def command(client: Client, target: str) -> Output:
    """Allow, once, what an agent is waiting for."""
    allowed = client.request(Decide(target, allow=True))
    return Output(allowed, f"Allowed {allowed.session_name} {allowed.tool}: {allowed.detail}")
