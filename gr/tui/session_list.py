"""The picker's list of sessions, whose cursor stays on its session as rows come, go and change places."""

from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gr.tables.cell_text import COLUMN_GAP
from gr.tables.layout import Column, SessionRow, tabulate
from protocol.messages.sessions import Session
from protocol.paths import tilde
from protocol.text import inert_line

_MARGIN = "  "
_GAP = " " * COLUMN_GAP


class _Row(NamedTuple):
    """A line of the list. A repository's heading has no `session_id`."""

    session_id: str | None
    parts: list[tuple[str, str]]  # Each part is a text and its style.


class SessionList(ScrollView, can_focus=False):
    DEFAULT_CSS = "SessionList { height: auto; overflow-x: hidden; scrollbar-gutter: stable; }"

    class Clicked(Message):
        def __init__(self, twice: bool) -> None:
            super().__init__()
            self.twice = twice

    def __init__(self, start_on: str | None) -> None:
        super().__init__()
        self.selected = start_on
        self.titles = ""
        self.initial_scroll: int | None = None
        self._rows: list[_Row] = []

    def show(
        self, columns: list[Column], sessions: list[SessionRow], group_starts: set[str], width: int
    ) -> None:
        """Show a row for each session, with a repository heading above those in `group_starts`."""
        table = tabulate(columns, sessions, max(width - len(_MARGIN) - 1, 20))
        self.titles = _MARGIN + _GAP.join(cells[0] for cells in table.values())
        rows = []
        for number, row in enumerate(sessions, 1):
            if row.session.id in group_starts:
                rows.append(_heading(row.session))
            parts = [(_MARGIN, "")]
            for column, cells in table.items():
                parts += [(cells[number], column.screen_style(row)), (_GAP, "")]
            rows.append(_Row(row.session.id, parts))
        if rows != self._rows:
            self._replace(rows)

    def move(self, step: int) -> None:
        """Move the cursor by `step` sessions.

        A step of one wraps round at the ends of the list, and a longer step stops there.
        """
        if ids := [row.session_id for row in self._rows if row.session_id]:
            at = ids.index(self.selected) + step if self.selected in ids else 0
            self.select(ids[at % len(ids) if abs(step) == 1 else max(0, min(at, len(ids) - 1))])

    def select(self, session_id: str | None) -> None:
        """Put the cursor on a session, and scroll it into view."""
        self.selected = session_id
        self.refresh()
        if (at := self._cursor) is not None and self.size.height:
            top = at - (
                at > 0 and not self._rows[at - 1].session_id
            )  # A heading right above it is shown too.
            self._scroll(max(min(self.scroll_offset.y, top), at + 1 - self.size.height))

    def on_resize(self) -> None:
        if self.initial_scroll is not None and self.size.height > 1:
            self._scroll(self.initial_scroll)
            self.initial_scroll = None
        self.select(self.selected)

    def on_click(self, click: events.Click) -> None:
        if (at := self.scroll_offset.y + click.y) < len(self._rows) and self._rows[at].session_id:
            if click.chain == 1:  # By the second click, another row may be under the pointer.
                self.select(self._rows[at].session_id)
            self.post_message(self.Clicked(twice=click.chain == 2))

    def render_line(self, y: int) -> Strip:
        width, base = self.size.width, self.rich_style
        if (at := self.scroll_offset.y + y) >= len(self._rows):
            return Strip.blank(width, base)
        session_id, parts = self._rows[at]
        if session_id and session_id == self.selected:
            base += Style(reverse=True)
            parts = [(">" + "".join(text for text, _ in parts)[1:], "")]
        return Strip(Segment(text, base + Style.parse(style)) for text, style in parts).crop_extend(
            0, width, base
        )

    @property
    def _cursor(self) -> int | None:
        return next(
            (at for at, row in enumerate(self._rows) if row.session_id and row.session_id == self.selected),
            None,
        )

    def _replace(self, rows: list[_Row]) -> None:
        """Replace the rows. If the selected session is gone, the cursor moves to the nearest one."""
        before, top = self._cursor, self.scroll_offset.y
        self._rows = rows
        self.virtual_size = Size(1, len(rows))
        if (after := self._cursor) is None:
            choices = (at for at, row in enumerate(rows) if row.session_id)
            nearest = min(choices, key=lambda at: (abs(at - (before or 0)), -at), default=None)
            self.select(None if nearest is None else rows[nearest].session_id)
        elif before is None:
            self.select(self.selected)
        elif after != before:
            self._scroll(top + after - before)  # The cursor keeps its line of the screen, if it can.
        self.refresh()

    def _scroll(self, top: int) -> None:
        self.scroll_to(y=top, animate=False, immediate=True, force=True)


def _heading(session: Session) -> _Row:
    if not session.repo_path:
        return _Row(None, [("no repository", "bold"), (f"  {session.host}" if session.host else "", "dim")])
    path = inert_line(f"{session.host}:{session.repo_path}" if session.host else tilde(session.repo_path))
    return _Row(None, [(inert_line(session.repo_name or ""), "bold"), (f"  {path}", "dim")])
