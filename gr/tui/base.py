"""What every graith screen shares: the terminal's own colours, and keys that take effect in order."""

import asyncio
import contextlib
import signal
from typing import TypeVar

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.dom import DOMNode

from gr.tui.driver import Driver

Result = TypeVar("Result")

KEY_TIME = 0.5  # A widget that a key removes may never say that it is done.


class GraithApp(App[Result]):
    """`typed_ahead` holds keys that came before it ran, and afterwards those that came too late for it."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    MOUSE = True
    BINDINGS = [Binding("ctrl+c", "quit", priority=True)]
    CSS = """
    * { scrollbar-size: 0 1; scrollbar-background: ansi_default; scrollbar-background-hover: ansi_default; }
    Input > .input--cursor, TextArea .text-area--cursor, Input > .input--selection {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    TextArea .text-area--placeholder { color: ansi_default; text-style: dim; }
    """

    def __init__(self) -> None:
        super().__init__(Driver, ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.typed_ahead = b""
        self._keys: asyncio.Queue[events.Key | events.Paste] = asyncio.Queue()

    def run_on_terminal(self) -> Result | None:
        """Textual takes over these signals and does not hand them back."""
        numbers = signal.SIGWINCH, signal.SIGINT, signal.SIGTSTP, signal.SIGCONT
        handlers = {number: signal.getsignal(number) for number in numbers}
        try:
            return self.run(mouse=self.MOUSE)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self.typed_ahead = self._unused_text().encode()

    def on_ready(self) -> None:
        self.run_worker(self._take_keys())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self._keys.put_nowait(event)
        else:
            await super().on_event(event)

    async def _take_keys(self) -> None:
        """Left to Textual, a key that comes fast goes to what had the focus before the last key acted."""
        while True:
            for _ in "the key", "what it led to":
                for node in (self.focused or self.screen).ancestors_with_self:
                    await _caught_up(node)
            if self._exit:
                return
            await super().on_event(await self._keys.get())

    def _unused_text(self) -> str:
        text = ""
        while not self._keys.empty() and isinstance(key := self._keys.get_nowait(), events.Key):
            if not (key.is_printable or key.key == "enter"):
                break
            text += key.character or "\r"
        return text


async def _caught_up(node: DOMNode) -> None:
    done = asyncio.Event()
    if node.call_later(done.set):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), KEY_TIME)
