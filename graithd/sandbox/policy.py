"""The complete sandbox policy of one process, which every backend takes as its input."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.settings import SandboxSettings


class SandboxPolicy(NamedTuple):
    """The settings, paths and sockets that one sandboxed process is granted.

    The paths are real paths of files or folders. Grants only add up: nothing can be denied below one.
    """

    settings: SandboxSettings
    read: list[str]
    write: list[str]  # These paths can also be read.
    sockets: list[str]  # The process may connect to these Unix sockets, or to any in these folders.


def existing_paths(paths: Iterable[str | Path]) -> list[str]:
    """Return the real paths of those paths that exist, without duplicates."""
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.exists(path)))
