import click

from gr.commands.shared.invocation import Output, pass_client, session_argument
from protocol.client import Client
from protocol.messages.agents import Interrupt


@click.command("interrupt")
@session_argument
@pass_client
def command(client: Client, session: str) -> Output:
    """End an agent's turn, and leave it at its prompt."""
    interrupted = client.request(Interrupt(session))
    return Output(interrupted, f"{interrupted.name} is {interrupted.state}")
