"""Finds and ends everything that a command has started, including processes that left its process tree.

This is the only module of `protocol` that imports psutil, which is slow to import. No other module of
`protocol` may import it, and a client should import it only when it has something to end.
"""

import contextlib
import os
import signal
import time
from collections.abc import Collection, Sequence

import psutil

POLL_INTERVAL = 0.01
KILL_INTERVAL = 0.2


def is_alive(process: psutil.Process) -> bool:
    """Whether the process exists and is not a zombie. Unlike `psutil.wait_procs`, this never reaps it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def find_processes(
    variable: str,
    marks: Collection[str],
    leaders: Collection[psutil.Process] = (),
    sessions: Collection[int] = (),
) -> set[psutil.Process]:
    """Return the live processes that belong to a command, with all their descendants.

    A process belongs if its environment has `variable` set to one of the values in `marks`, if it is one of
    the `leaders`, or if its Unix session is one of the `sessions` or is led by a live process in `leaders`.
    """
    roots = [process for process in leaders if is_alive(process)]
    session_ids = {*sessions, *(process.pid for process in roots)}
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if os.getsid(pid) in session_ids or process.environ().get(variable) in marks:
                roots.append(process)
    found = set()
    while roots:
        found.add(process := roots.pop())
        roots += children.pop(process.pid, [])
    return {process for process in found if is_alive(process)}


class TreeTerminator:
    """Ends the processes that `find_processes` finds: with `signals` first, and with SIGKILL after `grace`.

    `run` blocks until they have gone. An event loop calls `signal_survivors` in a thread and polls
    `should_wait` itself, so that it holds no thread through the grace period.
    """

    def __init__(
        self,
        variable: str,
        marks: Collection[str],
        leaders: Collection[psutil.Process] = (),
        sessions: Collection[int] = (),
        grace: float = 1.0,
        signals: Sequence[signal.Signals] = (signal.SIGTERM,),
    ) -> None:
        self._variable, self._marks, self._sessions = variable, marks, sessions
        self._survivors = set(leaders)
        self._signals = signals
        self._grace = grace
        self._kill_at: float | None = None
        self._wait_until = 0.0
        self._has_killed = False

    def run(self) -> None:
        while self.signal_survivors():
            while self.should_wait():
                time.sleep(POLL_INTERVAL)

    def signal_survivors(self) -> bool:
        """Signal the command's remaining processes, and return whether there are any to wait for.

        They get `signals` during the grace period, and SIGKILL after it. Each call searches for them afresh,
        which catches any that were forked since the last call.
        """
        self._survivors = find_processes(self._variable, self._marks, self._survivors, self._sessions)
        now = time.monotonic()
        if self._kill_at is None:
            self._kill_at = now + self._grace
        if self._has_killed and now > self._kill_at + self._grace:
            return False  # The survivors are stuck in the kernel, or belong to another user.
        self._has_killed = now > self._kill_at
        for number in [signal.SIGKILL] if self._has_killed else self._signals:
            for process in self._survivors:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        self._wait_until = time.monotonic() + KILL_INTERVAL if self._has_killed else self._kill_at
        return bool(self._survivors)

    def should_wait(self) -> bool:
        """Whether a process that was signalled is still alive, and still has time to exit."""
        return time.monotonic() <= self._wait_until and any(map(is_alive, self._survivors))


def end_trees(variable: str, marks: Collection[str], sessions: Collection[int] = ()) -> None:
    """End the processes that `find_processes` finds, with SIGTERM and a second later SIGKILL. It blocks."""
    TreeTerminator(variable, marks, sessions=sessions).run()
