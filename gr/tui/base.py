"""The base class of graith's Textual apps, which use the terminal's own colours and handle keys in order."""

import asyncio
import contextlib
import signal
from typing import NamedTuple

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.dom import DOMNode

from gr.terminal.terminal import exit_on_signal
from gr.tui.driver import KeyBufferDriver
from gr.tui.key_buffer import KeyBuffer

KEY_HANDLING_TIMEOUT = 0.5  # A widget that a key removes may never finish handling its messages.
TYPING_PAUSE = 0.7


class ScreenResult(NamedTuple):
    """What a screen asks its caller to do when it closes. A screen that is cancelled gives None instead.

    `text` is a message to show. `attach` is the id of a session to attach to, and `created` that of a session
    that the screen made. `restart` asks for the attached session to be restarted.
    """

    text: str = ""
    attach: str | None = None
    created: str | None = None
    restart: bool = False


class GraithApp(App[ScreenResult]):
    """A Textual app that can open and close in the middle of typing without losing or reordering keys.

    A screen that sets `HOLDS_TEXT` has input that must not be lost: the prefix key does not close it, and
    Ctrl-C acts as Esc.
    """

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    MOUSE = True
    BINDINGS = [Binding("ctrl+c", "interrupt", priority=True)]
    CSS = """
    * { scrollbar-size: 0 1; scrollbar-background: ansi_default; scrollbar-background-hover: ansi_default; }
    Input > .input--cursor, TextArea .text-area--cursor, Input > .input--selection {
        color: ansi_default; background: ansi_default; text-style: reverse;
    }
    TextArea .text-area--placeholder { color: ansi_default; text-style: dim; }
    """

    def __init__(self) -> None:
        super().__init__(KeyBufferDriver, ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.keyboard = KeyBuffer()
        self.prefix = b""  # This key closes the app, and stays unread for the attach loop.
        self.interrupted_typing = False  # If this is set, keys are discarded until the user pauses.

    def run_on_terminal(self) -> ScreenResult | None:
        """Run the app, and then restore the signal handlers.

        Textual does not restore the handlers that it replaces, and does not reset the terminal on SIGTERM or
        SIGHUP.
        """
        fatal = signal.SIGTERM, signal.SIGHUP
        numbers = signal.SIGWINCH, signal.SIGINT, signal.SIGTSTP, signal.SIGCONT, *fatal
        handlers = {number: signal.getsignal(number) for number in numbers}
        for number in fatal:
            signal.signal(number, exit_on_signal)
        try:
            return self.run(mouse=self.MOUSE)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @property
    def _holds_text(self) -> bool:
        return getattr(self.screen, "HOLDS_TEXT", False)

    def action_interrupt(self) -> None:
        if self._holds_text:
            self.simulate_key("escape")
        else:
            self.exit()

    def on_ready(self) -> None:
        self.run_worker(self._dispatch_keys())

    async def _dispatch_keys(self) -> None:
        """Give Textual one key at a time, each after the previous one has taken effect.

        Textual's own dispatch would send a fast key to the widget that had the focus before the previous key
        acted.
        """
        if self.interrupted_typing:
            await self.keyboard.discard_until_quiet(TYPING_PAUSE)
        while True:
            for _ in range(2):  # One round is for the previous key, and one for the messages that it caused.
                for node in (self.focused or self.screen).ancestors_with_self:
                    await _wait_for_messages(node)
            key = await self.keyboard.peek()
            if key == self.prefix and not self._holds_text and not self._exit:
                self.exit(ScreenResult())
            if self._exit:
                return
            for event in self.keyboard.take(key):
                if isinstance(event, events.InputEvent | events.Paste):
                    await self.on_event(event.set_sender(self))


async def _wait_for_messages(node: DOMNode) -> None:
    """Wait until a widget has handled the messages that are in its queue."""
    done = asyncio.Event()
    if node.call_later(done.set):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), KEY_HANDLING_TIMEOUT)
