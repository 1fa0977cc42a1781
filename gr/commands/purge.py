import click

from gr.client.fan_outs import fan_out_members, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import DELETED_SESSION_OR_FAN_OUT
from gr.tables.cell_text import join_names
from protocol.errors import GraithError
from protocol.messages.sessions import ListSessions, Purge


@gr_command("purge", HelpSection.MANAGE)
@click.argument("sessions", nargs=-1, type=DELETED_SESSION_OR_FAN_OUT)
@click.option(
    "-y",
    "--yes",
    "--all",
    is_flag=True,
    help="Do not ask before purging a fan-out, or every deleted session.",
)
@pass_invocation
def command(invocation: Invocation, sessions: tuple[str, ...], yes: bool) -> CommandOutput:
    """Destroy deleted sessions for good.

    With no names it destroys all of them, and with a fan-out's name all of its deleted sessions. In both
    cases it asks first.
    """
    with invocation.connector.connect() as client:
        deleted = client.request(ListSessions(deleted=True)).sessions
        # Live sessions count too, since a live session's name must not be taken for a fan-out's.
        known = deleted + list_sessions(client)
    fan_outs = {name: [x for x in fan_out_members(known, name) if x.deleted_at] for name in sessions}
    unnamed = [each for members in fan_outs.values() for each in members] if sessions else deleted
    if unnamed and not yes:
        if invocation.json or not invocation.has_terminal:
            raise GraithError(
                "unconfirmed", f"this would destroy {join_names(unnamed)} for good", "pass --yes"
            )
        click.confirm(f"Destroy {join_names(unnamed)} for good?", abort=True)
    chosen = [name for name, members in fan_outs.items() if not members] + [each.id for each in unnamed]
    with invocation.connector.connect() as client:
        purged = client.request(Purge(chosen))
    return CommandOutput(
        purged, f"Purged {join_names(purged.sessions)}" if purged.sessions else "Nothing to purge."
    )
