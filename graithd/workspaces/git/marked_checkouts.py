"""Guards graith against what a sandboxed in-place agent has left in the person's checkout.

That can be a `git` in `.venv/bin`, where the PATH leads, or a symlink to a file that the agent may not read.
It outlasts the agent's session, so the checkout's git folder gets a mark that stays.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

_MARK = "graith-sandboxed-in-place"
_MAX_LINKS = 40


def mark_checkout(git_dir: str) -> None:
    """Record that a sandboxed agent has been able to write the checkout that has this git folder."""
    Path(git_dir, _MARK).touch()


def with_marked_last(path: str) -> str:
    """Return a PATH whose folders in a marked checkout come last, where they can hide no other program."""

    def is_suspect(folder: str) -> bool:
        # Git takes a relative folder to begin at the top of the checkout.
        return not os.path.isabs(folder) or is_in_marked_checkout(folder)

    return os.pathsep.join(sorted(path.split(os.pathsep), key=is_suspect))


@contextlib.contextmanager
def held_open(file: Path, checkout: Path) -> Iterator[Path]:
    """Yield a path for reading a file of a checkout, which no agent can swap for a link to another file."""
    if not is_in_marked_checkout(str(checkout)):
        yield file
        return
    with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
        held = Path(f"/proc/self/fd/{opened.fileno()}")
        if not (held.is_file() and held.readlink().is_relative_to(checkout.resolve())):
            raise OSError(errno.ELOOP, "it leads out of the checkout")
        yield held


def links_on_the_way(path: str, depth: int = 0) -> Iterator[str]:
    """Yield each symlink that is followed to reach a path, by the real path of the folder that holds it."""
    for step in Path(path), *Path(path).parents:
        if depth < _MAX_LINKS and os.path.islink(step):
            folder = os.path.realpath(step.parent)
            yield os.path.join(folder, step.name)
            yield from links_on_the_way(os.path.join(folder, os.readlink(step)), depth + 1)


def is_in_marked_checkout(folder: str) -> bool:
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
