"""Tells whether a sandboxed agent could have planted a file or a symlink.

Ask this before a path that the person's settings or variables name is granted, obeyed or run.
"""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from graithd.sandbox.grants import covering_grant
from graithd.state.records import Record
from graithd.workspaces.git.marked_checkouts import is_in_marked_checkout, links_on_the_way
from graithd.workspaces.workspace import Workspace

_real_root = functools.lru_cache(4096)(os.path.realpath)  # Every policy asks about every session's tree.


class SandboxReach:
    """The paths that sandboxes can write, and the checkouts that an in-place one has been able to."""

    def __init__(self, records: Iterable[Record], also: Iterable[str | Path] = ()) -> None:
        self._writable = {*map(os.path.realpath, also)}
        for record in records:
            if record.sandbox:
                self._writable |= {_real_root(record.workspace.path), *record.sandbox.write}

    def can_redirect(self, path: str | Path) -> bool:
        """Whether an agent could have made any of the symlinks that are followed to reach a path."""
        return any(self._holds(os.path.dirname(link)) for link in links_on_the_way(str(path)))

    def can_change(self, path: str | Path) -> bool:
        """Whether an agent could have chosen what is at a path. A relative one may begin in its checkout."""
        return not os.path.isabs(path) or self._holds(os.path.realpath(path)) or self.can_redirect(path)

    def _holds(self, real: str) -> bool:
        places = real, *map(str, Path(real).parents)
        return not self._writable.isdisjoint(places) or is_in_marked_checkout(real)


def opens_repository(grant: str, workspace: Workspace) -> bool:
    """Whether the grant of a real path would open the person's own checkout of a session's repository."""
    repo = workspace.repo
    return bool(repo and any(covering_grant([grant], each) for each in (repo.path, repo.git_dir)))
