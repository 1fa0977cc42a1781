"""Keeps graith from running a `git` or an `ssh` that a sandboxed agent has put on the PATH.

The PATH often leads into the person's checkout, as it does to `.venv/bin`, where an in-place agent can write.
What it wrote outlasts its session, so the checkout's git folder gets a mark that stays.
"""

import os
from pathlib import Path

_MARK = "graith-sandboxed-in-place"


def mark_checkout(git_dir: str) -> None:
    """Record that a sandboxed agent has been able to write the checkout that has this git folder."""
    Path(git_dir, _MARK).touch()


def with_marked_last(path: str) -> str:
    """Return a PATH whose folders in a marked checkout come last, where they can hide no other program."""
    return os.pathsep.join(sorted(path.split(os.pathsep), key=_is_in_marked_checkout))


def _is_in_marked_checkout(folder: str) -> bool:
    if not os.path.isabs(folder):  # Git looks for its helpers from the top of the checkout.
        return True
    places = {
        above for form in {folder, os.path.realpath(folder)} for above in (Path(form), *Path(form).parents)
    }
    return any(os.path.exists(_git_dir(place) / _MARK) for place in places)


def _git_dir(checkout: Path) -> Path:
    if not os.path.isfile(file := checkout / ".git"):
        return file
    try:
        with file.open("rb") as pointer:
            return checkout / os.fsdecode(pointer.read(4096).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    except OSError:
        return file
