"""The app that runs the picker, the dashboard and the dialogs, and the base class of their screens."""

from textual.app import ComposeResult
from textual.screen import Screen

from gr.tui.base import GraithApp, ScreenResult
from gr.tui.fleet_model import FleetModel
from gr.tui.panes import PreviewPane


class LiveScreen(Screen[ScreenResult | None]):
    """A screen whose `redraw` is called whenever the sessions or other data in its `FleetModel` change."""

    def __init__(self, model: FleetModel) -> None:
        super().__init__()
        self.model = model

    def on_mount(self) -> None:
        self.model.listeners.append(self._on_change)
        self.redraw()

    def on_unmount(self) -> None:
        if self._on_change in self.model.listeners:
            self.model.listeners.remove(self._on_change)

    def _on_change(self) -> None:
        self.call_later(self.redraw)

    def redraw(self) -> None:
        pass

    def action_close(self, outcome: ScreenResult | None = None) -> None:
        if self is self.app.screen:
            self.dismiss(outcome)


class ScreenApp(GraithApp):
    """An app that shows one `LiveScreen`, and exits with that screen's result.

    `behind` is the id of a session whose screen is drawn as the background, for a dialog to appear over.
    """

    def __init__(self, first: LiveScreen, behind: str | None = None) -> None:
        super().__init__()
        self._first = first
        self._behind = behind

    def compose(self) -> ComposeResult:
        if self._behind:
            yield PreviewPane(self._first.model, self._behind)

    async def on_mount(self) -> None:
        self._first.model.start()
        await self.push_screen(self._first, self.exit)

    def on_unmount(self) -> None:
        self._first.model.stop()
