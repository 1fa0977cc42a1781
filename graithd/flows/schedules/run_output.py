"""Keeps what each scheduled run printed.

A run's output has a file of its own, which outlasts the session and is removed when the run leaves the
schedule's history.
"""

import asyncio
import contextlib
from collections.abc import Collection

from graithd.flows.schedules.outcomes import session_of, was_resumed
from graithd.state.fleet import Fleet
from graithd.terminal.read_output import read_output
from protocol.files import write_atomically
from protocol.messages.schedules import ScheduledRun
from protocol.messages.terminal import ReadOutput

MAX_BYTES = 1 << 20
SUMMARY_LINES = 20
SUMMARY_CHARS = 4000


class RunOutputs:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._folder = fleet.paths.schedule_output
        self._saving = asyncio.Lock()

    async def save(self, run: ScheduledRun) -> None:
        """Save a scheduled run's terminal output to its file, if that is longer than what is saved already.

        The longer text is kept because a full-screen agent takes its answer off the screen when it exits.
        """
        async with self._saving:
            if len(text := await self._on_screen(run)) > len(await self._saved(run)):
                self._folder.mkdir(0o700, exist_ok=True)
                path = self._folder / str(run.session_id)
                await asyncio.to_thread(write_atomically, path, text.encode(), sole_writer=True)

    async def read(self, run: ScheduledRun) -> str:
        """Return a scheduled run's output, from its saved file or from its session's terminal.

        The terminal is read only if the agent still runs or nothing is saved, and the longer text wins.
        """
        saved = await self._saved(run)
        session = session_of(self._fleet, run)
        if saved and not (session and session.launch):
            return saved
        return max(saved, await self._on_screen(run), key=len)

    def remove(self, session_ids: Collection[str | None]) -> None:
        for session_id in filter(None, session_ids):
            with contextlib.suppress(OSError):
                (self._folder / session_id).unlink()

    async def _saved(self, run: ScheduledRun) -> str:
        if not run.session_id:
            return ""
        try:
            content = await asyncio.to_thread((self._folder / run.session_id).read_bytes)
        except FileNotFoundError:
            return ""
        return content.decode(errors="replace")

    async def _on_screen(self, run: ScheduledRun) -> str:
        """Return the last `MAX_BYTES` of the terminal output of a scheduled run's session.

        The result is "" if the session is purged, or its agent has been started again since the run ended.
        """
        if not (session := session_of(self._fleet, run)):
            return ""
        record = session.record
        if not record.launch or record.unfinished == "purge" or was_resumed(record, run):
            return ""
        chunks = read_output(session.console, ReadOutput(session=record.id))
        text = "\n".join([line async for chunk in chunks for line in chunk.lines]).strip("\n")
        return text.encode(errors="replace")[-MAX_BYTES:].decode(errors="ignore")


def summary(output: str) -> str:
    """Return the last non-blank lines of the output, after a line with an ellipsis if any was cut."""
    lines = [line for line in output.splitlines() if line.strip()]
    text = "\n".join(lines[-SUMMARY_LINES:])
    if len(lines) > SUMMARY_LINES or len(text) > SUMMARY_CHARS:
        return f"…\n{text[-SUMMARY_CHARS:]}"
    return text
