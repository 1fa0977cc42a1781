"""Reads and writes below a folder that an agent may be changing, without following any link in it."""

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from protocol.errors import GraithError
from protocol.text import listed

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP
_CHUNK = 1 << 20


class FileContent(NamedTuple):
    """The content of a regular file or a symbolic link. A link's data is its target."""

    mode: int
    data: IO[bytes]
    size: int
    modified_ns: int | None = None

    @classmethod
    def of(cls, data: bytes, mode: int = stat.S_IFREG | 0o644) -> "FileContent":
        return cls(mode, io.BytesIO(data), len(data))

    def chunks(self) -> Iterator[bytes]:
        """Yield the data in pieces, and stop at `size` bytes, since a file may grow while it is read."""
        left = self.size
        while left and (chunk := self.data.read(min(left, _CHUNK))):
            left -= len(chunk)
            yield chunk


class SafeFolder:
    """A folder in which no symbolic link is followed. Names are relative to the root, which is trusted."""

    def __init__(self, root: str | Path) -> None:
        self.root = os.fsencode(os.path.realpath(root))

    def mode(self, name: bytes) -> int:
        """Return the type and permissions of `name`, or 0 if it is missing or behind a link."""
        with _ignoring_absence(), self._parent(name) as (parent, last):
            return os.lstat(last, dir_fd=parent).st_mode
        return 0

    def names_in(self, name: bytes) -> list[bytes]:
        with _ignoring_absence(), self._parent(name + b"/any") as (folder, _):
            return [*map(os.fsencode, os.listdir(folder))]
        return []

    @contextlib.contextmanager
    def open(self, name: bytes) -> Iterator[FileContent | None]:
        """Yield the content of a regular file or a link, or None if `name` is anything else."""
        with contextlib.ExitStack() as stack:
            content = None
            with _ignoring_absence(), self._parent(name) as (parent, last):
                mode = os.lstat(last, dir_fd=parent).st_mode
                if stat.S_ISLNK(mode):
                    content = FileContent.of(os.readlink(last, dir_fd=parent), stat.S_IFLNK)
                elif stat.S_ISREG(mode):
                    fd = os.open(last, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                    file, found = stack.enter_context(open(fd, "rb")), os.fstat(fd)
                    if stat.S_ISREG(found.st_mode):
                        content = FileContent(found.st_mode, file, found.st_size, found.st_mtime_ns)
            yield content

    def read(self, name: bytes) -> bytes | None:
        with self.open(name) as content:
            return b"".join(content.chunks()) if content and stat.S_ISREG(content.mode) else None

    def write(self, name: bytes, content: FileContent) -> None:
        """Write a file or a link, replacing any that is at `name`. Set-id bits are dropped."""
        with self._parent(name, create=True) as (parent, last):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(last, dir_fd=parent)
            if stat.S_ISLNK(content.mode):
                os.symlink(b"".join(content.chunks()), last, dir_fd=parent)
                return
            with open(
                os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb"
            ) as file:
                file.writelines(content.chunks())
                file.flush()
                os.fchmod(file.fileno(), content.mode & 0o777)
                if content.modified_ns is not None:
                    os.utime(file.fileno(), ns=(content.modified_ns, content.modified_ns))

    def make_folder(self, name: bytes) -> None:
        with self._parent(name + b"/any", create=True):
            pass

    def remove(self, name: bytes) -> None:
        """Remove `name` with all that it holds, and then each folder above it that is left empty."""
        with _ignoring_absence(), self._parent(name) as (parent, last):
            if stat.S_ISDIR(os.lstat(last, dir_fd=parent).st_mode):
                shutil.rmtree(os.fsdecode(last), dir_fd=parent)
            else:
                os.unlink(last, dir_fd=parent)
        self.remove_if_empty(os.path.dirname(name))

    def remove_if_empty(self, name: bytes) -> None:
        with contextlib.suppress(OSError):
            while name:
                with self._parent(name) as (parent, last):
                    os.rmdir(last, dir_fd=parent)
                name = os.path.dirname(name)

    @contextlib.contextmanager
    def _parent(self, name: bytes, create: bool = False) -> Iterator[tuple[int, bytes]]:
        *folders, last = parts = name.split(b"/")
        if not {b"", b".", b".."}.isdisjoint(parts):
            raise GraithError("invalid", f"{listed([os.fsdecode(name)])} is not a path within the checkout")
        parent = os.open(self.root, _FOLDER)
        try:
            for folder in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=parent)
                parent, above = os.open(folder, _FOLDER, dir_fd=parent), parent
                os.close(above)
            yield parent, last
        except OSError as error:
            error.filename = os.fsdecode(os.path.join(self.root, name))
            raise
        finally:
            os.close(parent)


@contextlib.contextmanager
def _ignoring_absence() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
