"""Shows a turn's events. Finished output goes to the scrollback, and the rest stays above the prompt."""

import textwrap
import time
from collections.abc import Iterable

from gr.agent import events
from gr.agent.frontends.repl.ansi import BOLD, CYAN, DIM, GREEN, RED, YELLOW, styled, styled_diff
from gr.agent.frontends.repl.screen import ReplScreen, StyledRows
from gr.agent.history.entries import ConversationMessage, ModelReply, Prompt
from gr.agent.permissions.tool_traits import traits_of
from protocol.durations import format_duration

OUTPUT_ROWS = 4
DIFF_ROWS = 40
MAX_REPLAYED = 20
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class TurnView:
    def __init__(self, screen: ReplScreen) -> None:
        self._screen = screen
        self._unfinished = ""
        self._thought = ""
        self._activity = ""
        self._running: dict[str, str] = {}
        self._previewed = ""
        self._next_split = 0.0

    def say(self, text: str, style: str = "") -> None:
        self._screen.print("\n" + styled(text, style))

    def table(self, rows: Iterable[tuple[str, str]]) -> None:
        """Print labels and values in two columns. A long value is wrapped within its column."""
        rows, lines = list(rows), list[str]()
        indent = max((len(label) + 2 for label, _ in rows), default=0)
        width = max(self._screen.width - indent - 1, 20)
        for label, value in rows:
            for number, line in enumerate(textwrap.wrap(value, width, break_on_hyphens=False) or [""]):
                head = styled(f"{'' if number else label:{indent}}", BOLD)
                lines.append(head + styled(line.replace("\N{NO-BREAK SPACE}", " ")))
        self._screen.print("\n".join(["", *lines]))

    def prompt(self, text: str) -> None:
        self._screen.print("\n" + styled("> ", CYAN) + styled(text, BOLD, "  ")[2:])

    def markdown(self, text: str) -> None:
        from gr.agent.frontends.repl.markdown import render_markdown

        if text.strip():
            self._screen.print("\n" + render_markdown(text, max(self._screen.width - 1, 20)))

    def preview(self, diff: str) -> None:
        """Print a diff in full, since the person is about to approve it."""
        self._screen.print("\n" + styled_diff(diff))
        self._previewed = diff

    def replay(self, messages: list[ConversationMessage]) -> None:
        """Print the latest prompts and answers of a resumed conversation."""
        shown = [
            each
            for each in messages
            if each.text and (isinstance(each, ModelReply) or (isinstance(each, Prompt) and each.typed))
        ]
        if len(shown) > MAX_REPLAYED:
            self.say(f"({len(shown) - MAX_REPLAYED} earlier messages; /export writes them all)", DIM)
        for message in shown[-MAX_REPLAYED:]:
            (self.prompt if isinstance(message, Prompt) else self.markdown)(message.text)

    def progress(self, since: float) -> StyledRows:
        """Return the rows above the prompt: the end of the unfinished text or reasoning, and the spinner."""
        width, room = max(self._screen.width - 1, 10), max(self._screen.height // 2 - 2, 1)
        text = (self._unfinished or self._thought)[-width * room :].strip("\n")
        lines = (
            [row for line in text.split("\n") for row in textwrap.wrap(line, width) or [""]] if text else []
        )
        rows = (
            [("", line) for line in lines[-room:]]
            if self._unfinished
            else [("dim italic", x) for x in lines[-3:]]
        )
        elapsed = time.monotonic() - since
        activity = _first_line(", ".join(self._running.values()) or self._activity or "Working", width - 30)
        frame = _SPINNER[int(elapsed * 8) % len(_SPINNER)]
        spinner = f"{frame} {activity} ({format_duration(elapsed)} · Esc interrupts)"
        return [*([("", ""), *rows] if rows else []), ("", ""), ("ansicyan", spinner)]

    def on_event(self, event: events.AgentEvent) -> None:
        self._activity = ""
        match event:
            case events.MessageUpdate():
                self._add_text(event.text)
            case events.Thinking():
                self._thought, self._activity = self._thought[-2000:] + event.text, "Thinking"
            case events.MessageEnd() | events.TurnEnd():
                text, self._unfinished, self._thought, self._running = self._unfinished, "", "", {}
                self.markdown(text)
            case events.ToolStart():
                self._running[event.id], self._thought = f"{event.name} {event.subject}".strip(), ""
            case events.ToolEnd():
                self._running.pop(event.id, None)
                self._screen.print("\n" + self._format_call(event))
            case events.Retry():
                self._unfinished, self._thought, self._activity = "", "", "Waiting to try again"
                again = (
                    f"trying again in {event.delay_ms / 1000:.0f} s ({event.attempt} of {event.max_retries})"
                )
                self.say(f"{event.error.rstrip('.')}; {again}", YELLOW)
            case events.CompactionStart():
                self._activity = "Compacting the conversation"
            case events.CompactionEnd():
                self.say(f"Compacted the conversation to about {event.tokens:,} tokens.", DIM)
            case events.AgentNotice():
                self.say(f"warning: {event.text}", YELLOW)

    def _add_text(self, text: str) -> None:
        self._unfinished, self._thought = self._unfinished + text, ""
        if "\n" in text and (began := time.monotonic()) >= self._next_split:
            from gr.agent.frontends.repl.markdown import split_finished

            finished, self._unfinished = split_finished(self._unfinished)
            # A long list is parsed again at each line, so parsing is held to a small share of the time.
            self._next_split = 0 if finished else began + 30 * (time.monotonic() - began)
            self.markdown(finished)

    def _format_call(self, call: events.ToolEnd) -> str:
        width = self._screen.width - 3
        subject = _first_line(call.subject, 2 * width)
        bullet = styled("●", GREEN if call.success else RED)
        head = f"{bullet} {styled(call.name, BOLD)} {styled(subject)}".rstrip()
        if traits_of(call.name).effect == "edit" and call.success and call.display:
            shown, self._previewed = call.display == self._previewed, ""
            return (
                head
                if shown
                else f"{head}\n{styled_diff(call.display, max_rows=DIFF_ROWS, show_name=False)}".rstrip()
            )
        lines = (call.output if call.display is None else call.display).split("\n")
        if call.display is None and len(lines) > OUTPUT_ROWS + 1:
            lines = [f"… {len(lines) - OUTPUT_ROWS} more lines", *lines[-OUTPUT_ROWS:]]
        body = "\n".join(_first_line(line, width * (1 if len(lines) > 1 else 3)) for line in lines)
        return f"{head}\n{styled(body, RED if call.denied else DIM, '  ')}".rstrip()


def _first_line(text: str, width: int) -> str:
    line, width = text.partition("\n")[0].expandtabs(4), max(width, 10)
    return line if len(line) <= width and "\n" not in text else f"{line[: width - 1]}…"
