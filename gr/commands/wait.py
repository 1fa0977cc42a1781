import click

from gr.client.wait import STATES, WaitGoal, wait_across
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import sessions_argument, timeout_option
from protocol.messages.sessions import Sessions


@gr_command("wait", HelpSection.WATCH, hosts="several_daemons")
@sessions_argument
@click.option(
    "--for",
    "state",
    type=click.Choice(list(STATES)),
    help="Wait for this state. Without --text, the default is ready.",
)
@click.option("--text", metavar="REGEX", help="Wait for output that matches this regular expression.")
@click.option("--any", "first", is_flag=True, help="Return as soon as one session gets there.")
@timeout_option
@pass_invocation
def command(
    invocation: Invocation,
    sessions: tuple[str, ...],
    state: str | None,
    text: str | None,
    first: bool,
    timeout: float | None,
) -> CommandOutput:
    """Wait until sessions reach a state, or print some text.

    A fan-out's name stands for its sessions.
    """
    reached = wait_across(
        invocation.connector.for_host(invocation.host), sessions, WaitGoal.of(state, text), first, timeout
    )
    return CommandOutput(
        Sessions(reached), "\n".join(f"{session.name}: {session.state}" for session in reached)
    )
