import click

from gr.client.fan_outs import expand_fan_outs, fan_out_members, list_sessions
from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import CommandOutput, global_options, pass_client
from gr.commands.shared.parameters import sessions_argument
from gr.tables.cell_text import display_width, pad_or_truncate, time_since
from gr.tables.merge_results import describe_merge
from protocol.client import Client
from protocol.messages.work import CancelMerges, ListQueue, QueueEntry
from protocol.text import inert_line

SHOWN_FINISHED = 10


@gr_group("queue", HelpSection.MERGE, invoke_without_command=True)
@global_options
@click.pass_context
def command(context: click.Context) -> None:
    """Show the merge queue, or take sessions out of it.

    With no subcommand it lists the queue.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_queue)


@command.command("list")
@pass_client
def list_queue(client: Client) -> CommandOutput:
    """List the queue in order, and then the latest results."""
    found = client.request(ListQueue())
    rows = [["NAME", "INTO", "STATE", "FOR", ""], *([*map(inert_line, _row(each))] for each in found.queue)]
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(pad_or_truncate, row, widths)).rstrip() for row in rows]
    if not found.queue:
        lines = ["The merge queue is empty."]
    if finished := found.finished[-SHOWN_FINISHED:]:
        lines += ["", "Finished:"]
        lines += [
            f"{time_since(each.since):>4} ago  {describe_merge(each.result)}"
            for each in finished
            if each.result
        ]
    return CommandOutput(found, "\n".join(lines))


@command.command("cancel")
@sessions_argument
@pass_client
def cancel(client: Client, sessions: tuple[str, ...]) -> CommandOutput:
    """Take sessions out of the queue.

    A check that is running is stopped and torn down. A fan-out's name stands for its queued sessions.
    """
    cancelled = client.request(CancelMerges(_queued_among(client, sessions)))
    lines = (
        describe_merge(result)
        if result.status in ("merged", "nothing")
        else f"{result.session}: taken out of the queue"
        for result in cancelled.results
    )
    return CommandOutput(cancelled, "\n".join(lines))


def _queued_among(client: Client, names: tuple[str, ...]) -> list[str]:
    """Expand each fan-out in `names` to those of its sessions that are in the merge queue."""
    sessions = list_sessions(client)
    chosen = []
    for name in names:
        members = {each.id for each in fan_out_members(sessions, name)}
        entries = client.request(ListQueue()).queue if members else []
        # If none of them is queued, the whole fan-out is kept, so that the daemon says so.
        chosen += [each.session_id for each in entries if each.session_id in members] or [name]
    return expand_fan_outs(sessions, chosen)


def _row(entry: QueueEntry) -> list[str]:
    state = entry.state.replace("_", " ")
    if entry.retries:
        state += f" (retry {entry.retries})"
    detail = entry.detail[:60]
    if entry.waits_for:
        detail = f"waits for {entry.waits_for}"
    if entry.result:
        detail = f"{entry.result.message}; {detail}"
    return [entry.session, entry.base or "", state, time_since(entry.since), detail]
