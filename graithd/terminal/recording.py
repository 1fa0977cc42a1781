"""Keeps a session's screen across daemon restarts, as a checkpoint plus the output logged since."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from graithd.terminal.layout import DEFAULT_SIZE, Layout
from graithd.terminal.output_log import OutputLog
from graithd.terminal.paint import Painter
from graithd.terminal.screen import Mark, Screen
from graithd.terminal.screen_choice import screen_factory
from protocol.config.schema import TerminalConfig
from protocol.files import write_atomically
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.splitter import Splitter

log = logging.getLogger(__name__)

FLOOD_SEGMENT_TIME = 5.0  # Output that fills a segment of the log within this many seconds counts as a flood.
MAX_REPLAY_TIME = 0.5


class Checkpoint(msgspec.Struct):
    """A saved screen, as it was when the output log had reached `offset`.

    `paint` is plain terminal output, so that either screen model, in any version, can load it.
    """

    offset: int = 0
    size: Size = DEFAULT_SIZE
    colors: Colors = msgspec.field(default_factory=Colors)
    paint: bytes = b""
    unseen: dict[str, int] = {}  # For each terminal that has detached, the rows of history that it lacks.


class Recording:
    """A session's screen model and output log.

    The model is built only when it is first needed, so that a restarted daemon is back at once.
    """

    def __init__(
        self,
        folder: Path,
        settings: TerminalConfig,
        reply: Callable[[bytes], object],
        new_splitter: Callable[[], Splitter] = Splitter,
    ) -> None:
        self.log = OutputLog(folder, settings.log_megabytes << 20)
        self.loaded_at: Mark | None = None  # The end of the history that the model was built with.
        # For each terminal that has detached, this marks the end of the history that it was sent.
        self.seen: dict[str, Mark | None] = {}
        self._file = folder / "screen"
        self._settings = settings
        self._reply = reply
        self._screen: Screen | None = None
        self._new_splitter = new_splitter
        self._splitter = new_splitter()
        self._colors = Colors()
        self._saved_offset = 0
        self._segment_start: Checkpoint | None = None
        self._rotated_at = self._replay_time = 0.0

    @property
    def screen(self) -> Screen:
        if self._screen is None:
            self._screen = self._rebuild()
        return self._screen

    @property
    def unsaved(self) -> int:
        """The number of logged bytes that a rebuild of the screen would have to replay."""
        return self.log.end - self._saved_offset

    def split(self, data: bytes) -> bytes:
        """Return the whole escape sequences and characters that `data` completes, to be fed to `screen`.

        An unfinished one at the end is kept for the next call.
        """
        return self._splitter.feed(data)

    def drop_unfinished(self) -> None:
        self._splitter = self._new_splitter()

    def append(self, data: bytes, cost: float) -> None:
        """Log output that has been fed to `screen`, and save the screen or rotate the log if that is due.

        `cost` is the seconds that feeding it took.
        """
        self.log.append(data)
        self._replay_time += cost
        if self.log.full:
            self._rotate()
        elif self._replay_time > MAX_REPLAY_TIME:
            self.save()

    def set_colors(self, colors: Colors) -> None:
        self.screen.set_colors(colors)
        self._colors = colors

    def save(self) -> None:
        """Save the screen to disk. Call this after each change that is not in the log, such as a resize."""
        checkpoint = self._checkpoint(since=None)
        primary = self.screen.primary() if self.seen else self.screen
        checkpoint.unseen = {terminal: primary.rows_since(mark) for terminal, mark in self.seen.items()}
        self._write(checkpoint)

    def _rotate(self) -> None:
        """Start a new file of the output log, after saving a screen that needs none of the files that go."""
        flooding = time.monotonic() - self._rotated_at < FLOOD_SEGMENT_TIME
        # Painting a full history stalls every session's echo. In a flood, the segment that stays can refill
        # the history.
        if not (flooding and self._segment_start):
            self.save()
        elif self._saved_offset < self._segment_start.offset:
            self._write(self._segment_start)
        self._segment_start = self._checkpoint(since=self.screen.mark())
        self._rotated_at = time.monotonic()
        self.log.rotate()

    def _checkpoint(self, since: Mark | None) -> Checkpoint:
        screen, self._replay_time = self.screen, 0.0
        paint = Painter(screen, Layout(screen.size)).everything(since)
        return Checkpoint(self.log.end - len(self._splitter.held), screen.size, self._colors, paint)

    def _write(self, checkpoint: Checkpoint) -> None:
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_atomically(self._file, msgspec.msgpack.encode(checkpoint), sync=False, sole_writer=True)
            self._saved_offset = checkpoint.offset
        except OSError as error:
            log.error("cannot save a screen", extra={"error": error})

    def unload(self) -> None:
        self._screen = self.loaded_at = None
        self.seen.clear()
        self.log.close()

    def _rebuild(self) -> Screen:
        try:
            checkpoint = msgspec.msgpack.decode(self._file.read_bytes(), type=Checkpoint)
        except (OSError, msgspec.DecodeError):
            checkpoint = Checkpoint()  # Replaying the log alone gives nearly the same screen.
        self._colors, self._saved_offset = checkpoint.colors, checkpoint.offset
        self._splitter = self._new_splitter()
        screen = screen_factory(self._settings.screen)(checkpoint.size, self._settings.scrollback)
        screen.set_colors(checkpoint.colors)
        screen.feed(checkpoint.paint)
        self.seen.update({terminal: screen.mark(rows) for terminal, rows in checkpoint.unseen.items()})
        screen.feed(self._splitter.feed(self.log.read(checkpoint.offset)[0]))
        screen.reply = self._reply  # This is set last, since the queries in the log have had their answers.
        self.loaded_at = screen.mark()
        return screen
