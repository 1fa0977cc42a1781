"""The base class of dialogs, the yes-or-no dialog, and the dialog that lists keys."""

from collections.abc import Callable
from typing import Any

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from gr.tui.app import LiveScreen
from gr.tui.base import ScreenResult
from gr.tui.fleet_model import FleetModel
from gr.tui.hints import KeyHints
from protocol.error_codes import ErrorCode
from protocol.errors import GraithError
from protocol.messages import Notice, Reply, Request
from protocol.text import inert_block, inert_line

# For these errors the daemon's hint offers the `--force` of `gr type`, which the screens do not have.
_SCREEN_HINTS: dict[ErrorCode, str] = {
    "dialog_open": "attach to it, and answer the dialog",
    "draft": "attach to it, and send or clear that text",
    "state_unknown": "it may be starting, or have a dialog open; attach to it to see",
}


def describe_error(error: GraithError | OSError) -> str:
    """Return an error's text for a dialog or the diff review, where a hint to use `--force` is replaced."""
    if isinstance(error, GraithError) and error.code in _SCREEN_HINTS:
        return f"{error.message}: {_SCREEN_HINTS[error.code]}"
    return str(error)


class OverlayDialog(LiveScreen, ModalScreen[ScreenResult | None]):
    """A box over another screen, with a title, a status line and key hints.

    A dialog sends its request itself and stays open if that fails, so that nothing that was typed is lost.
    """

    DEFAULT_CSS = """
    OverlayDialog {
        align: center middle;
        &:ansi { background: transparent; }
        #box {
            width: 72; max-width: 100%; height: auto; max-height: 100%; padding: 1 2 0 2; overflow-y: auto;
            background: ansi_default; border: round ansi_default; border-title-style: bold;
        }
        #progress { margin-top: 1; display: none; }
        KeyHints { margin-top: 1; }
    }
    """
    BINDINGS = [Binding("escape", "close")]

    def __init__(self, model: FleetModel, title: str, hints: dict[str, str]) -> None:
        super().__init__(model)
        self.busy = False
        self.hints = KeyHints(hints)
        self._box = Vertical(id="box")
        self._progress = Static(id="progress")
        self.set_title(title)

    def body(self) -> ComposeResult:
        """Yield the widgets that go between the title and the status line."""
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        with self._box:
            yield from self.body()
            yield from (self._progress, self.hints)

    def set_title(self, title: str) -> None:
        self._box.border_title = Content(inert_line(title))

    def show_status(self, text: str, style: str = "") -> None:
        self._progress.update(Text.assemble((inert_line(text), style)))
        self._progress.display = bool(text)

    def action_close(self, outcome: ScreenResult | None = None) -> None:
        if not self.busy:
            super().action_close(outcome)

    def submit(self, request: Request[Reply], to_result: Callable[[Reply], ScreenResult]) -> None:
        """Send the dialog's request to the daemon in the background, unless one is under way.

        `to_result` turns the reply into the result that `handle_success` gets, which by default closes the
        dialog. An error is shown in the dialog.
        """
        if not self.busy:
            self.busy = True
            self.show_status("Working…", "dim")
            self.run_worker(self._submit(request, to_result))

    def handle_success(self, outcome: ScreenResult) -> None:
        self.action_close(outcome)

    async def _submit(self, request: Request[Reply], to_result: Callable[[Reply], ScreenResult]) -> None:
        warnings = []

        def on_notice(notice: Notice) -> None:
            if notice.level == "progress":
                self.show_status(f"{notice.text}…", "dim")
            elif notice.level == "warning":
                warnings.append(f"Warning: {notice.text}.")

        try:
            outcome = to_result(await self.model.request(request, on_notice))
        except (GraithError, OSError) as error:
            self.show_status(f"✗ {describe_error(error)}", "bold red")
            return
        finally:
            self.busy = False
        self.handle_success(outcome._replace(text=" ".join([outcome.text, *warnings])))


class ConfirmDialog(OverlayDialog):
    """Asks a yes-or-no question, and sends `request` on a yes."""

    BINDINGS = [Binding("y,Y", "confirm"), Binding("n,N,q", "close")]

    def __init__(
        self, model: FleetModel, question: str, detail: str, request: Request[Any], done: str
    ) -> None:
        super().__init__(model, question, {"y": "yes", "n": "no"})
        self.detail = Static(Text(inert_block(detail)))
        self._request = request
        self._done = done

    def body(self) -> ComposeResult:
        yield self.detail

    def action_confirm(self) -> None:
        self.submit(self._request, lambda _: ScreenResult(self._done))


class HelpDialog(OverlayDialog):
    """Lists keys and what they do. Any key that does not scroll closes it."""

    def __init__(self, model: FleetModel, title: str, keys: dict[str, str]) -> None:
        super().__init__(model, title, {"esc": "close"})
        self._keys = keys

    def body(self) -> ComposeResult:
        width = max(map(len, self._keys)) + 2
        rows = (Text.assemble((key.ljust(width), "bold"), meaning) for key, meaning in self._keys.items())
        yield Static(Text("\n").join(rows))

    def on_key(self, key: events.Key) -> None:
        key.stop()
        if key.key in ("j", "down", "k", "up"):
            self._box.scroll_relative(y=1 if key.key in ("j", "down") else -1, animate=False)
        else:
            self.action_close()
