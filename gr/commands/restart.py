import click

from gr.commands.shared.batch import run_batch
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION_OR_FAN_OUT
from gr.tables.cell_text import join_names
from protocol.client import Client
from protocol.messages.sessions import Environment, Restart, RestartInterrupted


@gr_command("restart", HelpSection.MANAGE, hosts="several_daemons")
@click.argument("sessions", type=SESSION_OR_FAN_OUT, nargs=-1)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Restart every session that a reboot or a daemon stop interrupted.",
)
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], everything: bool) -> CommandOutput:
    """Start sessions' agents again, where they left off.

    A fan-out's name stands for its sessions. If one fails the rest go on, and the exit code is 1.
    """
    if everything == bool(sessions):
        raise click.UsageError("either name the sessions to restart, or pass --all")
    if sessions:
        return run_batch(invocation, sessions, _restart)
    with invocation.connector.connect() as client:
        tried = client.request(RestartInterrupted(Environment.current()))
    return CommandOutput(
        tried, f"Restarted {join_names(tried.sessions)}" if tried.sessions else "Nothing was interrupted."
    )


def _restart(client: Client, session: str, name: str) -> CommandOutput:
    restarted = client.request(Restart(session, Environment.current()))
    return CommandOutput(restarted, f"Restarted {restarted.name}")
