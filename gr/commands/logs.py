from collections import deque
from collections.abc import Iterator

import click

from gr.client.connector import Connector
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from gr.commands.shared.parameters import session_argument
from protocol.errors import Disconnected
from protocol.messages.terminal import OutputChunk, ReadOutput


@gr_command("logs", HelpSection.WATCH)
@session_argument
@click.option(
    "-n", "--lines", type=click.IntRange(0, 1 << 31), metavar="N", help="Print only the last N lines."
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the agent ends.")
@click.option("--raw", is_flag=True, help="Print the bytes exactly as the agent wrote them.")
@click.option("--screen", is_flag=True, help="Print only what is on the screen now.")
@pass_invocation
def command(
    invocation: Invocation, session: str, lines: int | None, follow: bool, raw: bool, screen: bool
) -> CommandOutput | None:
    """Print a session's output, without attaching."""
    if raw and screen:
        raise click.UsageError("--raw cannot be used with --screen")
    form = "raw" if raw else "screen" if screen else "text"
    chunks = _read(invocation.connector, ReadOutput(session=session, form=form, lines=lines, follow=follow))
    if invocation.json and not follow:
        if raw:
            return CommandOutput(
                {"raw": b"".join(chunk.raw for chunk in chunks).decode(errors="replace")}, ""
            )
        return CommandOutput({"lines": [line for chunk in chunks for line in chunk.lines]}, "")
    for chunk in chunks:
        if invocation.json:
            objects = [{"raw": chunk.raw.decode(errors="replace")}] if chunk.raw else []
            for value in objects + [{"line": line} for line in chunk.lines]:
                invocation.print(CommandOutput(value, ""))
        elif raw:
            click.echo(chunk.raw, nl=False)
        else:
            click.echo("\n".join(chunk.lines))
    return None


def _read(connector: Connector, request: ReadOutput) -> Iterator[OutputChunk]:
    """Yield a session's output in chunks. After a lost connection, go on from the same place."""
    client = connector.connect()
    printed: deque[str] = deque(maxlen=20)
    while True:
        try:
            for chunk in client.stream(request):
                if isinstance(chunk, OutputChunk):
                    yield chunk
                    printed += chunk.lines
                    request.lines, request.after_offset = None, chunk.offset
                    request.session, request.after_lines = chunk.session_id, [*printed]
            return
        except Disconnected:
            client.close()
            client = connector.reconnect()
