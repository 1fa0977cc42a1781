"""Draws the bottom of the terminal: the progress rows, the input box or a dialog, and the footer.

Everything else is printed above them, into the terminal's own scrollback.
"""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prompt_toolkit.application import Application
from prompt_toolkit.application.current import set_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, DynamicCompleter, ThreadedCompleter, WordCompleter
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.containers import AnyContainer
from prompt_toolkit.layout.processors import ConditionalProcessor, PasswordProcessor
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.search import stop_search
from prompt_toolkit.widgets import SearchToolbar

from gr.agent.frontends.repl import theme
from gr.agent.frontends.repl.ansi import DIM, styled
from gr.agent.frontends.repl.hotkeys import TYPING_PAUSE, DialogHotkeys
from protocol.text import inert_line

ESCAPE_TIMEOUT = 0.05  # Waiting this long tells Esc apart from Alt with another key.
MENU_ROWS = 8

StyledRows = list[tuple[str, str]]  # Each row is a prompt_toolkit style and a line of text.

# Shift+Enter inserts a new line, in terminals that can tell it from Enter.
ANSI_SEQUENCES.update(dict.fromkeys(["\x1b[13;2u", "\x1b[27;2;13~"], Keys.ControlJ))


class ScreenCallbacks(NamedTuple):
    """The functions that the screen calls to act on keys, and to get the rows that it draws."""

    submit: Callable[[str], None]
    interrupt: Callable[[], bool]  # This returns whether there was anything to interrupt.
    next_mode: Callable[[], None]
    leave: Callable[[], None]
    progress: Callable[[], StyledRows]
    footer: Callable[[], list[str]]


@dataclass
class InputDialog:
    """A question that is answered by one of `keys`, or by a line of text if `keys` is empty."""

    rows: StyledRows
    hint: str
    keys: str = ""
    completions: list[str] = field(default_factory=list)
    secret: bool = False


