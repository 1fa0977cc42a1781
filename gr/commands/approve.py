import click

from gr import completers
from gr.invocation import Output, pass_client
from protocol.client import Client
from protocol.messages.agents import Decide


@click.command("approve")
@click.argument("target", metavar="SESSION|ID", shell_complete=completers.sessions)
@pass_client
def command(client: Client, target: str) -> Output:
    """Allow, once, what an agent is waiting for."""
    allowed = client.request(Decide(target, allow=True))
    return Output(allowed, f"Allowed {allowed.session_name} {allowed.tool}: {allowed.detail}")
