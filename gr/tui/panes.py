"""The panes below the picker's list, which show a session's screen and the latest messages."""

import re
from itertools import groupby

from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from gr.tui.fleet_model import FleetModel
from gr.tui.subscription import Subscription
from protocol.messages import Message
from protocol.messages.watching import MessagePreview, ScreenRows, WatchScreen
from protocol.text import inert_line

_LINK = re.compile(r"\x1b\]8;[^\x1b]*\x1b\\")
_BLANK = re.compile(r"(?:\s|\x1b\[[\d;:]*m)*")


class TextPane(Widget):
    """A widget that shows an optional title and, below it, as many of its last lines as fit."""

    def __init__(self, title: Text | None) -> None:
        super().__init__()
        self._title = title
        self._lines: list[Text] | None = None

    def set_title(self, title: Text) -> None:
        if title != self._title:
            self._title = title
            self.redraw()

    def lines(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def redraw(self) -> None:
        self._lines = None
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        width, height = self.size
        if self._lines is None:
            rule = (
                [Text.assemble(("── ", "dim"), self._title, (" " + "─" * width, "dim"))]
                if self._title
                else []
            )
            room = max(height - len(rule), 1)
            self._lines = rule + self.lines(width, room)[-room:]
        segments = self._lines[y].render(self.app.console) if y < len(self._lines) else ()
        return Strip(segments).apply_style(self.rich_style).crop_extend(0, width, self.rich_style)


class PreviewPane(TextPane):
    """Shows a session's screen, live."""

    def __init__(self, model: FleetModel, session_id: str | None = None) -> None:
        super().__init__(None)
        self._model = model
        self._first = session_id
        self._watched: str | None = None
        self._subscription: Subscription | None = None
        self._rows: list[str] | None = None

    def on_mount(self) -> None:
        self.follow(self._watched or self._first)

    def on_unmount(self) -> None:
        self.follow(None)

    def follow(self, session_id: str | None) -> None:
        """Show the screen of another session, or of none."""
        if session_id == self._watched:
            return
        if self._subscription:
            self._subscription.stop()
        self._watched, self._rows = session_id, None
        self.redraw()
        if session_id:
            self._subscription = Subscription(
                self._model.connector.for_session(session_id), WatchScreen(session_id), self._on_rows
            )

    def _on_rows(self, event: Message) -> None:
        if isinstance(event, ScreenRows):
            self._rows = [_LINK.sub("", row) for row in event.rows]
            self.redraw()

    def lines(self, width: int, height: int) -> list[Text]:
        rows = self._rows or []
        if self._rows == [] and self._title:
            return [Text.assemble(("Its screen is blank.", "dim"))]
        if len(rows) > height:  # Agents leave blank rows above their prompt, so each run becomes one row.
            runs = groupby(rows, lambda row: bool(_BLANK.fullmatch(row)))
            rows = [row for blank, run in runs for row in ([""] if blank else run)]
        return [Text.from_ansi(row) for row in rows[-height:]]


class MessagesPane(TextPane):
    """Shows the latest messages between sessions and to topics."""

    def __init__(self) -> None:
        super().__init__(Text("messages", "bold"))
        self._messages: list[MessagePreview] = []

    def show(self, messages: list[MessagePreview]) -> None:
        if messages != self._messages:
            self._messages = messages
            self.set_class(bool(messages), "-any")
            self.redraw()

    def lines(self, width: int, height: int) -> list[Text]:
        lines = [] if self._messages else [Text.assemble(("None yet. Press m to write to a session.", "dim"))]
        for message in self._messages[-height:]:
            route, body = inert_line(f"{message.sender} → {message.to}"), Text(inert_line(message.preview))
            head = Text.assemble((f"{message.at.astimezone():%H:%M} ", "dim"), (route, "bold"))
            if height < 8:
                lines.append(Text.assemble(head, "  ", body))
                lines[-1].truncate(width, overflow="ellipsis")
            else:
                lines += [
                    head,
                    *(Text("      ") + row for row in body.wrap(self.app.console, max(width - 6, 10))),
                ]
        return lines
