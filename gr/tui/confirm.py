"""A question that takes a yes or a no."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen
from textual.widgets import Static

from gr.tui.base import key_hints


class Confirm(ModalScreen[bool]):
    DEFAULT_CSS = """
    Confirm { align: center middle; }
    Confirm > Static { width: 60; max-width: 100%; padding: 1 2; border: round ansi_yellow; }
    """
    BINDINGS = [Binding("y,Y", "dismiss(True)"), Binding("n,N,q,escape", "dismiss(False)")]

    def __init__(self, question: str, detail: str) -> None:
        super().__init__()
        self._text = Text.assemble((question, "bold"), f"\n{detail}\n\n", key_hints({"y": "yes", "n": "no"}))

    def compose(self) -> ComposeResult:
        yield Static(self._text)
