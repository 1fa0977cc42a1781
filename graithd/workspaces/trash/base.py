"""Moves a deleted workspace to the trash, from which it can be restored.

The whole folder is renamed, which needs neither git nor free space. That one step is the delete, and every
later step may fail without losing anything. Every step can be run again after a crash.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.errors import GraithError
from protocol.paths import tilde

TRASH_SUFFIX = ".trash"
FOLDER_LOST_WARNING = "its folder was lost from the trash, so only what was committed or staged is back"


class Trash:
    """Moves one session's folder to the trash and back. Subclasses also deal with its git data."""

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        """`folder` is the session's folder in the trash, which is named after its id."""
        self._workspace = workspace
        self._path = Path(workspace.path)
        self._folder = folder
        # The second path is on the workspace's own file system, and needs no new folder on a full disk.
        places = folder / "tree", Path(workspace.path + TRASH_SUFFIX)
        # A worktree that the user has moved is theirs, and stays where it is.
        self._trash_paths = places if workspace.is_managed and not workspace.moved_from else ()
        self._rebuilding = folder / "rebuilding"

    @property
    def tree(self) -> Path | None:
        """The path of the session's folder if it is in the trash, and otherwise None."""
        return next(filter(os.path.isdir, self._trash_paths), None)

    @property
    def admin_dir(self) -> Path | None:
        """The worktree's git folder, or None if the workspace has none outside its own folder."""
        return None

    def move_to_trash(self) -> None:
        """Move the session's folder to the trash, if graith made it. After an error it has not moved."""
        if not self._trash_paths or self.tree or not os.path.isdir(self._path):
            return
        usual, beside = self._trash_paths
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._path.rename(usual)
        except OSError:
            self._path.rename(beside)

    async def withdraw(self) -> None:
        """Remove the session's branch and worktree from the user's repository, after `move_to_trash`."""

    async def restore(self) -> list[str]:
        """Restore the folder and its place in the user's repository, and return warnings."""
        self._check_path_is_free()
        if tree := self.tree:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            tree.rename(self._path)
        elif self._workspace.kind == "scratch":
            self._path.mkdir(parents=True, exist_ok=True)
        elif not self._path.is_dir():
            hint = "restore the session that owns it first" if self._workspace.kind == "shared" else ""
            raise GraithError("worktree_missing", f"{self._path} is gone", hint)
        return []

    async def clear(self) -> None:
        """Remove the rest of a session's data from the trash, once its folder is restored or destroyed."""
        assert not self.tree
        await asyncio.to_thread(remove_tree, self._folder)

    async def destroy(self) -> None:
        """Remove the session for good. Its folder goes first, since the other steps may need the space."""
        unfinished = [self._path] if self._rebuilding.exists() else []
        for place in *self._trash_paths, *unfinished:
            await asyncio.to_thread(remove_tree, place)
        await self.clear()

    def _check_path_is_free(self) -> None:
        if self.tree and os.path.isdir(self._path) and os.listdir(self._path):
            cause = f"something has made a new {tilde(self._path)} since the session was deleted"
            raise GraithError("in_the_way", cause, "move that aside, and restore the session again")

    def _is_lost(self) -> bool:
        """Whether the session's folder is neither in the trash nor, complete, in its usual place."""
        return not self.tree and (self._rebuilding.exists() or not self._path.is_dir())

    @contextlib.contextmanager
    def _rebuilding_tree(self) -> Iterator[None]:
        """Remove whatever is at the session's path, for the `with` block to build the folder again.

        A `rebuilding` file stays in the trash until the block succeeds, so that a half-built folder is never
        taken for complete.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        self._rebuilding.touch()
        remove_tree(self._path)
        yield
        self._rebuilding.unlink()
