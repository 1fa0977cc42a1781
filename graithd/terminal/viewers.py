"""Sends a screen to the terminals that are attached to it, and tracks what each has been sent."""

import time
from dataclasses import dataclass
from typing import Protocol

from graithd.terminal import status_bar
from graithd.terminal.layout import Layout
from graithd.terminal.paint import Painter
from graithd.terminal.relay import Relay
from graithd.terminal.screen import Mark, Screen
from graithd.timer import Timer
from protocol.messages import Message

REFRESH_DELAY = 0.04
FLASH_TIME = 3.0
MAX_REMEMBERED_TERMINALS = 16


class ViewerConnection(Protocol):
    """The connection through which output and messages reach a viewer's terminal."""

    congested: bool

    def send(self, message: Message) -> None: ...
    def send_output(self, data: bytes) -> None: ...


@dataclass(eq=False)
class Viewer:
    """A terminal that is attached to a session."""

    connection: ViewerConnection
    layout: Layout
    terminal: str
    # A live viewer gets output as it comes. The others, too slow or of another size, get repaints.
    live: bool = False
    seen: Mark | None = None  # While it is not live, this marks the end of the history that it has.
    # While it is not live, this holds whether it is on the alternate screen, and its modes.
    modes: tuple[bool, bytes] | None = None


class ViewerGroup:
    """All the viewers of one screen, and the status bar that they are shown."""

    def __init__(self, screen: Screen, seen_by_terminal: dict[str, Mark | None]) -> None:
        self.viewers: list[Viewer] = []  # The viewer that attached or typed most recently comes last.
        self._screen = screen
        self._relay: Relay | None = None
        self._seen_by_terminal = seen_by_terminal
        self._status: list[status_bar.BarSegment] = []
        self._flash: list[status_bar.BarSegment] = []
        self._last_output = 0.0
        self._refresh_timer, self._bar_timer, self._flash_timer = Timer(), Timer(), Timer()

    def show(self, data: bytes) -> None:
        """Send output to the viewers that keep up with it, and then feed it to the screen model.

        `data` must hold only whole escape sequences. The other viewers are repainted later.
        """
        relay = self._relay
        if not relay:
            self._screen.feed(data)
            return
        translated = relay.translate(data)
        for viewer in self.viewers:
            if viewer.live:
                viewer.connection.send_output(translated)
        relay.catch_up()
        self._last_output = time.monotonic()
        for viewer in self.viewers:
            if viewer.live and viewer.connection.congested:
                self._suspend(viewer)
            elif not viewer.live and not viewer.connection.congested:
                self._refresh_timer.start(REFRESH_DELAY, self.repaint)

    def add(self, viewer: Viewer) -> None:
        """Add a viewer, which is shown the screen by the next `repaint`."""
        remembered = self._seen_by_terminal.pop(viewer.terminal, None)
        viewer.seen = viewer.seen or remembered
        self.viewers.append(viewer)

    def remove(self, viewer: Viewer) -> None:
        self._suspend(viewer)
        self.viewers.remove(viewer)
        if viewer.terminal:
            self._seen_by_terminal[viewer.terminal] = viewer.seen
            if len(self._seen_by_terminal) > MAX_REMEMBERED_TERMINALS:
                del self._seen_by_terminal[next(iter(self._seen_by_terminal))]
        if not self.viewers:
            self._relay = None

    def suspend(self) -> None:
        """Stop passing output to the viewers until the next `repaint`.

        Call this before the screen changes in a way that its output does not show, such as a resize.
        """
        for viewer in self.viewers:
            self._suspend(viewer)

    def repaint(self) -> None:
        """Paint the screen for each viewer that is not getting output as it comes, unless it is congested.

        Those with the same layout as the viewer that attached or typed last then get output as it comes
        again.
        """
        if not self.viewers:
            return
        leader = self.viewers[-1].layout
        self._relay = Relay(self._screen, leader, self._bar_line(leader))
        for viewer in self.viewers:
            if not viewer.live and not viewer.connection.congested:
                self._paint(viewer)
                viewer.live = viewer.layout == leader

    def set_status(self, segments: list[status_bar.BarSegment]) -> None:
        if segments != self._status:
            self._status = segments
            self._draw_bar()

    def flash(self, text: str) -> None:
        """Show a notice in place of the status bar for a few seconds."""
        self._flash = status_bar.notice(text)
        self._flash_timer.cancel()
        self._flash_timer.start(FLASH_TIME, self._end_flash)
        self._draw_bar()

    def _suspend(self, viewer: Viewer) -> None:
        if viewer.live:
            viewer.live = False
            viewer.seen = self._screen.mark()
            viewer.modes = None

    def _paint(self, viewer: Viewer) -> None:
        painter = Painter(self._screen, viewer.layout)
        modes = self._screen.on_alt, painter.modes()
        paint = painter.contents if modes == viewer.modes else painter.everything
        viewer.connection.send_output(paint(viewer.seen, self._bar_line(viewer.layout)))
        viewer.seen, viewer.modes = self._screen.mark(), modes

    def _bar_line(self, layout: Layout) -> bytes:
        return (
            status_bar.render(self._flash or self._status, layout.size.cols)
            if layout.bar or self._flash
            else b""
        )

    def _draw_bar(self, retries: int = 10) -> None:
        if not self._relay:
            return
        # Drawing waits for a pause, as the next chunk may build on the last character with an accent or a
        # repeat.
        if retries and time.monotonic() - self._last_output < 0.01:
            self._bar_timer.start(0.02, lambda: self._draw_bar(retries - 1))
            return
        line = self._relay.bar = self._bar_line(self._relay.layout)
        for viewer in self.viewers:
            if not viewer.live:
                self._refresh_timer.start(REFRESH_DELAY, self.repaint)
            elif line:
                viewer.connection.send_output(Painter(self._screen, viewer.layout).bar(line))

    def _end_flash(self) -> None:
        self._flash = []
        self._draw_bar()
        for viewer in self.viewers:
            if not viewer.layout.bar:
                self._suspend(viewer)  # The notice covered a row of the agent's.
        self.repaint()
