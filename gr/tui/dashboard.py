"""The screen of `gr dashboard`, which is the picker with more columns and a pane of messages."""

from textual.app import ComposeResult

from gr.tables.layout import SessionTable
from gr.tui.base import ScreenResult
from gr.tui.fleet_model import FleetModel
from gr.tui.panes import MessagesPane
from gr.tui.picker import Picker
from protocol.messages.watching import WatchLoads, WatchTraffic


class Dashboard(Picker):
    TABLE = SessionTable.DASHBOARD
    DEFAULT_CSS = """
    Dashboard {
        MessagesPane { height: 3; display: none; }
        MessagesPane.-any { display: block; }
        &.-wide #panes { layout: horizontal; }
        &.-wide PreviewPane { width: 2fr; }
        &.-wide MessagesPane { width: 1fr; height: 1fr; margin-left: 2; display: block; }
    }
    """

    def __init__(self, model: FleetModel, previous: "Dashboard | None" = None, problem: str = "") -> None:
        """Create a dashboard. `problem` is an error to show at once, such as why an attach failed.

        `previous` is the dashboard that was closed for an attach. Its cursor, tab and filter are taken over.
        """
        super().__init__(model, previous.list.selected if previous else None)
        self.initial_error = problem
        self._messages = MessagesPane()
        if previous:
            self.restore_from(previous)

    def panes(self) -> ComposeResult:
        yield from (self.preview, self._messages)

    def on_mount(self) -> None:
        self.model.follow(WatchLoads())
        self.model.follow(WatchTraffic(), everywhere=False)

    def redraw(self) -> None:
        super().redraw()
        self._messages.show(self.model.traffic)

    def handle_dialog_result(self, outcome: ScreenResult | None) -> None:
        """Handle a dialog's result as the picker does, but select a new session without attaching to it."""
        if outcome and (created := self.model.sessions.get(outcome.created or "")):
            self.go_to(created)
        super().handle_dialog_result(outcome and outcome._replace(created=None))
