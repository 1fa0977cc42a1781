"""The screen that shows a session's diff, and sends comments on its lines to the agent as one prompt."""

import asyncio

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from gr.client.diff import DIFF_COLORS, DiffLine, format_line_counts, parse_patch, read_diff
from gr.tui.app import LiveScreen
from gr.tui.base import ScreenResult
from gr.tui.dialog import describe_error
from gr.tui.fleet_model import FleetModel
from gr.tui.form import LineField
from gr.tui.hints import KeyHints
from protocol.errors import GraithError
from protocol.messages.sessions import Environment, Session
from protocol.messages.terminal import TypeText
from protocol.messages.work import Changes
from protocol.text import counted, inert_line

_HIDDEN_HEADERS = "index ", "--- ", "+++ "


def as_prompt(comments: list[tuple[DiffLine, str]]) -> str:
    """Return the prompt that gives the agent each comment on its diff, with the file and the line of code."""

    def position(row: DiffLine) -> str:
        line = f":{row.number}{' (removed)' if row.kind == 'removed' else ''}\n> {row.text[1:].strip()[:200]}"
        return "\n".join(map(inert_line, (row.path + (line if row.number else "")).split("\n")))

    return "\n\n".join(
        ["Comments on your diff. Please address each.", *(f"{position(r)}\n{text}" for r, text in comments)]
    )


