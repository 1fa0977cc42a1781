"""Imports the picker and the dialogs in the background during an attach, so that they open without delay."""

import importlib
import sys
import threading

PRELOAD_DELAY = 0.3  # This lets the first paint finish.
SWITCH_INTERVAL = 0.0002  # A key may wait this long for the importing thread. Python's default is 5 ms.


class OverlayPreloader:
    def __init__(self) -> None:
        self._timer = threading.Timer(PRELOAD_DELAY, _load)
        self._timer.daemon = True
        self._timer.start()

    def cancel_or_wait(self) -> None:
        """Cancel the background import of `gr.tui.overlays`, or wait for it if it has begun.

        Call this before importing that module, since two threads in one import cycle can see half-made
        modules.
        """
        self._timer.cancel()
        self._timer.join()


def _load() -> None:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        importlib.import_module("gr.tui.overlays")
    finally:
        sys.setswitchinterval(usual)
