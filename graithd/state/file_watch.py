"""Waits for files to change: with inotify on Linux, and otherwise by pausing briefly."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from graithd.sandbox.kernel.libc import call

POLL_INTERVAL = 0.25
_CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x8, 0x40, 0x80, 0x100, 0x200
_EVENTS = _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE


class FileWatch:
    """Notices when any of some paths is made, written, replaced or removed."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._fd: int | None = None
        self._watches: set[int] = set()
        self._names: set[bytes] = set()
        self._must_poll = False

    def watch(self, paths: Iterable[Path]) -> None:
        """Watch these paths in place of the earlier ones. One whose folder is missing is left out."""
        paths, watches = {*paths}, set[int]()
        self._names = {os.fsencode(path.name) + b"\0" for path in paths}
        self._must_poll = bool(paths) and sys.platform != "linux"
        try:
            for folder in () if self._must_poll else {path.parent for path in paths}:
                if os.path.isdir(folder):
                    watches.add(call("inotify_add_watch", self._open(), os.fsencode(folder), _EVENTS))
        except OSError:  # The user's other programs may have taken all the watches.
            self._must_poll = True
        for watch in self._watches - watches:
            with contextlib.suppress(OSError):
                call("inotify_rm_watch", self._fd, watch)
        self._watches = watches

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, timeout: float | None) -> None:
        """Return once a path may have changed since the last wait, or after `timeout` seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL if self._must_poll else timeout):
                await self._changed.wait()
        self._changed.clear()

    def _open(self) -> int:
        if self._fd is None:
            self._fd = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            asyncio.get_running_loop().add_reader(self._fd, self._read_events, self._fd)
        return self._fd

    def _read_events(self, fd: int) -> None:
        events = os.read(fd, 1 << 16)
        if any(name in events for name in self._names):
            self.wake()
