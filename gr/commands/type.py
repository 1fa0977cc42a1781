import click

from gr.invocation import Output, pass_client, session_argument
from protocol.client import Client
from protocol.messages.terminal import TypeText


@click.command("type")
@session_argument
@click.argument("text")
@click.option("--no-newline", is_flag=True, help="Do not press Enter after it.")
@pass_client
def command(client: Client, session: str, text: str, no_newline: bool) -> Output:
    """Type into a session, and press Enter."""
    return Output(client.request(TypeText(session, text, submit=not no_newline)), "")
