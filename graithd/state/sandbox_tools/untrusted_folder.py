"""Makes files and links in a folder that a sandboxed agent can write, without following its symlinks."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class UntrustedFolder:
    """A folder in which an agent may be changing anything. What it has put in the way is left as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def make_folder(self, name: str, mode: int = 0o700) -> None:
        with contextlib.suppress(OSError), self._parent_of(name) as (folder, base):
            os.mkdir(base, mode, dir_fd=folder)

    def link(self, name: str, target: str | Path) -> None:
        """Make `name` a symlink to `target`, in place of another link or of an empty folder."""
        with contextlib.suppress(OSError), self._parent_of(name) as (folder, base):
            try:
                if os.readlink(base, dir_fd=folder) == str(target):
                    return
                os.unlink(base, dir_fd=folder)
            except FileNotFoundError:
                pass
            except OSError:
                os.rmdir(base, dir_fd=folder)
            os.symlink(target, base, dir_fd=folder)

    def update(self, name: str, source: Path, mode: int = 0o600) -> None:
        """Copy `source` to `name`, unless that was changed later. An empty source removes it instead."""
        with contextlib.suppress(OSError), self._parent_of(name) as (folder, base):
            with contextlib.suppress(FileNotFoundError):
                if os.lstat(base, dir_fd=folder).st_mtime_ns >= source.stat().st_mtime_ns:
                    return
                os.unlink(base, dir_fd=folder)
            if content := source.read_bytes():
                with open(os.open(base, _NEW_FILE, mode, dir_fd=folder), "wb") as file:
                    file.write(content)

    @contextlib.contextmanager
    def _parent_of(self, name: str) -> Iterator[tuple[int, str]]:
        """Make and open the folder that holds `name`, and yield its descriptor and the rest of the name."""
        *parents, base = name.split("/")
        folder = os.open(self.path, _FOLDER)
        try:
            for parent in parents:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(parent, 0o700, dir_fd=folder)
                folder, above = os.open(parent, _FOLDER, dir_fd=folder), folder
                os.close(above)
            yield folder, base
        finally:
            os.close(folder)
