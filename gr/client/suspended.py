"""Finds and resumes a daemon or keeper that does not answer, for example after a SIGSTOP."""

import contextlib
from pathlib import Path

import psutil


def lock_holders(lock: Path, only_suspended: bool = False) -> list[psutil.Process]:
    """Return the processes that have the file `lock` open."""
    found = []
    for process in psutil.process_iter(["status"]):
        if not only_suspended or process.info["status"] == psutil.STATUS_STOPPED:
            with contextlib.suppress(psutil.Error):
                if any(file.path == str(lock) for file in process.open_files()):
                    found.append(process)
    return found


def resume_holders(*locks: Path) -> None:
    for lock in locks:
        for process in lock_holders(lock, only_suspended=True):
            with contextlib.suppress(psutil.Error):
                process.resume()
