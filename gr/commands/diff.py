import os
import sys

import click
import msgspec

from gr.client.diff import DIFF_COLORS, format_line_counts, parse_patch, read_diff
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import SESSION
from gr.tables.cell_text import display_width, pad_or_truncate
from protocol.messages.sessions import GetSession
from protocol.messages.work import Changes
from protocol.paths import current_directory
from protocol.text import counted, inert_block, inert_line


@gr_command("diff", HelpSection.MERGE)
@click.argument("session", required=False, type=SESSION)
@click.option(
    "--stat", is_flag=True, help="List only the files, with their counts of added and removed lines."
)
@pass_invocation
def command(invocation: Invocation, session: str | None, stat: bool) -> CommandOutput | None:
    """Show a session's changes against its base.

    Uncommitted and untracked files are included. With no name it shows the session whose worktree you are in.
    """
    with invocation.connector.connect() as client:
        session = session or client.request(GetSession(cwd=current_directory())).id
        changes, patch = read_diff(client, session, patch=not stat)
    if stat or invocation.json:
        fields = msgspec.structs.asdict(changes) | ({} if stat else {"patch": patch.decode(errors="replace")})
        return CommandOutput(fields, _summary(changes))
    if not os.isatty(1):
        sys.stdout.buffer.write(patch)  # The bytes are unchanged, so that `git apply` can read them.
    elif not patch:
        return CommandOutput(changes, _summary(changes))
    else:
        rows = ((row.kind, inert_block(row.text)) for row in parse_patch(patch))
        styled = (
            click.style(text, DIFF_COLORS.get(kind), bold=kind == "file" or None) for kind, text in rows
        )
        click.echo_via_pager(
            (f"{line}\n" for line in styled), color=False if os.environ.get("NO_COLOR") else None
        )
    return None


def _summary(changes: Changes) -> str:
    if not changes.files:
        return f"{changes.session} has changed nothing against {changes.base}."
    names = [inert_line(each.path) for each in changes.files]
    room = max(map(display_width, names))
    lines = [
        f"{pad_or_truncate(name, room)}  {format_line_counts([each])}"
        for name, each in zip(names, changes.files, strict=True)
    ]
    return "\n".join(
        [
            *lines,
            f"{counted(len(names), 'file')}, {format_line_counts(changes.files)}, against {changes.base}",
        ]
    )
