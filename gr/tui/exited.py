"""The screen that follows the attached agent's exit, and offers to restart, switch or detach."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Static

from gr.tui.app import LiveScreen
from gr.tui.base import ScreenResult
from gr.tui.fleet_model import FleetModel
from gr.tui.hints import KeyHints
from gr.tui.panes import PreviewPane
from gr.tui.picker import Picker
from protocol.messages.sessions import Session
from protocol.text import inert_line


class ExitedScreen(LiveScreen):
    DEFAULT_CSS = """
    ExitedScreen {
        PreviewPane { height: 1fr; }
        Vertical { height: auto; padding: 0 1; border: round ansi_default; }
    }
    """
    BINDINGS = [
        Binding("r,R", "restart"),
        Binding("w", "switch"),
        Binding("d,q,escape,enter,ctrl+d", "close"),
    ]

    def __init__(self, model: FleetModel, session: Session, code: int | None) -> None:
        super().__init__(model)
        self._session = session
        self._code = code

    def compose(self) -> ComposeResult:
        code = "" if self._code is None else f" with code {self._code}"
        headline = f"{inert_line(self._session.name)} exited{code}"
        yield PreviewPane(self.model, self._session.id)
        with Vertical():
            yield Static(Text.assemble((headline, "bold red" if self._code else "bold")))
            yield KeyHints({"r": "restart", "w": "switch", "d": "detach"})

    def redraw(self) -> None:
        """Close this screen if the session has been restarted or deleted from elsewhere."""
        session = self.model.sessions.get(self._session.id)
        if self.model.is_up_to_date_for(self._session) and (not session or session.status == "running"):
            self.action_close(ScreenResult(attach=session.id) if session else None)

    def on_screen_resume(self) -> None:
        self.redraw()

    def action_restart(self) -> None:
        self.action_close(ScreenResult(restart=True))

    def action_switch(self) -> None:
        def chosen(outcome: ScreenResult | None) -> None:
            if outcome:
                self.action_close(outcome)

        self.app.push_screen(Picker(self.model, self._session.id), chosen)
