"""The dialog that shows pending approvals in full, one at a time, and allows or denies them."""

from rich.cells import chop_cells
from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.timer import Timer
from textual.widgets import Input

from gr.tables.cell_text import pad_or_truncate, time_since
from gr.tui.base import ScreenResult
from gr.tui.dialog import OverlayDialog
from gr.tui.fleet_model import FleetModel
from protocol.messages.agents import MAX_REASON, Approval, Decide
from protocol.messages.sessions import Session
from protocol.text import inert_block

ALLOW_DELAY = 0.5  # A key that was meant for something else must not allow what has only just appeared.

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class ApprovalDetail(ScrollView, can_focus=False):
    """Shows the command or diff that an approval is for.

    Long lines are wrapped, so that nothing is hidden.
    """

    DEFAULT_CSS = "ApprovalDetail { height: auto; overflow-x: hidden; scrollbar-gutter: stable; }"

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[tuple[str, str]] = []
        self._rows: list[tuple[str, str]] = []

    @property
    def rows_below(self) -> int:
        return max(0, len(self._rows) - self.scroll_offset.y - self.size.height) if self.size.height else 0

    def show(self, detail: str, change: str) -> None:
        self._lines = [(line, "bold") for line in _lines_of(detail)]
        self._lines += [
            (line, _DIFF_STYLES.get(line[:1], "")) for line in _lines_of(change and f"\n{change}")
        ]
        self.scroll_to(y=0, animate=False, immediate=True)
        self.on_resize()

    def on_resize(self) -> None:
        width = max(self.size.width - 1, 10) if self.size.width else 1 << 20
        self._rows = [(row, style) for line, style in self._lines for row in chop_cells(line, width) or [""]]
        self.virtual_size = Size(1, len(self._rows))
        self.refresh()

    def render_line(self, y: int) -> Strip:
        at = self.scroll_offset.y + y
        text, style = self._rows[at] if at < len(self._rows) else ("", "")
        strip = Strip([Segment(text, self.rich_style + Style.parse(style))])
        return strip.crop_extend(0, self.size.width, self.rich_style)


def _lines_of(text: str) -> list[str]:
    return inert_block(text).expandtabs(4).split("\n") if text else []


