"""Picks the screen model that `terminal.screen` asks for, and loads it before the first session needs it."""

import asyncio
import functools
import importlib.util
import threading
from collections.abc import Callable

from graithd.terminal.screen import Screen
from protocol.errors import GraithError
from protocol.messages.terminal import Size

# The loading thread competes for the GIL, so the command that started the daemon is answered first.
PRELOAD_DELAY = 0.3

# The arguments are the size, and the number of history rows to keep.
ScreenFactory = Callable[[Size, int], Screen]


@functools.cache
def ghostty_problem() -> str | None:
    """Return why libghostty cannot be used on this machine, or None if it can."""
    if not importlib.util.find_spec("pyghostty"):
        return "pyghostty is not installed"
    try:
        importlib.import_module("pyghostty")
    except (ImportError, OSError) as error:  # Its library may have been built for another C library.
        return f"pyghostty does not load ({error})"
    return None


def check_screen_choice(choice: str) -> None:
    """Raise if the config insists on libghostty and that is unusable. Any other choice loads nothing."""
    if choice == "ghostty" and (problem := ghostty_problem()):
        raise GraithError("config", f"terminal.screen: {problem}", 'use "auto" or "pyte"')


def screen_factory(choice: str) -> ScreenFactory:
    """Import the chosen screen model and return its class. With "auto", pyte is the fallback."""
    check_screen_choice(choice)
    if choice != "pyte" and not ghostty_problem():
        from graithd.terminal.screens.ghostty import GhosttyScreen

        return GhosttyScreen
    from graithd.terminal.screens.pyte_screen import PyteScreen

    return PyteScreen


def preload_screen_model(choice: str) -> None:
    """Import the screen model in a thread, shortly from now.

    Loading libghostty takes longer than all the rest of the daemon's start, because cffi parses its C header.
    A session that needs a screen sooner imports the model itself, or waits on Python's import lock.
    """
    loader = threading.Thread(target=screen_factory, args=[choice], name="screen model", daemon=True)
    asyncio.get_running_loop().call_later(PRELOAD_DELAY, loader.start)
