"""Narrows the grant of a folder that holds a project, so that its logins and history stay outside."""

import os
from collections.abc import Iterable
from pathlib import Path

from graithd.sandbox.grants import covering_grant

SEARCH_DEPTH = 2  # This reaches packages/NAME/.env, and OWNER/NAME/.git in a folder of checkouts.

_PRIVATE = ".git", ".env", ".npmrc", ".pypirc", ".netrc"  # Each stands for any name that begins with it.
_INSTALLED = "node_modules", ".venv", "venv", "site-packages"


def without_private_files(path: Path, depth: int = SEARCH_DEPTH) -> list[Path]:
    """Return `path` alone if it holds no file such as `.git` or `.env`, and otherwise its other parts."""
    parts, links, is_whole = list[Path](), [], True
    for entry in entries_of(path):
        if entry.name.startswith(_PRIVATE):
            is_whole = False
        elif entry.is_symlink():
            links.append(Path(entry))
        elif depth and entry.is_dir() and entry.name not in _INSTALLED:
            parts += (inner := without_private_files(Path(entry), depth - 1))
            is_whole &= inner == [Path(entry)]
        else:
            parts.append(Path(entry))
    if is_whole:
        return [path]
    # The grant of a link would open its target, as that of the folder would not have.
    granted = [*map(os.path.realpath, parts)] if links else []
    return parts + [link for link in links if covering_grant(granted, os.path.realpath(link))]


def entries_of(folder: Path) -> Iterable[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return ()
