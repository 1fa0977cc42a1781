"""The picker, which lists sessions in one of three views and previews the one under the cursor."""

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Vertical
from textual.timer import Timer
from textual.widgets import Input, Static

from gr.tables.layout import SessionRow, SessionTable
from gr.tables.ordering import PickerView, arrange, longest_waiting
from gr.tables.session_columns import COLUMNS
from gr.tui import session_dialogs
from gr.tui.app import LiveScreen
from gr.tui.approvals import ApprovalsDialog
from gr.tui.base import ScreenResult
from gr.tui.dialog import HelpDialog
from gr.tui.diff_review import DiffReview
from gr.tui.fleet_model import FleetModel
from gr.tui.form import LineField
from gr.tui.headings import HeadingLine, fleet_summary, session_details, view_tabs
from gr.tui.hints import KeyHints
from gr.tui.panes import PreviewPane
from gr.tui.session_list import SessionList
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Environment, Restart, Session
from protocol.text import inert_line

REDRAW_INTERVAL = 10.0
STATUS_DURATION = 10.0

_EMPTY = {
    PickerView.ALL: "No sessions yet. Press c to create one, or run `gr new NAME`.",
    PickerView.ATTENTION: "Nothing needs you. Press h to see all sessions.",
    PickerView.ACTIVE: "Nothing is running. Press l to see all sessions, and r to resume one.",
}
_OFFLINE = "The daemon is not running. `gr daemon start` starts it."
_KEYS = {
    "enter a": "Attach",
    "j k  n p": "Move; g and G go to the ends",
    "h l": "Change the view",
    "/": "Filter by name; tab keeps the filter",
    "o": "Go to the session that has waited longest",
    "y": "Review approvals: allow or deny",
    "D": "Read its diff, and comment on it",
    "i": "Send a prompt",
    "m": "Send a message",
    "c": "Create a session",
    "f": "Fork",
    ",": "Rename",
    "s": "Stop",
    "r": "Resume",
    "x d": "Delete",
    "v": "Hide or show the preview",
    "q esc": "Close",
}


