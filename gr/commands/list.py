import os

import click

from gr.commands.shared.invocation import Invocation, Output, pass_invocation
from gr.tables import columns
from protocol.messages.sessions import ListSessions, Session

_LIVE = [
    *(columns.NAME, columns.REPO, columns.AGENT, columns.SANDBOX, columns.STATE, columns.BRANCH),
    *(columns.GIT, columns.CONFLICTS, columns.MERGE),
    *(columns.UNREAD, columns.COST, columns.AGE, columns.SUMMARY),
]
_DELETED = [columns.NAME, columns.Column("ID", lambda s: s.id), columns.REPO, columns.AGENT]
_DELETED += [columns.DELETED, columns.PURGE]


@click.command("list")
@click.option("--deleted", is_flag=True, help="List the sessions that can be restored.")
@click.option("--all-hosts", is_flag=True, help="Also those of every other machine.")
@pass_invocation
def command(invocation: Invocation, deleted: bool, all_hosts: bool) -> Output:
    """List the sessions."""
    replies, hosts = invocation.ask_around(ListSessions(deleted), all_hosts, start=True)
    sessions = [session for reply in replies for session in reply.sessions]
    listed = {"sessions": sessions} | hosts
    if not sessions:
        return Output(
            listed, "No deleted sessions." if deleted else "No sessions. Start one with `gr new NAME`."
        )
    return Output(listed, "" if invocation.json else _table(sessions, deleted), styled=True)


def _table(sessions: list[Session], deleted: bool) -> str:
    room = os.get_terminal_size().columns if os.isatty(1) else None
    table = columns.tabulate(_DELETED if deleted else _LIVE, sessions, room)
    if room and not os.environ.get("NO_COLOR"):
        for row, session in enumerate(sessions, 1):
            if states := table.get(columns.STATE):
                states[row] = click.style(states[row], fg=columns.STATE_COLORS.get(session.state))
            if session.summary_faded and (summaries := table.get(columns.SUMMARY)):
                summaries[row] = click.style(summaries[row], dim=True)
    return "\n".join(columns.lines(table))
