import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import session_argument
from protocol.messages.sessions import Environment
from protocol.messages.work import Sync
from protocol.text import inert_line


@gr_command("sync", HelpSection.MERGE)
@session_argument
@click.option("--hand-back", is_flag=True, help="On a conflict, ask the agent to merge the base itself.")
@pass_invocation
def command(invocation: Invocation, session: str, hand_back: bool) -> None:
    """Merge a session's base branch into the session.

    Its uncommitted work is kept, and a working agent is never disturbed. A conflict changes nothing, and the
    exit code is then 1.
    """
    with invocation.connector.connect() as client:
        synced = client.request(Sync(session, Environment.current(), hand_back))
    next_step = "handed back" if synced.handed_back else "--hand-back asks its agent to do it"
    verdict = {
        "synced": f"now has all of {synced.base} ({synced.commit[:10]})",
        "nothing": f"has all of {synced.base} already",
        "conflict": f"not synced with {synced.base}; {synced.message}; {next_step}",
    }[synced.status]
    invocation.print(CommandOutput(synced, inert_line(f"{synced.session}: {verdict}")))
    click.get_current_context().exit(synced.status == "conflict")