class DiffView(ScrollView):
    """Shows a diff with a cursor and comments.

    Only the rows in view are drawn, so a long diff opens at once.
    """

    DEFAULT_CSS = (
        "DiffView { height: 1fr; scrollbar-size: 0 0; background: ansi_default; color: ansi_default; }"
    )

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[DiffLine] = []
        self.comments: dict[int, str] = {}
        self.cursor = self.shift = 0
        # Each drawn line has the index of a row of the diff, and whether the line is that row's comment.
        self._shown: list[tuple[int, bool]] = []

    def lay_out(self) -> None:
        """Work out the rows to draw, after the diff or the comments have changed."""
        self._shown = [
            (index, is_comment)
            for index in range(len(self.rows))
            for is_comment in ([False, True] if index in self.comments else [False])
        ]
        self.virtual_size = Size(0, len(self._shown))
        self.go_to(self.cursor)

    def go_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        y = self.cursor + sum(other < self.cursor for other in self.comments)
        self.scroll_to_region(Region(0, max(y - 2, 0), 1, 6), animate=False, immediate=True, force=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        if (position := self.scroll_offset.y + y) >= len(self._shown):
            return Strip.blank(self.size.width, self.rich_style)
        index, is_comment = self._shown[position]
        row, mark = self.rows[index], "▌" if index == self.cursor else " "
        if is_comment:
            text = Text.assemble(" " * 7, (f" {inert_line(self.comments[index])} ", "black on bright_yellow"))
        elif row.kind == "file":
            text = Text.assemble(mark, (f" {inert_line(row.path)} ", "bold reverse"))
        else:
            code = inert_line(row.text[:1] + row.text[1:].expandtabs(4)[self.shift :][: self.size.width])
            style = DIFF_COLORS.get(row.kind, "dim" if row.kind == "header" else "")
            text = Text.assemble(
                mark, (f"{row.number or '':>5} ", "bold" if mark != " " else "dim"), (code, style)
            )
        strip = Strip(text.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(0, self.size.width, self.rich_style)


class DiffReview(LiveScreen):
    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    DiffReview {
        padding: 0 1; overflow: hidden hidden;
        #title { height: 1; text-wrap: nowrap; }
        #status { height: auto; max-height: 3; }
        LineField { display: none; border-left: outer ansi_default !important; padding-left: 1; }
    }
    """
    BINDINGS = [
        Binding("j,down", "move(1, 0)"),
        Binding("k,up", "move(-1, 0)"),
        Binding("space,pagedown", "move(0, 1)"),
        Binding("b,pageup", "move(0, -1)"),
        Binding("G,end", "move(0, 1000000)"),
        Binding("g,home", "move(0, -1000000)"),
        Binding("l,right", "shift(20)"),
        Binding("h,left", "shift(-20)"),
        Binding("n", "file(1)"),
        Binding("p", "file(-1)"),
        Binding("c,enter", "comment"),
        Binding("s", "send"),
        Binding("q,escape", "leave"),
    ]

    def __init__(self, model: FleetModel, session: Session) -> None:
        super().__init__(model)
        self._session = session
        self._diff, self._comment_field = (
            DiffView(),
            LineField(placeholder="your comment; an empty one removes it"),
        )
        self._title, self._status, self._hints = Static(id="title"), Static(id="status"), KeyHints()
        self._summary = "reading its diff…"
        self._warned = self._sending = False

    @property
    def HOLDS_TEXT(self) -> bool:
        return bool(self._comment_field.display or self._diff.comments)

    def compose(self) -> ComposeResult:
        yield from (self._title, self._diff, self._status, self._comment_field, self._hints)

    def on_mount(self) -> None:
        self._show_error("")
        self.run_worker(self._load())

    async def _load(self) -> None:
        def read() -> tuple[Changes, list[DiffLine]]:
            with self.model.connector.for_session(self._session.id).reconnect(timeout=0) as client:
                changes, patch = read_diff(client, self._session.id)
            return changes, [
                row
                for row in parse_patch(patch)
                if row.kind != "header" or not row.text.startswith(_HIDDEN_HEADERS)
            ]

        try:
            changes, self._diff.rows = await asyncio.to_thread(read)
            files, lines = counted(len(changes.files), "file"), format_line_counts(changes.files)
            self._summary = f"{files}, {lines}, against {changes.base}"
        except (GraithError, OSError) as error:
            self._summary = ""
            self._show_error(str(error))
        self._diff.lay_out()
        self.redraw()

    def redraw(self) -> None:
        self._title.update(
            Text.assemble((inert_line(self._session.name), "bold"), f"  {inert_line(self._summary)}")
        )
        sending = {"s": f"send {counted(len(self._diff.comments), 'comment')}"} if self._diff.comments else {}
        browsing = {
            "c": "comment",
            **sending,
            "n/p": "file",
            "b/space": "page",
            "h/l": "sideways",
            "j/k": "line",
        }
        self._hints.show(
            {"enter": "keep", "esc": "cancel"} if self._comment_field.display else browsing | {"q": "close"}
        )

    def action_move(self, rows: int, pages: int) -> None:
        if not self._comment_field.display:  # A comment stays on the line that it was begun on.
            self._diff.go_to(self._diff.cursor + rows + pages * max(self._diff.size.height - 2, 1))

    def action_shift(self, columns: int) -> None:
        self._diff.shift = max(self._diff.shift + columns, 0)
        self._diff.refresh()

    def action_file(self, step: int) -> None:
        rows, cursor = self._diff.rows, self._diff.cursor
        onward = range(cursor + step, len(rows) if step > 0 else -1, step)
        self._diff.go_to(next((index for index in onward if rows[index].kind == "file"), cursor))

    def action_comment(self) -> None:
        if self._diff.rows:
            self._comment_field.value = self._diff.comments.get(self._diff.cursor, "")
            self._show_comment_field(True)

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        submitted.stop()
        self._diff.comments.pop(self._diff.cursor, None)
        self._diff.comments |= {self._diff.cursor: text} if (text := submitted.value.strip()) else {}
        self._diff.lay_out()
        self._show_comment_field(False)

    def action_send(self) -> None:
        if self._diff.comments and not self._sending:
            self._sending = True
            self.run_worker(self._send())

    def action_leave(self) -> None:
        if self._comment_field.display:
            self._show_comment_field(False)
        elif self._diff.comments and not self._warned:
            self._warned = True
            self._show_error("Your comments are not sent yet. Press s to send them, or q again to drop them.")
        else:
            self.action_close()

    async def _send(self) -> None:
        comments = [(self._diff.rows[index], text) for index, text in sorted(self._diff.comments.items())]
        request = TypeText(
            self._session.id, as_prompt(comments), environment=Environment.current(), prose=True
        )
        try:
            await self.model.request(request, lambda notice: None)
        except (GraithError, OSError) as error:
            self._show_error(describe_error(error))
        else:
            self.action_close(
                ScreenResult(f"Sent {counted(len(comments), 'comment')} to {self._session.name}.")
            )
        finally:
            self._sending = False

    def _show_comment_field(self, shown: bool) -> None:
        self._comment_field.display, self._warned = shown, False
        self.set_focus(self._comment_field if shown else None)
        self._show_error("")
        self.redraw()

    def _show_error(self, text: str) -> None:
        self._status.update(Text(f"✗ {inert_line(text)}", "bold red"))
        self._status.display = bool(text)
