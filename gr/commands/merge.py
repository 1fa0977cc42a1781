import contextlib
import os
import shlex

import click
from msgspec.structs import replace

from gr.client.connector import RetryingClient
from gr.client.fan_outs import fan_out_members, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION
from gr.tables.merge_results import describe_merge
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Environment, Session
from protocol.messages.work import CancelMerges, FollowMerges, Merge, Merged, MergeMethod


@gr_command("merge", HelpSection.MERGE)
@click.argument("sessions", type=SESSION, nargs=-1, required=True)
@click.option("--squash", is_flag=True, help="Make one commit of each session's work.")
@click.option("--rebase", is_flag=True, help="Put each session's commits on top of the base.")
@click.option("--commit", is_flag=True, help="Commit each session's uncommitted work too.")
@click.option("-m", "--message", help="Use this message for the commits that the merge makes.")
@click.option("--into", metavar="BRANCH", help="Merge into this branch in place of the base.")
@click.option("--no-check", is_flag=True, help="Do not run the repository's check.")
@click.option(
    "--hand-back",
    is_flag=True,
    help="Send a conflict or a failed check to the agent, and try again once it commits.",
)
@click.option("--push", is_flag=True, help="Push the base to its remote.")
@click.option("--delete", is_flag=True, help="Delete each session that is merged.")
@click.option(
    "--background", is_flag=True, help="Add the sessions to the queue and return. `gr queue` shows it."
)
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
    """Merge sessions into their base, each only if the check passes.

    The sessions are merged one after another. A merge that fails changes nothing, the rest go on, and the
    exit code is 1.

    The daemon does the work, so closing the terminal stops nothing. Ctrl+C cancels.
    """
    if squash and rebase:
        raise click.UsageError("--squash cannot be used with --rebase")
    method: MergeMethod = "squash" if squash else "rebase" if rebase else "merge"
    request = Merge(
        sessions=[*sessions], environment=Environment.current(), method=method, into=into, message=message
    )
    request = replace(request, check=not no_check, background=True, **switches)
    merged = _add_and_follow(invocation, request, background)
    host = f"on {invocation.connector.host}, " if invocation.connector.host else ""
    # With one session, the terminal has just shown the end of its check's output.
    has_shown_output = len(merged.results) == 1 and merged.results[0].log and os.isatty(1)
    texts = (host + describe_merge(result, with_output=not has_shown_output) for result in merged.results)
    invocation.print(CommandOutput(merged, "\n".join(texts)))
    click.get_current_context().exit(any(result.message for result in merged.results))


def _refuse_fan_outs(sessions: list[Session], names: list[str]) -> None:
    """Raise an error if a name is a fan-out's. Its sessions are alternatives, so not all are to be merged."""
    for name in names:
        if members := fan_out_members(sessions, name):
            choices = ", ".join(each.name for each in members)
            hint = f"name the one to merge ({choices}); `gr compare {shlex.quote(name)}` helps you choose"
            raise GraithError("ambiguous", f"{name} is a fan-out, whose sessions are alternatives", hint)


def _add_and_follow(invocation: Invocation, request: Merge, background: bool) -> Merged:
    """Queue the merges and, unless `background` is set, wait for their results.

    Only Ctrl+C cancels them. If this program ends in any other way, the queue carries on.
    """
    connector, cancel = invocation.connector, CancelMerges(sessions=request.sessions)
    try:
        with connector.connect() as client:
            _refuse_fan_outs(list_sessions(client), request.sessions)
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
