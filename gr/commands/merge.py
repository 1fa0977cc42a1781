import contextlib
import os

import click
from msgspec.structs import replace

from gr.client.connector import RetryingClient
from gr.client.fan_outs import expand_fan_outs, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, Output, pass_invocation
from gr.commands.shared.parameters import (
    sessions_argument,
)
from gr.tables.merge_results import describe_merge
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.messages.work import CancelMerges, FollowMerges, Merge, Merged, Method


@gr_command("merge", HelpSection.MERGE)
@sessions_argument
@click.option("--squash", is_flag=True, help="Make one commit of each session's work.")
@click.option("--rebase", is_flag=True, help="Put its commits on top of the base.")
@click.option("--commit", is_flag=True, help="Commit its uncommitted work too.")
@click.option("-m", "--message", help="For the commits that this makes.")
@click.option("--into", metavar="BRANCH", help="In place of its base.")
@click.option("--no-check", is_flag=True, help="Do not run the repository's check.")
@click.option(
    "--hand-back",
    is_flag=True,
    help="Send a conflict or a failed check to the agent, and try again once it commits.",
)
@click.option("--push", is_flag=True, help="Push the base to its remote.")
@click.option("--delete", is_flag=True, help="Delete each session that is merged.")
@click.option("--background", is_flag=True, help="Only add them to the queue, which `gr queue` shows.")
@pass_invocation
def command(
    invocation: Invocation,
    sessions: tuple[str, ...],
    squash: bool,
    rebase: bool,
    message: str | None,
    into: str | None,
    no_check: bool,
    background: bool,
    **switches: bool,
) -> None:
    """Merge sessions into their base, one after another, each only if the result passes the check.

    One that fails changes nothing, and the rest go on. The exit code is then 1.
    The daemon does the work, so a closed terminal stops nothing. Ctrl+C cancels.
    """
    if squash and rebase:
        raise click.UsageError("--squash cannot be used with --rebase")
    method: Method = "squash" if squash else "rebase" if rebase else "merge"
    request = Merge(
        sessions=[*sessions], environment=Environment.current(), method=method, into=into, message=message
    )
    request = replace(request, check=not no_check, background=True, **switches)
    merged = _add_and_follow(invocation, request, background)
    host = f"on {invocation.connector.host}, " if invocation.connector.host else ""
    # With one session, the end of its check has just gone by.
    has_shown_output = len(merged.results) == 1 and merged.results[0].log and os.isatty(1)
    texts = (host + describe_merge(result, with_output=not has_shown_output) for result in merged.results)
    invocation.print(Output(merged, "\n".join(texts)))
    click.get_current_context().exit(any(result.message for result in merged.results))


def _add_and_follow(invocation: Invocation, request: Merge, background: bool) -> Merged:
    """Only Ctrl+C cancels. After any other end of this program, the queue goes on."""
    connector, cancel = invocation.connector, CancelMerges(sessions=request.sessions)
    try:
        with connector.connect() as client:
            request.sessions = cancel.sessions = expand_fan_outs(list_sessions(client), request.sessions)
            merged = client.request(request)
        cancel = CancelMerges(entries=[result.entry for result in merged.results if result.entry])
        if background or not cancel.entries:
            return merged
        with contextlib.closing(RetryingClient(connector)) as daemon:
            try:
                return daemon.request(FollowMerges(cancel.entries))
            except GraithError as error:
                if error.code == "daemon_down":
                    error.hint = "the merge stays in the queue, and goes on after `gr daemon start`"
                raise
    except KeyboardInterrupt:
        with contextlib.suppress(GraithError), connector.reconnect(timeout=5) as client:
            for result in client.request(cancel).results:
                invocation.notice(Notice(describe_merge(result), "info"))
        raise
