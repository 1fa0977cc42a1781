import click

from gr.client.diff import format_line_counts
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, pass_client
from gr.commands.shared.parameters import SESSION_OR_FAN_OUT
from gr.tables.cell_text import display_width, format_dollars, pad_or_truncate
from protocol.client import Client
from protocol.durations import format_duration
from protocol.messages.sessions import Environment
from protocol.messages.work import Compare, ComparedSession
from protocol.text import counted, inert_line


@gr_command("compare", HelpSection.MERGE)
@click.argument("names", nargs=-1, required=True, type=SESSION_OR_FAN_OUT)
@click.option("--no-check", is_flag=True, help="Do not run the repository's check.")
@pass_client
def command(client: Client, names: tuple[str, ...], no_check: bool) -> CommandOutput:
    """Compare sessions side by side.

    Name a fan-out, which is the sessions that `gr new NAME --agent a,b` started, or any sessions that you
    like.
    """
    comparison = client.request(Compare([*names], Environment.current(), not no_check))
    paths = sorted({file.path for attempt in comparison.sessions for file in attempt.files})
    columns = [["", "agent", "state", "check", "time", "cost", "changes", "", *paths]]
    columns += [_column(attempt, paths) for attempt in comparison.sessions]
    columns = [[*map(inert_line, column)] for column in columns]
    padded = [
        [pad_or_truncate(cell, room) for cell in column]
        for column in columns
        for room in [max(map(display_width, column))]
    ]
    return CommandOutput(
        comparison, "\n".join("   ".join(row).rstrip() for row in zip(*padded, strict=True)).rstrip()
    )


def _column(attempt: ComparedSession, paths: list[str]) -> list[str]:
    files = {file.path: format_line_counts([file]) for file in attempt.files}
    return [
        attempt.name,
        " ".join(filter(None, [attempt.agent, attempt.model])),
        attempt.state,
        attempt.check or "not run",
        "unknown" if attempt.seconds is None else format_duration(attempt.seconds),
        "unknown" if attempt.cost_usd is None else format_dollars(attempt.cost_usd),
        f"{counted(len(files), 'file')}, {format_line_counts(attempt.files)}",
        "",
        *(files.get(path, "") for path in paths),
    ]
