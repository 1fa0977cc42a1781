"""Joins one session's PTY, screen model, output log and viewers."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from graithd.terminal.layout import Layout
from graithd.terminal.output_rate import OutputRate
from graithd.terminal.paint import Painter
from graithd.terminal.pty import Pty
from graithd.terminal.recording import Recording
from graithd.terminal.screen import Screen
from graithd.terminal.viewers import Viewer, ViewerGroup
from graithd.timer import Timer
from protocol.config.schema import TerminalConfig
from protocol.errors import GraithError
from protocol.messages import Message
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.modes import LEAVE_ALT_SCREEN, RESET_MARGINS, RESET_MODES
from protocol.splitter import Splitter

log = logging.getLogger(__name__)

IDLE_DELAY = 1.0
MAX_UNSAVED_BYTES = 64 << 10
# These are focus reports, and reports of a mouse that moves with no button held.
_NOT_TYPING = (b"\x1b[I", b"\x1b[O", b"\x1b[<35;")
# This cancels an unfinished sequence, and undoes the attributes and modes that could hide what follows.
_PLAIN_TEXT = b"\x18\x1b[0m\x1b(B\x0f\x1b[?2026l"


class ConsoleWatcher(Protocol):
    """An observer of a console's output and input, such as the monitor of the agent's status."""

    def on_output(self, data: bytes) -> None: ...
    def on_keys(self, data: bytes, by_person: bool) -> None: ...


class Console:
    """One session's terminal. It lasts through restarts of the agent, and so do its history and viewers."""

    def __init__(
        self,
        folder: Path,
        settings: TerminalConfig,
        on_activity: Callable[[], None],
        new_splitter: Callable[[], Splitter] = Splitter,
    ) -> None:
        self.recording = Recording(folder, settings, self._reply_to_agent, new_splitter)
        self.pty: Pty | None = None
        self.dialog: Pty | None = None  # See `showing_dialog`.
        self.watcher: ConsoleWatcher | None = None
        self.last_output_at = self.recording.log.modified
        self.output_rate = OutputRate()
        self.readers: set[asyncio.Event] = set()  # Each is set when there is output, or the agent ends.
        self._viewer_group: ViewerGroup | None = None
        self._on_activity = on_activity
        self._idle_timer = Timer()
        self._busy = False
        self._expects_agent = False

    @property
    def is_live(self) -> bool:
        """Whether more output can come, because an agent is running or about to start."""
        return self.pty is not None or self._expects_agent

    @property
    def screen(self) -> Screen:
        self._idle_timer.start(IDLE_DELAY, self._on_idle)
        return self.recording.screen

    @property
    def viewer_group(self) -> ViewerGroup:
        if not self._viewer_group:
            self._viewer_group = ViewerGroup(self.screen, self.recording.seen)
        return self._viewer_group

    @property
    def viewers(self) -> list[Viewer]:
        """The attached terminals. The one that attached or typed most recently is last, and sets the size."""
        return self._viewer_group.viewers if self._viewer_group else []

    def prepare(self, size: Size | None, colors: Colors | None, clear: bool) -> Size:
        """Reset the screen for a new launch of the agent, and return the size that its PTY should have.

        With `clear`, the last screen moves into the history. Otherwise the new output starts below it.
        """
        screen = self.screen
        self.viewer_group.suspend()
        if colors:
            self.recording.set_colors(colors)
        if size:
            self._resize_screen(size)
        screen.feed(LEAVE_ALT_SCREEN + RESET_MARGINS + RESET_MODES + b"\x1b[?6l")
        if used := len("\n".join(screen.text()).rstrip().splitlines()):
            screen.feed(b"\x1b[9999H%s\x1b[H" % (b"\n" * used) if clear else b"\x1b[%dH\r\n" % used)
        self.recording.save()
        self.viewer_group.repaint()
        return screen.size

    def expect_agent(self, expected: bool) -> None:
        """Set whether an agent is about to start. While one is, followers of the output keep waiting."""
        self._expects_agent = expected
        self._wake_readers()

    def print_line(self, text: str) -> None:
        """Show a line of graith's own while no agent runs."""
        self._on_output(f"{text}\r\n".encode(errors="replace"))

    def connect(self, fd: int) -> None:
        self.pty = Pty(fd, self._on_output)
        if self.viewers:
            self.pty.resize(self.screen.size)

    @contextlib.contextmanager
    def showing_dialog(self, fd: int) -> Iterator[None]:
        """Give the screen and the person's keys to another PTY, on which graith asks them something.

        The agent's output waits meanwhile, so that it cannot draw over the question.
        """
        if self.dialog or not (agent := self.pty):
            raise GraithError("dialog_open", "the session's terminal is not free for a dialog")
        agent.pause()
        self.recording.drop_unfinished()
        self._on_output(_PLAIN_TEXT)
        self.dialog = Pty(fd, self._on_output)
        self.dialog.resize(self.screen.size)
        try:
            yield
        finally:
            self.dialog.close()
            self.dialog = None
            if self.pty is agent:
                agent.listen()

    def disconnect(self) -> None:
        """Close the PTY of an agent that has ended. Its last screen stays, and its modes are reset."""
        if self.pty:
            self.pty.close()
            self.pty = None
        self.recording.drop_unfinished()
        if self.viewers:
            self.viewer_group.show(RESET_MODES + b"\x1b[?2026l")
        else:
            self.screen.feed(RESET_MODES)
        self.recording.save()
        self._wake_readers()

    def close(self) -> None:
        self._idle_timer.cancel()
        self.recording.log.close()

    def attach(self, viewer: Viewer, reconnect: bool) -> None:
        viewer_group = self.viewer_group
        if reconnect:
            viewer.seen = self.recording.loaded_at
        viewer_group.add(viewer)
        self._fit_to_last_typist()
        self._idle_timer.start(IDLE_DELAY, self._on_idle)

    def detach(self, viewer: Viewer) -> None:
        self.viewer_group.remove(viewer)
        self.recording.save()
        self._fit_to_last_typist()
        self._idle_timer.start(IDLE_DELAY, self._on_idle)

    def send_to_viewers(self, message: Message) -> None:
        """Send a protocol message, rather than terminal output, to every attached client."""
        for viewer in self.viewers:
            viewer.connection.send(message)

    def type_keys(self, viewer: Viewer, data: bytes) -> None:
        """Pass a viewer's keys to the agent, and let that viewer set the screen's size from now on."""
        viewers = self.viewers
        if viewer is not viewers[-1] and not data.startswith(_NOT_TYPING):
            viewers.remove(viewer)
            viewers.append(viewer)
            self._fit_to_last_typist()
        if self.pty and not (self.dialog or self.pty).press(viewer.layout.to_agent(data)):
            self.viewer_group.flash("input dropped: the agent is not reading it")
        elif not self.pty and self._expects_agent and not data.startswith(_NOT_TYPING):
            self.viewer_group.flash("input dropped: the agent starts when setup has ended")
        elif self.watcher:
            self.watcher.on_keys(data, by_person=True)

    def resize(self, viewer: Viewer, layout: Layout, cursor_row: int | None) -> None:
        was_live = viewer.live
        viewer.layout = layout
        self.viewer_group.suspend()
        if viewer is self.viewers[-1]:
            self._resize_screen(layout.size)
            if was_live:
                if cursor_row is not None and not self.screen.on_alt:
                    self._align_history(viewer, min(cursor_row, layout.height - 1))
                viewer.seen = self.screen.mark()
            self._commit_size()
        self.viewer_group.repaint()

    def _align_history(self, viewer: Viewer, cursor_row: int) -> None:
        """Scroll a resized viewer or the screen model, so that both have the same lines in their history.

        Each has reflowed in its own way. Scrolling the one whose cursor is lower loses and repeats no line.
        """
        x, y, _ = self.screen.cursor
        lower_by = max(cursor_row - viewer.layout.offset, 0) - y
        if lower_by > 0 and not viewer.layout.offset:
            viewer.connection.send_output(b"\x1b[0m\x1b[r\x1b[9999H" + b"\n" * lower_by)
        elif lower_by < 0:
            self.screen.feed(b"\x1b[9999H%s\x1b[%d;%dH" % (b"\n" * -lower_by, y + lower_by + 1, x + 1))

    def _fit_to_last_typist(self) -> None:
        if self.viewers and (size := self.viewers[-1].layout.size) != self.screen.size:
            self.viewer_group.suspend()
            self._resize_screen(size)
            self._commit_size()
        self.viewer_group.repaint()

    def _resize_screen(self, size: Size) -> None:
        """Resize the model as xterm and tmux do: rows below the cursor go before any above it scroll off."""
        screen = self.screen
        kept = max(size.rows, screen.cursor.y + 1)
        if kept < screen.size.rows:
            back = Painter(screen, Layout(screen.size)).cursor()
            screen.feed(b"\x1b[?6l\x1b[0m\x1b[%dH\x1b[J%s" % (kept + 1, back))
        screen.resize(size)

    def _commit_size(self) -> None:
        self.recording.save()
        for pty in filter(None, [self.pty, self.dialog]):
            pty.resize(self.screen.size)

    def _reply_to_agent(self, reply: bytes) -> None:
        if self.pty:
            self.pty.input.write(reply)

    def _on_output(self, data: bytes) -> None:
        viewer_group, began = self.viewer_group, time.monotonic()
        try:
            whole = self.recording.split(data)
            if self.watcher:
                # The watcher gets the output first, because it answers one terminal query itself, and an
                # agent stops waiting for answers once the screen model has sent its own.
                self.watcher.on_output(whole)
            viewer_group.show(whole)
        except Exception:
            log.exception("the screen model failed")  # The agent and its log go on regardless.
        self.recording.append(data, time.monotonic() - began)
        self.last_output_at = time.time()
        self._wake_readers()
        if not self._busy:
            self._busy = True
            self.output_rate.record_output()
            self._idle_timer.start(IDLE_DELAY, self._on_idle)
            self._on_activity()

    def _wake_readers(self) -> None:
        for reader in self.readers:
            reader.set()

    def _on_idle(self) -> None:
        """Save and compact the screen once output has paused, or unload it if nothing uses it."""
        if self._busy:
            self._busy = False
            self._on_activity()
            self._idle_timer.start(IDLE_DELAY, self._on_idle)
            return
        if self.recording.unsaved > MAX_UNSAVED_BYTES:
            self.recording.save()
        if self.pty or self.viewers or self.readers:
            self.recording.screen.compact()
        else:
            self._viewer_group = None
            self.recording.unload()
