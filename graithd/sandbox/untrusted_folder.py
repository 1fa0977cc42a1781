"""Reads and writes below a folder that a sandboxed agent can change at any moment.

No symlink is followed, and only regular files of a limited size are read, so the agent can neither lead the
daemon to another file nor make it wait.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath

MAX_FILE_SIZE = 4 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class UntrustedFolder:
    """A folder that an agent can write. Each `name` is a relative path below it."""

    def __init__(self, path: Path, inner: str = "") -> None:
        """The folder is `path`, which the agent cannot replace, or its subfolder `inner`, which it can."""
        self.path = path / inner
        self._root, self._inner = path, inner

    def read(self, name: str, limit: int = MAX_FILE_SIZE) -> bytes | None:
        """Return a file's content, or None if it is missing, is not a regular file, or is over the limit."""
        with contextlib.suppress(OSError), self._parent(name) as (folder, last):
            fd = os.open(last, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                status = os.fstat(fd)
                if stat.S_ISREG(status.st_mode) and status.st_size <= limit:
                    return os.read(fd, status.st_size)
            finally:
                os.close(fd)
        return None

    def write(self, name: str, content: bytes, mode: int = 0o600) -> None:
        """Replace a file in one step, and make the folders above it."""
        with self._parent(name, make=True) as (folder, last):
            draft = f".graith-{os.urandom(4).hex()}"
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                with open(fd, "wb") as file:
                    file.write(content)
                os.rename(draft, last, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise

    def link(self, name: str, target: Path) -> None:
        """Make a symlink, and the folders above it, unless something is in the way."""
        with contextlib.suppress(OSError), self._parent(name, make=True) as (folder, last):
            os.symlink(target, last, dir_fd=folder)

    def relink(self, name: str, target: str | Path) -> None:
        """Make a symlink as `link` does, but in place of any other symlink or empty folder."""
        with contextlib.suppress(OSError), self._parent(name) as (folder, last):
            if not stat.S_ISLNK(os.lstat(last, dir_fd=folder).st_mode):
                os.rmdir(last, dir_fd=folder)
            elif os.readlink(last, dir_fd=folder) != str(target):
                os.unlink(last, dir_fd=folder)
        self.link(name, Path(target))

    def update(self, name: str, source: Path, mode: int = 0o600) -> None:
        """Copy `source` to `name`, unless that was changed later. An empty source removes it instead."""
        with contextlib.suppress(OSError):
            if (status := self.status(name)) and status.st_mtime_ns >= source.stat().st_mtime_ns:
                return
            if content := source.read_bytes():
                self.write(name, content, mode)
            else:
                self.remove(name)

    def ensure_folder(self, name: str, mode: int = 0o700) -> None:
        """Make a folder, and those above it, unless something is in the way."""
        with contextlib.suppress(OSError), self._parent(name, make=True) as (folder, last):
            os.mkdir(last, mode, dir_fd=folder)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._parent(name) as (folder, last):
            os.unlink(last, dir_fd=folder)

    def make_folder(self, name: str) -> None:
        with self._parent(name) as (folder, last):
            os.mkdir(last, dir_fd=folder)

    def remove_folder(self, name: str) -> None:
        with self._parent(name) as (folder, last):
            os.rmdir(last, dir_fd=folder)

    def status(self, name: str) -> os.stat_result | None:
        with contextlib.suppress(OSError), self._parent(name) as (folder, last):
            return os.lstat(last, dir_fd=folder)
        return None

    def files_below(self, name: str, suffix: str) -> Iterator[str]:
        """Yield the paths of the files below a folder that end in `suffix`, relative to that folder."""
        with contextlib.suppress(OSError, RecursionError), self._parent(f"{name}/file") as (folder, _):
            for below, _, files, _ in os.fwalk(dir_fd=folder):
                yield from (str(PurePath(below, file)) for file in files if file.endswith(suffix))

    @contextlib.contextmanager
    def _parent(self, name: str, make: bool = False) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the folder that holds `name`, and the last part of `name`."""
        *parents, last = PurePath(self._inner, name).parts
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for parent in parents:
                if make:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(parent, 0o700, dir_fd=folder)
                above, folder = folder, os.open(parent, _FOLDER, dir_fd=folder)
                os.close(above)
            yield folder, last
        finally:
            os.close(folder)
