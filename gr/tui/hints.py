"""The line at the bottom of a screen or a dialog that says what its keys do."""

from rich.style import Style
from rich.text import Text
from textual import events
from textual.widget import Widget

_KEY_NAMES = {"esc": "escape", "/": "slash", "?": "question_mark", ",": "comma"}


def key_hints(hints: dict[str, str]) -> Text:
    return Text("  ").join(_hint(key, meaning) for key, meaning in hints.items())


def _hint(key: str, meaning: str) -> Text:
    pressed = _KEY_NAMES.get(key) or key.rpartition("/")[2]
    return Text.assemble((key, "bold"), (f" {meaning}", "dim"), style=Style(meta={"key": pressed}))


class KeyHints(Widget):
    """A line of keys and what they do, where a click on a hint presses its key.

    If the hints do not all fit, they are dropped from the end, except that the last two always stay.
    """

    DEFAULT_CSS = "KeyHints { height: 1; text-wrap: nowrap; text-overflow: clip; }"

    def __init__(self, hints: dict[str, str] | None = None) -> None:
        super().__init__()
        self._hints = hints or {}

    def show(self, hints: dict[str, str]) -> None:
        if hints != self._hints:
            self._hints = hints
            self.refresh()

    def render(self) -> Text:
        hints = dict(self._hints)
        while len(hints) > 2 and key_hints(hints).cell_len > self.size.width:
            del hints[list(hints)[-3]]
        return key_hints(hints)

    def on_click(self, click: events.Click) -> None:
        if key := click.style.meta.get("key"):
            self.app.simulate_key(key)
