"""Restores the project's files to a checkpoint for `/rewind`, after working out what that would change.

A file is overwritten only if its present content has been saved.
"""

import contextlib
import errno
import os
import stat
from pathlib import Path
from typing import NamedTuple

from gr.agent.extensions.checkpoints.store import SKIPPED, CheckpointStore, FileVersion
from gr.agent.extensions.checkpoints.tree import CheckpointTree
from protocol.files import replacing


class FileRestore(NamedTuple):
    """A file that has changed since a checkpoint, with its version `now` and its version `then`.

    Either is None if the file did not exist at that time.
    """

    name: str
    now: FileVersion | None
    then: FileVersion | None

    @property
    def verb(self) -> str:
        if not (self.now and self.then):
            return "delete" if self.now else "bring back"
        return "chmod" if self.now.digest == self.then.digest else "overwrite"


class RestorePlan(NamedTuple):
    """The changes that would take the files back to a checkpoint, and the paths that are left alone."""

    changes: list[FileRestore]
    skipped: list[str]

    @classmethod
    def back_to(cls, checkpoint: int, store: CheckpointStore) -> "RestorePlan":
        """Return the plan that takes the files back to a checkpoint, from their last `CheckpointStore.scan`.

        A path that was not saved at either time, such as an ignored file, is left alone. Otherwise a change
        to .gitignore would make a file look new, and it would be deleted.
        """
        then, now = store.then_and_now(checkpoint)
        skipped = {name for files in (then, now) for name, version in files.items() if version == SKIPPED}
        changes = [
            FileRestore(name, now.get(name), then.get(name))
            for name in sorted(then.keys() | now.keys())
            if now.get(name) != then.get(name) and skipped.isdisjoint([name, *map(str, Path(name).parents)])
        ]
        return cls(changes, sorted(skipped))

    def apply(self, store: CheckpointStore) -> dict[str, str]:
        """Write and delete files to match the checkpoint. Return the reason for each failure, by path."""
        failures: dict[str, str] = {}
        to_write = [(name, now, then) for name, now, then in self.changes if then]
        for name in (each.name for each in self.changes if not each.then):
            try:
                _delete(store.tree, name)
            except OSError as error:
                failures[name] = error.strerror or str(error)
        for (name, now, then), data in zip(
            to_write, store.contents(each[2] for each in to_write), strict=True
        ):
            if data is None:
                failures[name] = "git has dropped that version, or its copy is damaged"
                continue
            try:
                _write(store.tree, name, then.mode, data, is_saved=bool(now))
            except OSError as error:
                failures[name] = error.strerror or str(error)
        return failures


def _delete(tree: CheckpointTree, name: str) -> None:
    """Delete a file and the folders that this leaves empty, but never the working folder."""
    (path := tree.root / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # The folder is not empty.
        while not tree.folder.is_relative_to(path := path.parent):
            path.rmdir()


def _write(tree: CheckpointTree, name: str, mode: int, data: bytes, is_saved: bool) -> None:
    path = tree.root / name
    if not tree.is_symlink_free(os.path.dirname(name)):
        raise OSError(errno.ELOOP, "a link is in the way")
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    elif os.path.lexists(path) and not is_saved:
        raise OSError(errno.EEXIST, "a file that is not saved is in the way")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        if stat.S_ISLNK(mode):
            os.symlink(data, temporary)
        else:
            temporary.touch(0o600, exist_ok=False)
            temporary.write_bytes(data)
            temporary.chmod(stat.S_IMODE(mode))
