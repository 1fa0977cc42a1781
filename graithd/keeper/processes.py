"""Finds, watches and ends processes that are not the daemon's children."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection

import psutil

from protocol.process_trees import POLL_INTERVAL, TreeTerminator, find_processes, is_alive

# Everything that a launch starts inherits this variable, so it is found even if it leaves the process tree.
LAUNCH_MARKER = "GRAITH_LAUNCH_ID"
GRACE_PERIOD = 3.0
EXIT_POLL_INTERVAL = 0.25


def identify(pid: int, started: float) -> psutil.Process | None:
    """Return the process that got `pid` at about `started`, and never a later one that reuses the pid."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        # Start times are derived from the boot time, which has whole seconds only.
        if process.create_time() < started + 2 or LAUNCH_MARKER in process.environ():
            return process
    return None


def watch_exit(process: psutil.Process, on_exit: Callable[[], None]) -> None:
    """Call `on_exit` from the event loop once the process has ended."""
    loop = asyncio.get_running_loop()

    def poll() -> None:
        if is_alive(process):
            loop.call_later(EXIT_POLL_INTERVAL, poll)
        else:
            on_exit()

    def exited() -> None:
        loop.remove_reader(fd)
        os.close(fd)
        on_exit()

    try:
        fd = _exit_descriptor(process.pid)
    # The process has gone, or this kernel or this build of Python has no pidfd.
    except (OSError, AttributeError):
        loop.call_soon(poll)
    else:
        loop.add_reader(fd, exited)


def _exit_descriptor(pid: int) -> int:
    """Return a file descriptor that becomes readable when the process ends."""
    if sys.platform != "linux":
        with contextlib.closing(select.kqueue()) as queue:
            queue.control([select.kevent(pid, select.KQ_FILTER_PROC, fflags=select.KQ_NOTE_EXIT)], 0)
            return os.dup(queue.fileno())
    return os.pidfd_open(pid)


async def end_processes(markers: Collection[str], leaders: Collection[psutil.Process] = ()) -> None:
    """End the `leaders`, each process whose GRAITH_LAUNCH_ID is in `markers`, and all their descendants."""
    # An interactive shell ignores TERM, and a stopped process acts on nothing until CONT.
    signals = signal.SIGHUP, signal.SIGTERM, signal.SIGCONT
    terminator = TreeTerminator(LAUNCH_MARKER, markers, leaders, grace=GRACE_PERIOD, signals=signals)
    while await asyncio.to_thread(terminator.signal_survivors):
        while terminator.should_wait():
            await asyncio.sleep(POLL_INTERVAL)


async def started_since(marker: str, leader: psutil.Process | None, moment: float) -> bool:
    """Whether a process that began after `moment` has `marker` as its GRAITH_LAUNCH_ID, or is below `leader`.

    `leader` itself does not count.
    """
    found = await asyncio.to_thread(find_processes, LAUNCH_MARKER, [marker], {leader} if leader else set())
    return any(_start_time(process) > moment for process in found - {leader})


def measure_trees(pids: Collection[int]) -> dict[int, tuple[float, int]]:
    """Return the CPU seconds and resident bytes of each process, together with its descendants."""
    processes = {process.pid: process for process in psutil.process_iter(["ppid"])}
    children: dict[int, list[psutil.Process]] = {}
    for process in processes.values():
        children.setdefault(process.info["ppid"], []).append(process)
    totals = {}
    for pid in processes.keys() & pids:
        tree, seconds, resident_bytes = [processes[pid]], 0.0, 0
        while tree:
            tree += children.pop((process := tree.pop()).pid, [])
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])  # The CPU times include children that have ended.
                resident_bytes += process.memory_info().rss
        totals[pid] = seconds, resident_bytes
    return totals


def _start_time(process: psutil.Process) -> float:
    if sys.platform != "linux":
        return process.create_time()
    # psutil counts from a boot time that is cut to whole seconds.
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return process.create_time() - psutil.boot_time() + booted
