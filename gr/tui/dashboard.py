"""`gr dashboard`: the picker, with what each session costs and the messages between them."""

from textual.app import ComposeResult

from gr.tables.layout import SessionTable
from gr.tui.base import Outcome
from gr.tui.model import Model
from gr.tui.panes import Messages
from gr.tui.picker import Picker
from protocol.messages.watching import WatchLoads, WatchTraffic


class Dashboard(Picker):
    TABLE = SessionTable.DASHBOARD
    DEFAULT_CSS = """
    Dashboard {
        Messages { height: 3; display: none; }
        Messages.-any { display: block; }
        &.-wide #panes { layout: horizontal; }
        &.-wide Preview { width: 2fr; }
        &.-wide Messages { width: 1fr; height: 1fr; margin-left: 2; display: block; }
    }
    """

    def __init__(self, model: Model, left: "Dashboard | None" = None, problem: str = "") -> None:
        """`left` is the dashboard as the person left it for an attach."""
        super().__init__(model, left.list.selected if left else None)
        self.said = problem
        self._messages = Messages()
        if left:
            self.take_place_of(left)

    def panes(self) -> ComposeResult:
        yield from (self.preview, self._messages)

    def on_mount(self) -> None:
        self.model.follow(WatchLoads())
        self.model.follow(WatchTraffic(), everywhere=False)

    def redraw(self) -> None:
        super().redraw()
        self._messages.show(self.model.traffic)

    def conclude(self, outcome: Outcome | None) -> None:
        if outcome and (created := self.model.sessions.get(outcome.created or "")):
            self.go_to(created)
        super().conclude(outcome and outcome._replace(created=None))