class ReplScreen:
    def __init__(self, callbacks: ScreenCallbacks, completer: Completer, history: History | None) -> None:
        self._callbacks = callbacks
        self._dialog: InputDialog | None = None
        self._answered: asyncio.Future[str | None] | None = None
        self._hotkeys: DialogHotkeys | None = None
        # Output waits here while the person's editor has the terminal.
        self._deferred: list[str] | None = None
        self._is_hidden = False
        self._typed_at = self._cancelled_at = -60.0
        self._draft = Buffer(ThreadedCompleter(completer), history=history, complete_while_typing=True)
        self._draft.on_text_changed += self._on_typing
        completions = DynamicCompleter(lambda: _completer_of(self._dialog) if self._dialog else None)
        self._answer = Buffer(completions, complete_while_typing=True, multiline=False)
        # Send no cursor queries: on a slow link, their answers would reach the next program.
        output = Vt100_Output.from_pty(sys.stdout, os.environ.get("TERM"))
        output.enable_cpr = False
        self.app: Application[None] = Application(
            self._layout(),
            key_bindings=self._bindings(),
            output=output,
            erase_when_done=True,
            include_default_pygments_style=False,
            min_redraw_interval=0.02,
        )
        self.app.ttimeoutlen = self.app.timeoutlen = ESCAPE_TIMEOUT

    @property
    def width(self) -> int:
        return self.app.output.get_size().columns

    @property
    def height(self) -> int:
        return self.app.output.get_size().rows

    def send(self, sequence: str) -> None:
        self.app.output.write_raw(sequence)
        self.app.output.flush()

    def print(self, text: str) -> None:
        """Print styled text above the input box.

        prompt_toolkit's `run_in_terminal` would leave raw mode, and so garble what is typed ahead.
        """
        if self._deferred is not None:
            return self._deferred.append(text)
        if not self.app.is_running or self.app.is_done:
            return self.send(f"{text}\n")
        with set_app(self.app):
            self.app.output.write_raw("\x1b[?2026h")
            self.app.renderer.erase()
            self.app.output.write_raw(f"{text}\n")
            self.app.render_counter += 1
            self.app.renderer.render(self.app, self.app.layout)
        return self.send("\x1b[?2026l")

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """Erase the input box and draw nothing during the block, in which another program has the screen."""
        self._is_hidden = True
        self.app.renderer.erase()
        try:
            yield
        finally:
            self._is_hidden = False
            self.app.renderer.erase()  # The other program may have turned bracketed paste off.
            self.app.invalidate()

    def prepend_to_draft(self, text: str) -> None:
        self._draft.text = "\n".join(filter(None, [text, self._draft.text]))
        self._draft.cursor_position = len(self._draft.text)

    async def ask(self, dialog: InputDialog) -> str | None:
        """Show a dialog and return its answer, or None for Esc.

        The dialog waits for a pause in the typing, so that part of a sentence is not taken for the answer.
        """
        while self._deferred is not None or self._is_typing:
            await asyncio.sleep(0.05)
        if self.app.layout.is_searching:
            stop_search()
        self._dialog, self._answered = dialog, asyncio.Future()
        self._hotkeys = DialogHotkeys(
            dialog.keys, self._resolve_dialog, self._draft.insert_text, confirm=bool(self._draft.text)
        )
        self.app.layout.focus(self._hint_window if dialog.keys else self._answer)
        if dialog.completions:
            self._answer.start_completion()
        self.app.invalidate()
        try:
            return await self._answered
        finally:
            self._dialog = None
            self._hotkeys.cancel()
            self._answer.reset()
            self.app.layout.focus(self._draft)
            self.app.invalidate()

    @property
    def _is_typing(self) -> bool:
        unfinished = self._draft.text or self.app.layout.is_searching
        return bool(unfinished) and time.monotonic() - self._typed_at < TYPING_PAUSE

    def _resolve_dialog(self, answer: str | None) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_result(answer)

    async def _edit_draft(self) -> None:
        self._deferred = deferred = list[str]()
        try:
            await self._draft.open_in_editor()
        finally:
            self._deferred = None
        for text in deferred:
            self.print(text)

    def _on_typing(self, buffer: Buffer) -> None:
        self._typed_at = time.monotonic()

    def _layout(self) -> Layout:
        def rows_window(rows: Callable[[], StyledRows], wrap: bool = False) -> ConditionalContainer:
            control = FormattedTextControl(lambda: _fragments(rows()))
            return ConditionalContainer(
                Window(control, dont_extend_height=True, wrap_lines=wrap), Condition(lambda: bool(rows()))
            )

        def box(control: BufferControl, mark: str) -> Window:
            def prefix(line: int, wrapped: int) -> StyleAndTextTuples:
                return [(theme.toolkit_style("ansicyan bold"), "  " if line or wrapped else mark)]

            return Window(control, dont_extend_height=True, wrap_lines=True, get_line_prefix=prefix)

        search = SearchToolbar(ignore_case=True)
        search.search_buffer.on_text_changed += self._on_typing
        hidden = ConditionalProcessor(
            PasswordProcessor(), Condition(lambda: bool(self._dialog and self._dialog.secret))
        )
        draft = BufferControl(self._draft, search_buffer_control=search.control, preview_search=True)
        hint = FormattedTextControl(self._hint, focusable=True)
        self._hint_window = Window(hint, dont_extend_height=True, wrap_lines=True, always_hide_cursor=True)
        has_dialog = Condition(lambda: self._dialog is not None)
        has_hotkeys = Condition(lambda: bool(self._dialog and self._dialog.keys))
        parts: list[AnyContainer] = [
            rows_window(
                lambda: (
                    [("", ""), *self._dialog.rows]
                    if self._dialog
                    else [*self._callbacks.progress(), ("", "")]
                ),
                True,
            ),
            ConditionalContainer(box(draft, "❯ "), ~has_dialog),
            ConditionalContainer(box(BufferControl(self._answer, [hidden]), "› "), has_dialog & ~has_hotkeys),
            search,
            rows_window(self._rows_below),
            ConditionalContainer(self._hint_window, has_dialog),
        ]
        return Layout(
            ConditionalContainer(HSplit(parts), Condition(lambda: not self._is_hidden)), self._draft
        )

    def _hint(self) -> StyleAndTextTuples:
        if not (self._dialog and self._hotkeys and self._dialog.keys):
            return [("dim", f" {self._dialog.hint if self._dialog else ''}")]
        chosen = f" · {self._hotkeys.pending}" if self._hotkeys.pending else ""
        return [
            ("bold", f" {self._dialog.hint}"),
            (theme.toolkit_style("ansiyellow"), chosen + (", then Enter" if self._hotkeys.confirm else "")),
        ]

    def _rows_below(self) -> StyledRows:
        if (state := (self._answer if self._dialog else self._draft).complete_state) and state.completions:
            first = max(0, (state.complete_index or 0) + 1 - MENU_ROWS)
            shown = list(enumerate(state.completions))[first : first + MENU_ROWS]
            width = max(len(each.display_text) for _, each in shown)
            more = len(state.completions) - first - len(shown)
            return [
                (
                    "ansicyan bold" if index == state.complete_index else "",
                    f"  {each.display_text:{width}}  {each.display_meta_text}",
                )
                for index, each in shown
            ] + ([("dim", f"  and {more} more")] if more else [])
        return [] if self._dialog else [("dim", f"  {line}") for line in self._callbacks.footer()]

    def _bindings(self) -> KeyBindings:
        keys, callbacks = KeyBindings(), self._callbacks
        in_draft, in_answer = has_focus(self._draft), has_focus(self._answer)
        has_hotkeys = has_focus(self._hint_window)

        @keys.add("enter", filter=in_draft)
        def submit(event: KeyPressEvent) -> None:
            if self._draft.document.text_before_cursor.endswith("\\"):
                self._draft.delete_before_cursor()
                self._draft.insert_text("\n")
            elif text := self._draft.text.strip():
                self._draft.reset(append_to_history=True)
                callbacks.submit(text)

        @keys.add("c-c", filter=in_draft)
        def cancel(event: KeyPressEvent) -> None:
            if self._draft.text:
                self._draft.reset(append_to_history=True)
            elif not callbacks.interrupt():
                if time.monotonic() - self._cancelled_at < 2:
                    callbacks.leave()
                else:
                    self.print(styled("Ctrl+C again exits.", DIM))
                self._cancelled_at = time.monotonic()

        @keys.add("escape", filter=in_draft)
        def escape(event: KeyPressEvent) -> None:
            if not callbacks.interrupt():
                self._draft.cancel_completion()

        @keys.add(Keys.Any, filter=has_hotkeys)
        @keys.add(Keys.BracketedPaste, filter=has_hotkeys)
        @keys.add("enter", filter=has_hotkeys)
        def choose(event: KeyPressEvent) -> None:
            assert self._hotkeys
            if event.key_sequence[0].key == Keys.BracketedPaste:
                # The space keeps a paste of one character from counting as a hotkey.
                self._hotkeys.on_text(event.data.replace("\r", "\n") + " ")
            elif event.data == "\r":
                self._hotkeys.on_enter()
            elif event.data.isprintable():
                self._hotkeys.on_text(event.data)

        # Keys for the other program arrive here while the daemon restarts, and may be an API key.
        @keys.add(Keys.Any, filter=Condition(lambda: self._is_hidden), eager=True)
        def discard(event: KeyPressEvent) -> None:
            if event.key_sequence[0].key == Keys.Escape:
                callbacks.interrupt()

        keys.add("enter", filter=in_answer)(lambda event: self._resolve_dialog(self._answer.text.strip()))
        keys.add("c-d", filter=in_draft & Condition(lambda: not self._draft.text))(
            lambda event: callbacks.leave()
        )
        keys.add("s-tab", filter=in_draft & ~has_completions)(lambda event: callbacks.next_mode())
        keys.add("c-g", filter=in_draft)(lambda event: self._edit_draft())
        for sequence in ["c-j"], ["escape", "enter"]:
            keys.add(*sequence, filter=in_draft)(lambda event: self._draft.insert_text("\n"))
        for key in "escape", "c-c":
            keys.add(key, filter=in_answer | has_hotkeys)(lambda event: self._resolve_dialog(None))
        return keys


def _completer_of(dialog: InputDialog) -> Completer:
    return WordCompleter(dialog.completions, ignore_case=True, match_middle=True, sentence=True)


def _fragments(rows: StyledRows) -> StyleAndTextTuples:
    return [
        (theme.toolkit_style(style), ("\n" if index else "") + inert_line(line.expandtabs(4)))
        for index, (style, line) in enumerate(rows)
    ]
