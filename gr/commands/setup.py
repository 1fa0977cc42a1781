import click

from gr.commands.shared.invocation import Output, pass_client, session_argument
from protocol.client import Client
from protocol.messages.sessions import Environment, RunSetup


@click.command("setup")
@session_argument
@pass_client
def command(client: Client, session: str) -> Output:
    """Run the repository's `setup` again in a session, or follow the one that is running."""
    ready = client.request(RunSetup(session, Environment.current()))
    return Output(ready, f"The setup of {ready.name} passed")
