import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Output, pass_client
from gr.commands.shared.parameters import (
    SESSION,
)
from gr.tables.columns import names
from protocol.client import Client
from protocol.messages.sessions import Environment, Restart, RestartInterrupted


@gr_command("restart", HelpSection.MANAGE)
@click.argument("session", required=False, type=SESSION)
@click.option("--all", "everything", is_flag=True, help="All that a reboot or a daemon stop interrupted.")
@pass_client
def command(client: Client, session: str | None, everything: bool) -> Output:
    """Start a session's agent again, where it left off."""
    if everything == (session is not None):
        raise click.UsageError("name one session, or pass --all")
    if session is not None:
        restarted = client.request(Restart(session, Environment.current()))
        return Output(restarted, f"Restarted {restarted.name}")
    tried = client.request(RestartInterrupted(Environment.current()))
    return Output(
        tried, f"Restarted {names(tried.sessions)}" if tried.sessions else "Nothing was interrupted."
    )
