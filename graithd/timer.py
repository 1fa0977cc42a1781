"""Provides a one-shot timer that merges a burst of events into one call."""

import asyncio
from collections.abc import Callable


class Timer:
    def __init__(self) -> None:
        self._handle: asyncio.TimerHandle | None = None

    def start(self, delay: float, callback: Callable[[], object]) -> None:
        """Call `callback` after `delay` seconds. If a call is pending already, do nothing."""
        if self._handle is None:
            self._handle = asyncio.get_running_loop().call_later(delay, self._fire, callback)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
            self._handle = None

    def _fire(self, callback: Callable[[], object]) -> None:
        self._handle = None
        callback()
