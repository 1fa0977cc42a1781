"""A dialog with fields to fill in, and the kinds of field."""

from collections.abc import Callable
from typing import Any

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Static, TextArea

from gr.tui.base import ScreenResult
from gr.tui.dialog import OverlayDialog
from gr.tui.fleet_model import FleetModel
from protocol.messages import Reply, Request
from protocol.text import inert_line


class LineField(Input):
    """A text field of one line."""

    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(placeholder=placeholder, compact=True)
        self.initial_value = value
        self.cursor_blink = False

    def on_mount(self) -> None:
        with self.prevent(Input.Changed):
            self.value = self.initial_value  # Setting the value needs a running app.

    def on_paste(self, event: events.Paste) -> None:
        event.text = " ".join(event.text.splitlines())  # Textual would keep only the first line.


class ParagraphField(TextArea):
    """A text field of several lines. Ctrl-J adds a line, since Enter submits the form."""

    BINDINGS = [Binding("ctrl+j,alt+enter", "new_line")]

    def __init__(self, placeholder: str = "") -> None:
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=placeholder)
        self.cursor_blink = False

    @property
    def value(self) -> str:
        return "\n".join(self.document.lines)  # A terminal pastes line ends as CR.

    def action_new_line(self) -> None:
        self.insert("\n")


class ChoiceField(Widget, can_focus=True):
    """A row of options, of which one is chosen with the arrow keys, by a click or by typing its name."""

    BINDINGS = [Binding("left", "step(-1)"), Binding("right,space", "step(1)")]

    def __init__(self, options: list[str]) -> None:
        super().__init__()
        self.value = options[0]
        self._options = options
        self._typed = ""

    def render(self) -> Text:
        def option(name: str) -> Text:
            mark, style = ("●", "bold") if name == self.value else ("○", "dim")
            return Text(f"{mark}\xa0{inert_line(name)}", Style.parse(style) + Style(meta={"option": name}))

        return Text("  ").join(map(option, self._options))

    def action_step(self, step: int) -> None:
        self._choose(self._options[(self._options.index(self.value) + step) % len(self._options)])

    def on_click(self, click: events.Click) -> None:
        self._choose(click.style.meta.get("option", self.value))

    def on_key(self, key: events.Key) -> None:
        """Choose the option whose name begins with the letters that have been typed."""
        letter = (key.is_printable and key.character) or ""
        for typed in (self._typed + letter, letter) if letter else ():
            if found := [name for name in self._options if name.startswith(typed)]:
                self._choose(min(found, key=lambda name: name != typed), typed)
                return

    def _choose(self, name: str, typed: str = "") -> None:
        self.value, self._typed = name, typed
        self.refresh()


class FormDialog(OverlayDialog):
    """A dialog of labelled fields that sends a request on Enter. The first field must not be empty.

    `request` is called with the fields' values, in order, and builds the request.
    """

    HOLDS_TEXT = True
    DEFAULT_CSS = """
    FormDialog {
        Horizontal { height: auto; }
        .label { width: 13; text-style: dim; }
        .label.-current { text-style: bold; }
        LineField, ChoiceField, ParagraphField { width: 1fr; height: auto; }
        ParagraphField { min-height: 3; max-height: 10; padding: 0; }
    }
    """
    BINDINGS = [
        Binding("enter", "send", priority=True),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]

    def __init__(
        self,
        model: FleetModel,
        title: str,
        fields: dict[str, LineField | ParagraphField | ChoiceField],
        request: Callable[..., Request[Reply]],
        to_result: Callable[[Reply], ScreenResult],
        note: str = "",
    ) -> None:
        hints = {"enter": title.split()[0].lower()} | ({"tab": "next field"} if len(fields) > 1 else {})
        hints |= {"ctrl+j": "new line"} if ParagraphField in map(type, fields.values()) else {}
        super().__init__(model, title, hints | {"esc": "cancel"})
        self._fields = fields
        self._note = note
        self._request: Callable[..., Request[Any]] = request
        self._to_result: Callable[[Any], ScreenResult] = to_result

    def body(self) -> ComposeResult:
        if self._note:
            yield Static(Text(f"{inert_line(self._note)}\n"))
        for label, field in self._fields.items():
            yield Horizontal(Static(label, classes="label"), field)

    def on_descendant_focus(self, focus: events.DescendantFocus) -> None:
        for label in self.query(".label"):
            label.set_class(label.parent is focus.widget.parent, "-current")

    def action_send(self) -> None:
        if not next(iter(self._fields.values())).value.strip():
            self.show_status(f"✗ {next(iter(self._fields))} is empty.", "bold red")
            return
        self.submit(self._request(*(field.value for field in self._fields.values())), self._to_result)
