"""Reads a session's output without attaching to it, for `gr logs`, scroll mode and previews."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import AnyStr

from graithd.terminal.console import Console
from graithd.terminal.rows import encode_row
from graithd.terminal.screen import Screen
from protocol.messages.terminal import OutputChunk, ReadOutput
from protocol.messages.watching import ScreenRows
from protocol.sandbox_filter import SandboxSplitter

MAX_CHUNK = 1 << 19
# An unfinished line, such as a prompt, is printed once the agent has been quiet for this long.
UNFINISHED_LINE_DELAY = 0.5
PREVIEW_PAUSE = 0.08
PREVIEW_COST_FACTOR = 9  # A preview pauses this many times as long as its last frame took to draw.


async def read_output(
    console: Console, request: ReadOutput, is_sandboxed: bool = False
) -> AsyncGenerator[OutputChunk, None]:
    woken = asyncio.Event()
    # The log is unfiltered, and raw output may be printed on a terminal.
    splitter = SandboxSplitter() if is_sandboxed and request.form == "raw" else None
    console.readers.add(woken)
    try:
        async for chunk in (_raw if request.form == "raw" else _text)(console, request, woken):
            if splitter:
                chunk.raw = splitter.feed(chunk.raw)
                chunk.offset = max(0, chunk.offset - len(splitter.held))
            yield chunk
    finally:
        console.readers.discard(woken)


async def follow_screen(console: Console, session_id: str) -> AsyncGenerator[ScreenRows, None]:
    """Yield the screen's styled rows at once, and again after each change, at a limited rate."""
    woken = asyncio.Event()
    console.readers.add(woken)
    try:
        while True:
            woken.clear()
            screen = console.screen
            began = time.thread_time()
            rows = _styled_rows(screen)
            cost = time.thread_time() - began
            yield ScreenRows(session_id, rows)
            await asyncio.sleep(max(PREVIEW_PAUSE, cost * PREVIEW_COST_FACTOR))
            await woken.wait()
    finally:
        console.readers.discard(woken)


async def _raw(console: Console, request: ReadOutput, woken: asyncio.Event) -> AsyncIterator[OutputChunk]:
    output = console.recording.log
    offset, end = request.after_offset or 0, output.end
    if request.after_offset is None and request.lines is not None:
        offset = end - sum(map(len, _last(output.read()[0].splitlines(keepends=True), request.lines)))
    while True:
        woken.clear()
        data, offset = output.read(offset, MAX_CHUNK)
        yield OutputChunk(raw=data, offset=offset)
        if offset < (output.end if request.follow else end):
            continue
        if not (request.follow and console.is_live):
            return
        await woken.wait()


async def _text(console: Console, request: ReadOutput, woken: asyncio.Event) -> AsyncIterator[OutputChunk]:
    screen = console.screen
    lines = {"screen": _visible_lines, "styled": _styled}.get(request.form, _transcript)(screen)
    follow = request.follow and console.is_live
    tail = ScreenTail(screen)
    if request.after_lines is not None:
        lines = _after(lines, request.after_lines)
    for chunk in _chunks(lines if request.lines is None else _last(lines, request.lines)):
        yield chunk
    while follow:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(woken.wait(), UNFINISHED_LINE_DELAY if tail.holding else None)
        follow = console.is_live
        settled = not (woken.is_set() and follow)
        woken.clear()
        for chunk in _chunks(tail.new_lines(settled)):
            yield chunk
        await asyncio.sleep(0.02 if screen.on_alt else 0)


class ScreenTail:
    """Reports the lines that have appeared or changed on a screen since it was last asked."""

    def __init__(self, screen: Screen) -> None:
        self.holding = False
        self._screen = screen
        self._mark = screen.mark()
        self._reported = screen.lines(self._mark)
        self._reported_alt = set(screen.text() if screen.on_alt else ())

    def new_lines(self, settled: bool) -> list[str]:
        """Return the screen's lines that have appeared or changed since the last call.

        An unfinished last line is held back unless `settled` says that the output has paused.
        """
        screen = self._screen
        if screen.on_alt:
            # A full-screen program moves its rows about, so only their text says which are new.
            rows, reported = screen.text(), self._reported_alt
            self._reported_alt = set(rows)
            self.holding = False
            return [row for row in rows if row and row not in reported]
        self._reported_alt.clear()
        rows, y = screen.text(), screen.cursor.y
        self.holding = not settled and bool(rows[y]) and not any(rows[y + 1 :])
        finished = slice(-1 if self.holding else None)
        lines, before = screen.lines(self._mark)[finished], self._reported
        self._mark = screen.mark()
        self._reported = screen.lines(self._mark)[finished]
        return [line for at, line in enumerate(lines) if at >= len(before) or line not in ("", before[at])]


def _visible_lines(screen: Screen) -> list[str]:
    return "\n".join(screen.text()).rstrip().splitlines()


def _transcript(screen: Screen) -> list[str]:
    return screen.lines() + (_visible_lines(screen) if screen.on_alt else [])


def _styled(screen: Screen) -> list[str]:
    primary = screen.primary()
    lines = primary.history().decode(errors="replace").split("\r\n")[:-1]
    return lines + (_styled_rows(primary) if screen.on_alt else []) + _styled_rows(screen)


def _styled_rows(screen: Screen) -> list[str]:
    return [
        encode_row(screen.row(y)[0], solid=True).decode().rstrip() for y in range(len(_visible_lines(screen)))
    ]


def _last(lines: list[AnyStr], count: int) -> list[AnyStr]:
    return lines[max(0, len(lines) - count) :]


def _after(lines: list[str], printed: list[str]) -> list[str]:
    """Return the part of `lines` after the last occurrence of `printed`.

    If `printed` does not occur, return the last `len(printed)` lines.
    """
    for end in range(len(lines), len(printed) - 1, -1) if printed else [0]:
        if lines[end - len(printed) : end] == printed:
            return lines[end:]
    return lines[-len(printed) :]


def _chunks(lines: list[str]) -> Iterator[OutputChunk]:
    """Group lines into chunks that each fit one protocol frame. A line that is too long is cut in pieces."""
    batch: list[str] = []
    size = 0
    for piece in (
        line[at : at + MAX_CHUNK // 2] for line in lines for at in range(0, len(line) or 1, MAX_CHUNK // 2)
    ):
        if size + len(piece) > MAX_CHUNK:
            yield OutputChunk(batch)
            batch, size = [], 0
        batch.append(piece)
        size += len(piece) + 1
    if batch:
        yield OutputChunk(batch)