class Picker(LiveScreen):
    TABLE = SessionTable.PICKER
    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]
    DEFAULT_CSS = """
    Picker {
        padding: 0 1; overflow: hidden hidden;
        #titles { text-style: dim; }
        #body, #panes { height: 1fr; }
        SessionList { max-height: 62%; }
        PreviewPane { height: 1fr; }
        #empty { height: 1fr; content-align: center middle; text-align: center; }
        #status { height: auto; max-height: 3; }
        #filter { display: none; border-left: outer ansi_default !important; padding-left: 1; }
        &.-wide #panes { margin-top: 1; }
        &.-list-only SessionList { max-height: 100%; }
    }
    """
    BINDINGS = [
        Binding("enter,a", "attach"),
        Binding("j,n,down,ctrl+n", "move(1)"),
        Binding("k,p,up,ctrl+p", "move(-1)"),
        Binding("pagedown", "move(10)"),
        Binding("pageup", "move(-10)"),
        Binding("G,end", "move(1000000)"),
        Binding("g,home", "move(-1000000)"),
        Binding("l,right", "step_view(1)"),
        Binding("h,left", "step_view(-1)"),
        Binding("slash", "filter"),
        Binding("tab", "leave_filter"),
        Binding("o", "longest_waiting"),
        Binding("y", "approvals"),
        Binding("D", "review"),
        Binding("c", "create"),
        Binding("i", "session_dialog('prompt')"),
        Binding("m", "session_dialog('message')"),
        Binding("f", "session_dialog('fork')"),
        Binding("comma", "session_dialog('rename')"),
        Binding("s", "session_dialog('stop')"),
        Binding("x,d", "session_dialog('delete')"),
        Binding("r", "resume"),
        Binding("v", "toggle_panes"),
        Binding("question_mark", "help"),
        Binding("escape", "back"),
        Binding("q", "close"),
    ]

    def __init__(self, model: FleetModel, start_on: str | None = None, filtering: bool = False) -> None:
        super().__init__(model)
        self.view = PickerView.ALL
        self.list = SessionList(start_on)
        self.preview = PreviewPane(model)
        self.filter = LineField(placeholder="filter by name")
        self.filter.id, self.filter.select_on_focus = "filter", False
        self.initial_error = ""
        self._filtering = filtering
        # This session stays listed while the cursor is on it, even if the view no longer includes it.
        self._pinned_id: str | None = None
        self._heading, self._tabs, self._titles = HeadingLine(), HeadingLine(), HeadingLine(id="titles")
        self._panes = Container(id="panes")
        self._empty, self._status, self._hints = Static(id="empty"), Static(id="status"), KeyHints()
        self._status_timer: Timer | None = None

    @property
    def selected(self) -> Session | None:
        return self.model.sessions.get(self.list.selected or "")

    def restore_from(self, other: "Picker") -> None:
        """Copy the view, filter, scroll position and layout of an earlier picker."""
        self.view, self._pinned_id, self.filter.initial_value = (
            other.view,
            other.list.selected,
            other.filter.value,
        )
        self.list.initial_scroll = other.list.scroll_offset.y
        self.set_class(other.has_class("-list-only"), "-list-only", update=False)

    def panes(self) -> ComposeResult:
        """Yield the widgets that go below the list."""
        yield self.preview

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._tabs, self._titles)
        with Vertical(id="body"):
            yield from (self.list, self._empty)
            with self._panes:
                yield from self.panes()
        yield from (self._status, self.filter, self._hints)

    def on_mount(self) -> None:
        self.set_interval(REDRAW_INTERVAL, self.redraw)
        self.show_status(self.initial_error, failed=True)
        if self._filtering or self.filter.initial_value:
            self.filter.display = True
            self.set_focus(self.filter if self._filtering else None)

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        sessions, wanted = list(self.model.sessions.values()), self.filter.value.casefold()
        in_view = [
            s for s in sessions if self.view.includes(s) or s.id == self._pinned_id == self.list.selected
        ]
        entries = arrange(self.view, [session for session in in_view if wanted in session.name.casefold()])
        # The All view has a heading for each repository, and so needs no column for it.
        show_repo = self.view is not PickerView.ALL and len({s.repo_path for s in sessions}) > 1
        rows = [
            SessionRow(
                session, depth, self.model.loads.get(session.id), self.model.approval_of(session), show_repo
            )
            for session, depth, _ in entries
        ]
        group_starts = {entry.session.id for entry in entries if entry.starts_group}
        self.list.show(COLUMNS[self.TABLE], rows, group_starts, self.app.size.width - 2)
        self._pinned_id = self.list.selected
        self._heading.show(
            fleet_summary(sessions, self.model.online, sorted(self.model.down), self.app.size.width - 2)
        )
        self._tabs.show(view_tabs(sessions, self.view))
        self._titles.show(Text(self.list.titles))
        self._empty.display = not entries
        self._panes.display = bool(entries) and not self.has_class("-list-only")
        if not entries:
            no_match = (
                f"No session here has “{inert_line(self.filter.value)}” in its name. Esc clears the filter."
            )
            advice = no_match if in_view else _EMPTY[self.view if sessions else PickerView.ALL]
            self._empty.update(Text(advice if self.model.online else _OFFLINE))
        if selected := self.selected:
            cause = self.model.down.get(selected.host or "")
            self.preview.set_title(
                Text(inert_line(cause), "red")
                if cause
                else session_details(selected, self.model.loads.get(selected.id))
            )
        self.preview.follow(selected.id if selected and self._panes.display else None)
        self._hints.show(self._key_hints(selected))

    def _key_hints(self, selected: Session | None) -> dict[str, str]:
        if self.focused is self.filter:
            return {"enter": "attach", "tab": "keep the filter", "esc": "clear it"}
        hints = {"y": "approvals"} if self.model.approvals else {}
        if selected:
            hints |= {"enter": "attach"} | (
                {"i": "prompt"} if selected.status == "running" else {"r": "resume"}
            )
        hints |= {"c": "create", "h/l": "views", "/": "filter"}
        if selected:
            hints |= {
                "D": "diff",
                "x": "delete",
                "s": "stop",
                "o": "longest waiting",
                "m": "message",
                "f": "fork",
            }
        return hints | {"?": "keys", "q": "close"}

    def show_status(self, text: str, failed: bool = False) -> None:
        """Show a message above the key hints for `STATUS_DURATION` seconds."""
        mark, style = ("✗ ", "bold red") if failed else ("", "green")
        self._status.update(Text.assemble((mark + inert_line(text), style)))
        self._status.display = bool(text)
        if self._status_timer:
            self._status_timer.stop()
        self._status_timer = self.set_timer(STATUS_DURATION, lambda: self.show_status("")) if text else None

    def handle_dialog_result(self, outcome: ScreenResult | None) -> None:
        """Close the picker with the session that a dialog chose or created, or else show its message."""
        if outcome and (chosen := outcome.attach or outcome.created):
            self.action_close(outcome._replace(attach=chosen))
        elif outcome:
            self.show_status(outcome.text)

    def go_to(self, session: Session) -> None:
        """Move the cursor to a session, even one that the tab omits. A filter that hides it is cleared."""
        if self.filter.value.casefold() not in session.name.casefold():
            self._clear_filter()
        self.list.selected = self._pinned_id = session.id
        self.redraw()
        self.list.select(session.id)

    def on_click(self, click: events.Click) -> None:
        if view := click.style.meta.get("view"):
            self._change_view(PickerView[view])

    def on_session_list_clicked(self, clicked: SessionList.Clicked) -> None:
        self.redraw()
        if clicked.twice:
            self.action_attach()

    def on_input_changed(self, changed: Input.Changed) -> None:
        """Move the cursor to the filter's best match: a whole name, else a name's start, else any part."""
        wanted, entries = changed.value.casefold(), arrange(self.view, list(self.model.sessions.values()))
        names = {e.session.id: e.session.name.casefold() for e in entries if self.view.includes(e.session)}
        if found := [key for key, name in names.items() if wanted and wanted in name]:
            best = min(found, key=lambda key: (names[key] != wanted, not names[key].startswith(wanted)))
            self.go_to(self.model.sessions[best])
        self.redraw()

    def on_input_submitted(self) -> None:
        self.action_attach()

    def action_attach(self) -> None:
        if self.selected and (cause := self.model.down.get(self.selected.host or "")):
            self.show_status(cause, failed=True)
        elif self.selected:
            self.action_close(ScreenResult(attach=self.selected.id))

    def action_move(self, step: int) -> None:
        self.list.move(step)
        self.redraw()

    def action_step_view(self, step: int) -> None:
        views = list(PickerView)
        self._change_view(views[(views.index(self.view) + step) % len(views)])

    def _change_view(self, view: PickerView) -> None:
        self.view, self._pinned_id, before = view, None, self.list.selected
        self.redraw()
        if self.list.selected == before:
            self.list.select(before)
        else:
            self.action_move(-len(self.model.sessions) - 1)

    def action_filter(self) -> None:
        self.filter.display = True
        self.set_focus(self.filter)
        self.redraw()

    def action_leave_filter(self) -> None:
        self.filter.display = bool(self.filter.value)
        self.set_focus(None)
        self.redraw()

    def _clear_filter(self) -> None:
        self.filter.value = ""
        self.action_leave_filter()

    def action_back(self) -> None:
        if self.filter.display:
            self._clear_filter()
        else:
            self.action_close()

    def action_toggle_panes(self) -> None:
        self.toggle_class("-list-only")
        self.redraw()

    def action_longest_waiting(self) -> None:
        if session := longest_waiting(self.model.sessions.values(), self.list.selected):
            self.go_to(session)
        else:
            self.show_status("No other session needs you.")

    def action_approvals(self) -> None:
        self.app.push_screen(ApprovalsDialog(self.model, self.selected), self.handle_dialog_result)

    def action_review(self) -> None:
        if self.selected:
            self.app.push_screen(DiffReview(self.model, self.selected), self.handle_dialog_result)

    def action_help(self) -> None:
        self.app.push_screen(HelpDialog(self.model, "Keys", _KEYS))

    def action_create(self) -> None:
        try:
            self.app.push_screen(session_dialogs.create(self.model, self.selected), self.handle_dialog_result)
        except (GraithError, OSError) as error:
            self.show_status(str(error), failed=True)

    def action_session_dialog(self, name: str) -> None:
        """Open the dialog that the function `name` of `session_dialogs` builds for the selected session."""
        if self.selected:
            self.app.push_screen(
                getattr(session_dialogs, name)(self.model, self.selected), self.handle_dialog_result
            )

    def action_resume(self) -> None:
        async def resume(session: Session) -> None:
            notices: list[Notice] = []
            try:
                await self.model.request(Restart(session.id, Environment.current(), True), notices.append)
            except (GraithError, OSError) as error:
                self.show_status(str(error), failed=True)
            else:
                self.show_status(
                    " ".join([f"Resumed {session.name}.", *(f"Warning: {n.text}." for n in notices)])
                )

        if self.selected:
            self.run_worker(resume(self.selected))
