"""Buffers a screen's input as bytes, so that whatever the screen does not use can go to the agent."""

import asyncio
import contextlib
import re

from textual import events
from textual._xterm_parser import XTermParser
from textual.message import Message

from gr.terminal.key_parser import ESCAPE_TIMEOUT, PASTE_END, PASTE_START, PASTE_TIMEOUT, SEQUENCE_TIMEOUT

_REPORT = rb"\x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[[<?][0-?]*[ -/]*[@-~]"
_KEY = re.compile(
    _REPORT + rb"|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO[@-~]|\x1b\r|\x1b(?=[^\[\]O])|[^\x1b\xc0-\xf7]"
    rb"|[\xc0-\xdf][\x00-\xff]|[\xe0-\xef][\x00-\xff]{2}|[\xf0-\xf7][\x00-\xff]{3}"
)
_STYLES = re.compile(r"\x1b\[[\d;:]*m")


class KeyBuffer:
    """The terminal input that a screen has not handled yet. `KeyBufferDriver` appends to it in a thread."""

    def __init__(self) -> None:
        self.unread = bytearray()
        self.arrived = asyncio.Event()

    @property
    def left_over(self) -> bytes:
        """The input that the screen has not handled, without mouse reports and the terminal's answers."""
        return re.sub(_REPORT, b"", self.unread)

    async def peek(self) -> bytes:
        """Wait for the next whole key, paste or terminal report, and return it without removing it."""
        while True:
            known = len(self.unread)  # Another thread adds to it.
            if pasting := self.unread.startswith(PASTE_START):
                if (end := self.unread.find(PASTE_END)) > 0:
                    return bytes(self.unread[: end + len(PASTE_END)])
            elif found := _KEY.match(bytes(self.unread[:256])):
                return found[0]
            timeout = PASTE_TIMEOUT if pasting else ESCAPE_TIMEOUT if known == 1 else SEQUENCE_TIMEOUT
            if not await self._wait_for_input(known, timeout if known else None):
                return bytes(self.unread if pasting else self.unread[:1])

    def take(self, key: bytes) -> list[Message]:
        """Remove what `peek` returned from the buffer, and return it as Textual events."""
        del self.unread[: len(key)]
        if key.startswith(PASTE_START):
            text = key.removeprefix(PASTE_START).removesuffix(PASTE_END).decode(errors="replace")
            return [events.Paste(_STYLES.sub("", text).replace("\x1b", ""))]
        if name := {b"\x1b": "escape", b"\x1b\r": "alt+enter"}.get(key):
            return [events.Key(name, None)]
        return (
            []
            if key.startswith((b"\x1b]", b"\x1bP", b"\x1b_"))
            else [*XTermParser().feed(key.decode(errors="replace"))]
        )

    async def discard_until_quiet(self, seconds: float) -> None:
        """Discard input until none has come for `seconds`."""
        self.unread.clear()
        while await self._wait_for_input(0, seconds):
            self.unread.clear()

    async def _wait_for_input(self, known: int, timeout: float | None) -> bool:
        """Wait for the buffer to grow past `known` bytes, and return whether it did in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while len(self.unread) == known:
                    self.arrived.clear()
                    await self.arrived.wait()
        return len(self.unread) > known
