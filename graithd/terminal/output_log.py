"""Logs a session's raw output to disk, and caps the log by keeping only its last two segments."""

import asyncio
import logging
import os
from pathlib import Path

log = logging.getLogger(__name__)


class OutputLog:
    """A session's output, in segment files that are named after the offset at which each starts.

    Offsets count from the session's first byte, also after older segments have been deleted.
    """

    def __init__(self, folder: Path, cap: int) -> None:
        self._folder = folder
        self._segment_size = cap // 2
        self._starts = sorted(int(path.stem) for path in folder.glob("*.log") if path.stem.isdigit()) or [0]
        self._fd: int | None = None
        self._failing = False
        self.end = self._starts[-1]
        self.modified: float | None = None
        if (newest := self._path(self.end)).exists():
            self.end += newest.stat().st_size
            self.modified = newest.stat().st_mtime

    @property
    def full(self) -> bool:
        return self.end - self._starts[-1] >= self._segment_size

    def append(self, data: bytes) -> None:
        """Append output without buffering, so that a killed daemon loses nothing.

        A failure such as a full disk is logged and not raised, so that the agent goes on.
        """
        try:
            if self._fd is None:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._fd = os.open(
                    self._path(self._starts[-1]), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
                )
            self.end += os.write(self._fd, data)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.error("cannot log output", extra={"folder": self._folder, "error": error})
            self._failing = True

    def rotate(self) -> None:
        """Start a new file of the output log, and delete all of the older ones but the latest."""
        self.close()
        for start in self._starts[:-1]:
            # Freeing megabytes of cached pages takes milliseconds.
            asyncio.get_running_loop().run_in_executor(None, self._path(start).unlink, True)
        self._starts = [self._starts[-1], self.end]

    def read(self, offset: int = 0, limit: int = -1) -> tuple[bytes, int]:
        """Return up to `limit` bytes from `offset` or the oldest byte kept, and the offset after them."""
        offset = min(max(offset, self._starts[0]), self.end)
        data = b""
        for start, end in zip(self._starts, [*self._starts[1:], self.end], strict=True):
            if start <= offset < end and len(data) != limit:
                try:
                    with self._path(start).open("rb") as segment:
                        segment.seek(offset - start)
                        part = segment.read(limit - len(data) if limit >= 0 else -1)
                except FileNotFoundError:
                    part = b""
                data += part
                offset = offset + len(part) if len(data) == limit else end
        return data, offset

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _path(self, start: int) -> Path:
        return self._folder / f"{start}.log"
