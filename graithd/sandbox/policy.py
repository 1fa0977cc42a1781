"""All that one sandboxed process may do. Every backend is given this."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.settings import Terms


class Policy(NamedTuple):
    """Paths are real ones, of files or folders. Grants only add up: nothing can be denied below one."""

    terms: Terms
    read: list[str]
    write: list[str]  # And read.
    sockets: list[str]  # Unix sockets, or their folders, that it may connect to.


def existing(paths: Iterable[str | Path]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.exists(path)))
