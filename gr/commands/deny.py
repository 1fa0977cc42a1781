import click

from gr.commands.shared.invocation import Output, pass_client
from gr.completion import candidates
from protocol.client import Client
from protocol.messages.agents import MAX_REASON, Decide


@click.command("deny")
@click.argument("target", metavar="SESSION|ID", shell_complete=candidates.sessions)
@click.option("--reason", default="", help="What to tell the agent.")
@pass_client
def command(client: Client, target: str, reason: str) -> Output:
    """Refuse what an agent is waiting for."""
    if len(reason) > MAX_REASON:
        raise click.UsageError(f"a reason can have at most {MAX_REASON} characters")
    denied = client.request(Decide(target, allow=False, reason=reason))
    return Output(denied, f"Denied {denied.session_name} {denied.tool}: {denied.detail}")
