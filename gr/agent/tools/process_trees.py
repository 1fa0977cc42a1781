"""Ends all that a command started. It is imported only then, since psutil would slow the agent's start."""

import contextlib
import os
import signal
import time

import psutil

GRACE = 1.0


def end_trees(marker: str, marks: set[str], sessions: set[int]) -> None:
    """Processes in those sessions, or whose variable `marker` is one of `marks`; and their descendants."""
    doomed: set[psutil.Process] = set()
    for number in signal.SIGTERM, signal.SIGKILL:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) in sessions or process.environ().get(marker) in marks:
                    doomed |= {process, *process.children(recursive=True)}
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        _await_end(doomed)


def _await_end(processes: set[psutil.Process]) -> None:
    """Not `psutil.wait_procs`, which would reap the shell and take its exit code."""
    deadline = time.monotonic() + GRACE
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
