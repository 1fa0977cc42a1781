"""What is shown when the attached agent exits: its last screen, its code, and the ways on."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Static

from gr.tui.app import LiveScreen
from gr.tui.base import Outcome
from gr.tui.hints import Hints
from gr.tui.model import Model
from gr.tui.panes import Preview
from gr.tui.picker import Picker
from protocol.messages.sessions import Session
from protocol.text import inert_line


class Exited(LiveScreen):
    DEFAULT_CSS = """
    Exited {
        Preview { height: 1fr; }
        Vertical { height: auto; padding: 0 1; border: round ansi_default; }
    }
    """
    BINDINGS = [
        Binding("r,R", "restart"),
        Binding("w", "switch"),
        Binding("d,q,escape,enter,ctrl+d", "close"),
    ]

    def __init__(self, model: Model, session: Session, code: int | None) -> None:
        super().__init__(model)
        self._session = session
        self._code = code

    def compose(self) -> ComposeResult:
        code = "" if self._code is None else f" with code {self._code}"
        news = f"{inert_line(self._session.name)} exited{code}"
        yield Preview(self.model, self._session.id)
        with Vertical():
            yield Static(Text.assemble((news, "bold red" if self._code else "bold")))
            yield Hints({"r": "restart", "w": "switch", "d": "detach"})

    def redraw(self) -> None:
        """It may be restarted or deleted from somewhere else."""
        session = self.model.sessions.get(self._session.id)
        if self.model.knows_of(self._session) and (not session or session.status == "running"):
            self.action_close(Outcome(attach=session.id) if session else None)

    def on_screen_resume(self) -> None:
        self.redraw()

    def action_restart(self) -> None:
        self.action_close(Outcome(restart=True))

    def action_switch(self) -> None:
        def chosen(outcome: Outcome | None) -> None:
            if outcome:
                self.action_close(outcome)

        self.app.push_screen(Picker(self.model, self._session.id), chosen)