class ApprovalsDialog(OverlayDialog):
    """Steps through the pending approvals, beginning with that of the session `selected` if it has one."""

    AUTO_FOCUS = ""
    DEFAULT_CSS = """
    ApprovalsDialog {
        #box { width: 110; }
        Input { margin-top: 1; display: none; }
    }
    """
    BINDINGS = [
        Binding("y", "allow"),
        Binding("n,d", "deny"),
        Binding("enter", "attach"),
        Binding("l,right,tab", "step(1)"),
        Binding("h,left,shift+tab", "step(-1)"),
        Binding("j,down", "scroll(1, 0)"),
        Binding("k,up", "scroll(-1, 0)"),
        Binding("space,pagedown", "scroll(0, 1)"),
        Binding("b,pageup", "scroll(0, -1)"),
        Binding("q", "close"),
    ]

    def __init__(self, model: FleetModel, selected: Session | None) -> None:
        super().__init__(model, "Approvals", {})
        self._subject = ApprovalDetail()
        self._reason = Input(
            placeholder="Why not? The agent is told. Optional.", compact=True, max_length=MAX_REASON
        )
        self._answered: set[str] = set()
        self._allow_delayed = False
        self._delay_timer: Timer | None = None
        self._shown = (selected and model.approval_of(selected)) or next(iter(model.approvals), None)

    @property
    def _waiting(self) -> list[Approval]:
        return [approval for approval in self.model.approvals if approval.id not in self._answered]

    def body(self) -> ComposeResult:
        yield from (self._subject, self._reason)

    def on_mount(self) -> None:
        self._show(self._shown)
        self._delay_allow()
        self.watch(self._subject, "scroll_y", self.redraw, init=False)
        self.screen_layout_refresh_signal.subscribe(self, lambda _: self.redraw())

    def on_resize(self) -> None:
        self._subject.styles.max_height = max(self.size.height - 10, 3)

    def redraw(self) -> None:
        waiting, shown = self._waiting, self._shown
        if not (self.busy or self._reason.display) and shown not in waiting and (shown or waiting):
            if shown and shown.id not in {*self._answered, *(each.id for each in waiting)}:
                self.show_status(f"{shown.session_name} no longer waits for {shown.tool}.", "dim")
            self._show(shown := next(iter(waiting), None))
            self._delay_allow()
        if shown in waiting:
            place = f"{waiting.index(shown) + 1} of {len(waiting)} · " if len(waiting) > 1 else ""
            asker = pad_or_truncate(shown.session_name, 24).rstrip()
            self.set_title(f"{place}{asker} asks for {shown.tool} · {time_since(shown.requested_at)} ago")
        self.hints.show(self._hints(several=len(waiting) > 1))

    def _hints(self, several: bool) -> dict[str, str]:
        if self._reason.display:
            return {"enter": "deny", "esc": "back"}
        below = self._subject.rows_below
        hints = {"j": f"{below} more rows"} if below else {}
        hints |= {"y": "…" if self._allow_delayed else "allow", "n": "deny"} if self._shown else {}
        hints |= {"h/l": "others"} if several else {}
        return hints | ({"enter": "attach"} if self._shown else {}) | {"esc": "close"}

    def _show(self, approval: Approval | None) -> None:
        self._shown = approval
        self._ask_reason(False)
        if approval:
            self._subject.show(approval.detail or "(no input)", approval.change)
        else:
            self.set_title("Approvals")
            self._subject.show("Nothing is waiting. What an agent asks for will appear here.", "")

    def _delay_allow(self) -> None:
        """Ignore the `y` key for `ALLOW_DELAY` seconds, so that a stray key cannot allow a new approval."""

        def release() -> None:
            self._allow_delayed = False
            self.redraw()

        if self._delay_timer:
            self._delay_timer.stop()
        self._allow_delayed, self._delay_timer = True, self.set_timer(ALLOW_DELAY, release)

    def _ask_reason(self, asking: bool) -> None:
        """Show or hide the field for a denial's reason, and empty it."""
        self._reason.display, self._reason.value = asking, ""
        self.set_focus(self._reason if asking else None)

    def action_step(self, step: int) -> None:
        if self._shown in (waiting := self._waiting) and not (self.busy or self._reason.display):
            self._show(waiting[(waiting.index(self._shown) + step) % len(waiting)])
            self.show_status("")
            self.redraw()

    def action_scroll(self, rows: int, pages: int) -> None:
        self._subject.scroll_relative(
            y=rows + pages * self._subject.size.height, animate=False, immediate=True
        )

    def action_attach(self) -> None:
        if self._shown:
            self.action_close(ScreenResult(attach=self._shown.session_id))

    def action_allow(self) -> None:
        if self._allow_delayed:
            self._delay_allow()  # The delay starts again, so that a held key allows nothing.
        else:
            self._decide(allow=True)

    def action_deny(self) -> None:
        if self._shown and not self.busy:
            self._ask_reason(True)
            self.redraw()

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self._decide(allow=False, reason=submitted.value.strip())

    def action_close(self, outcome: ScreenResult | None = None) -> None:
        if self._reason.display and not outcome:
            self._ask_reason(False)
            self.redraw()
        else:
            super().action_close(outcome)

    def _decide(self, allow: bool, reason: str = "") -> None:
        def done(approval: Approval) -> ScreenResult:
            self._answered.add(approval.id)
            return ScreenResult(
                f"{'Allowed' if allow else 'Denied'} {approval.tool} for {approval.session_name}."
            )

        if self._shown:
            self.submit(Decide(self._shown.id, allow, reason), done)

    def handle_success(self, outcome: ScreenResult) -> None:
        self._ask_reason(False)
        if self._waiting:
            self.show_status(outcome.text, "dim")
            self.redraw()
        else:
            self.action_close(outcome)
