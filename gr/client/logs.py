"""Reads a session's output from the daemon as a list of lines."""

from protocol.client import Client
from protocol.messages.terminal import OutputChunk, ReadOutput


def read_lines(client: Client, session: str, form: str = "text", last: int | None = None) -> list[str]:
    chunks = client.stream(ReadOutput(session=session, form=form, lines=last))
    return [line for chunk in chunks if isinstance(chunk, OutputChunk) for line in chunk.lines]
