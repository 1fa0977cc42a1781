"""Loads the overlays while the person is at work, so that the first one opens as fast as the rest."""

import importlib
import sys
import threading

PRELOAD_DELAY = 0.3  # For the first paint to finish.
SWITCH_INTERVAL = 0.0002  # How long a key may have to wait for the import. Python's default is 5 ms.


class OverlayPreloader:
    def __init__(self) -> None:
        self._timer = threading.Timer(PRELOAD_DELAY, _load)
        self._timer.daemon = True
        self._timer.start()

    def cancel_or_wait(self) -> None:
        """Before importing them: two threads in one cycle of imports can see half-made modules."""
        self._timer.cancel()
        self._timer.join()


def _load() -> None:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        importlib.import_module("gr.tui.overlays")
    finally:
        sys.setswitchinterval(usual)
