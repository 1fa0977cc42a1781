"""Signals the process group of a command that the daemon started in a Unix session of its own."""

import contextlib
import os
import signal


def signal_group(leader: int, number: signal.Signals) -> None:
    """Signal a process group, if it still exists. macOS refuses a group that has only zombies left."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
