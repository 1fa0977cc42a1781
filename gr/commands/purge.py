import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, Output, pass_invocation
from gr.commands.shared.parameters import (
    DELETED_SESSION_OR_FAN_OUT,
)
from gr.tables.columns import names
from protocol.errors import GraithError
from protocol.messages.sessions import ListSessions, Purge


@gr_command("purge", HelpSection.MANAGE)
@click.argument("sessions", nargs=-1, type=DELETED_SESSION_OR_FAN_OUT)
@click.option("-y", "--yes", "--all", is_flag=True, help="With no names: purge them all, without asking.")
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], yes: bool) -> Output:
    """Destroy deleted sessions for good. With no names: all of them."""
    chosen = list(sessions)
    if not chosen:
        with invocation.connector.connect() as client:
            deleted = client.request(ListSessions(deleted=True)).sessions
        chosen = [session.id for session in deleted]
        if deleted and not yes:
            if invocation.json or not invocation.has_terminal:
                raise GraithError(
                    "unconfirmed", f"this would destroy {names(deleted)} for good", "pass --yes"
                )
            click.confirm(f"Destroy {names(deleted)} for good?", abort=True)
    with invocation.connector.connect() as client:
        purged = client.request(Purge(chosen))
    return Output(purged, f"Purged {names(purged.sessions)}" if purged.sessions else "Nothing to purge.")
