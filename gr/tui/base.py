"""What every graith screen shares: the terminal's own colours, and a line of key hints."""

import signal
from typing import TypeVar

from rich.text import Text
from textual.app import App

Result = TypeVar("Result")


class GraithApp(App[Result]):
    ENABLE_COMMAND_PALETTE = False

    def __init__(self) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"

    def run_on_terminal(self, mouse: bool = True) -> Result | None:
        """Textual takes over these signals and does not hand them back."""
        numbers = signal.SIGWINCH, signal.SIGINT, signal.SIGTSTP, signal.SIGCONT
        handlers = {number: signal.getsignal(number) for number in numbers}
        try:
            return self.run(mouse=mouse)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def key_hints(hints: dict[str, str]) -> Text:
    return Text("  ").join(
        Text.assemble((key, "bold"), (f" {meaning}", "dim")) for key, meaning in hints.items()
    )
