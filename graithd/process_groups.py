import contextlib
import os
import signal


def signal_group(leader: int, number: signal.Signals) -> None:
    """Also where the group has gone. macOS refuses one that has only zombies left."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
