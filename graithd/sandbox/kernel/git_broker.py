"""Writes in the person's git folder for a sandbox that has it only read-only, as far as `git_rules` allows.

Git keeps its index beside its config, and replaces both by renaming. So no mount can open the one and close
the other. Here each write is judged by its name. Both sides take the same locks in the same folder, and so
they can use git at the same time. No link of any kind is made for the sandbox, and none is followed.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graithd.sandbox.kernel import git_rules
from graithd.sandbox.kernel.git_rules import GitFolder
from graithd.sandbox.kernel.mounts import open_without_links

_CWD, _REMOVE_FOLDER, _MAX_PATH = -100, 0x200, 4096
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND
# This turns the arguments of each older system call into those of the one that takes a folder's descriptor.
_OLDER_CALLS: dict[str, Callable[..., tuple[str, list[int]]]] = {
    "open": lambda path, flags, mode, *_: ("openat", [_CWD, path, flags, mode]),
    "mkdir": lambda path, mode, *_: ("mkdirat", [_CWD, path, mode]),
    "rmdir": lambda path, *_: ("unlinkat", [_CWD, path, _REMOVE_FOLDER]),
    "unlink": lambda path, *_: ("unlinkat", [_CWD, path, 0]),
    "chmod": lambda path, mode, *_: ("fchmodat", [_CWD, path, mode]),
    "rename": lambda old, new, *_: ("renameat2", [_CWD, old, _CWD, new, 0]),
    "renameat": lambda *given: ("renameat2", [*given[:4], 0]),
}


class NewFile(NamedTuple):
    """An open file that is to become the result of a sandboxed process's system call."""

    fd: int
    close_on_exec: bool


class _Entry(NamedTuple):
    """A name in a git folder that the sandbox may change in some way."""

    folder: GitFolder
    relative: str
    kind: git_rules.Kind
    parent: int  # A descriptor of the folder that holds it.

    @property
    def name(self) -> str:
        return os.path.basename(self.relative)

    @property
    def path(self) -> str:
        return os.path.join(self.folder.path, self.relative)

    def status(self) -> os.stat_result | None:
        try:
            return os.lstat(self.name, dir_fd=self.parent)
        except FileNotFoundError:
            return None


class GitBroker:
    def __init__(self, spec: dict[str, Any]) -> None:
        """`spec` has the fields of `policy.BrokeredGit`, or none if there is no folder to write in."""
        folders = [GitFolder(*each) for each in spec.get("folders", [])]
        self._folders = sorted(folders, key=lambda folder: -len(folder.path))  # The innermost comes first.
        self._spec = spec
        # Each stays open, so that no later file of the person's can get its inode number.
        self._drafts: dict[str, int] = {}

    def close(self) -> None:
        """Remove the locks and drafts that a killed git has left, which would block the person's."""
        for path in [*self._drafts]:
            with contextlib.suppress(OSError), self._entry(path) as entry:
                if entry:
                    self._remove(entry, 0)

    def carry_out(self, pid: int, call: str, arguments: list[int]) -> NewFile | bool:
        """Carry out a process's system call, and return its file or True. Return False to leave it alone."""
        if call in _OLDER_CALLS:
            call, arguments = _OLDER_CALLS[call](*arguments)
        with self._entry(_read_path(pid, *arguments[:2])) as entry:
            if not entry:
                return False
            if call == "openat":
                return self._open(entry, arguments[2], arguments[3])
            if call == "mkdirat":
                return self._make_folder(entry, arguments[2])
            if call == "unlinkat":
                return self._remove(entry, arguments[2])
            if call == "renameat2":
                with self._entry(_read_path(pid, *arguments[2:4])) as target:
                    return bool(target and not arguments[4] & 0xFFFFFFFF and self._rename(entry, target))
            return self._touch(entry, arguments[2] if call == "fchmodat" else None)

    @contextlib.contextmanager
    def _entry(self, path: str) -> Iterator[_Entry | None]:
        """Yield the entry at a path, or None if the sandbox may not change it."""
        if ".git" in path or any(folder.path in path for folder in self._folders):
            above, name = os.path.split(path.rstrip("/"))
            path = os.path.normpath(os.path.join(os.path.realpath(above), name))
        folder = next((each for each in self._folders if path.startswith(f"{each.path}/")), None)
        if not folder or not (kind := git_rules.kind_of(folder, relative := path[len(folder.path) + 1 :])):
            yield None
            return
        parent = open_without_links(os.path.dirname(path))
        try:
            yield _Entry(folder, relative, kind, parent)
        finally:
            os.close(parent)

    def _may_change(self, entry: _Entry) -> bool:
        """Whether the sandbox may write, replace or remove the entry as it likes."""
        if entry.kind != "draft":
            return entry.kind == "plain"
        found, own = entry.status(), self._drafts.get(entry.path)
        return not found or (own is not None and os.path.samestat(found, os.fstat(own)))

    def _open(self, entry: _Entry, flags: int, mode: int) -> NewFile | bool:
        wanted = flags & _OPEN_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK
        if entry.kind == "draft" and flags & os.O_CREAT and (flags & os.O_EXCL or not entry.status()):
            fd = os.open(entry.name, wanted | os.O_EXCL, mode & 0o666, dir_fd=entry.parent)
            self._forget(entry)
            self._drafts[entry.path] = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
        elif entry.path in self._drafts and self._may_change(entry):
            fd = os.open(f"/proc/self/fd/{self._drafts[entry.path]}", wanted & ~os.O_NOFOLLOW)
        elif entry.kind == "plain":
            fd = os.open(entry.name, wanted, mode & 0o666, dir_fd=entry.parent)
        else:
            return False
        return NewFile(fd, bool(flags & os.O_CLOEXEC))

    def _make_folder(self, entry: _Entry, mode: int) -> bool:
        if entry.kind == "sequence":
            # The folder lists commands that git will run, so only the sandbox's own git can find it.
            name = f"{entry.name}-{os.urandom(4).hex()}"
            os.symlink(f"{git_rules.SEQUENCES}/{name}", entry.name, dir_fd=entry.parent)
            os.mkdir(os.path.join(self._spec["sequences"], name))
        elif git_rules.is_folder(entry.relative):
            os.mkdir(entry.name, mode & 0o777, dir_fd=entry.parent)
        else:
            return False
        return True

    def _remove(self, entry: _Entry, flags: int) -> bool:
        if entry.kind == "sequence":
            if not git_rules.is_sandboxed_sequence(entry.path):
                return False
            name = os.path.basename(os.readlink(entry.name, dir_fd=entry.parent))
            os.unlink(entry.name, dir_fd=entry.parent)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(self._spec["sequences"], name))
        elif flags & _REMOVE_FOLDER and git_rules.is_folder(entry.relative) and "/" in entry.relative:
            os.rmdir(entry.name, dir_fd=entry.parent)
        elif self._may_change(entry):
            os.unlink(entry.name, dir_fd=entry.parent)
            self._forget(entry)
        else:
            return False
        return True

    def _rename(self, source: _Entry, target: _Entry) -> bool:
        if not (found := source.status()):
            raise FileNotFoundError(errno.ENOENT, source.path)
        if not (stat.S_ISREG(found.st_mode) and self._may_change(source)):
            return False
        # Whatever can become a checked or a permanent file must have been the sandbox's own from the start.
        if source.kind != "draft" and target.kind != "plain":
            return False
        if target.kind == "permanent" and target.status():  # The same name means the same content.
            return self._remove(source, 0)
        if git_rules.is_copied(target.relative):
            self._install_copy(source, target)
            return self._remove(source, 0)
        if target.kind != "permanent" and not self._may_change(target):
            return False
        os.rename(source.name, target.name, src_dir_fd=source.parent, dst_dir_fd=target.parent)
        if target.kind == "draft":
            moved = self._drafts.pop(source.path)
            self._forget(target)
            self._drafts[target.path] = moved
        else:
            self._forget(source)
        return True

    def _install_copy(self, draft: _Entry, target: _Entry) -> None:
        """Replace `target` with a checked copy of a draft, which the sandbox may still hold open."""
        source = self._drafts[draft.path]
        found, copy = os.fstat(source), f"{target.path}.graith-{os.urandom(4).hex()}"
        try:
            with open(copy, "xb") as file:
                os.sendfile(file.fileno(), source, 0, found.st_size)
                if os.fstat(file.fileno()).st_size != found.st_size:
                    raise OSError(errno.ENOSPC, copy)
                os.fchmod(file.fileno(), found.st_mode & 0o666)
                os.fsync(file.fileno())
            os.utime(
                copy, ns=(found.st_atime_ns, found.st_mtime_ns)
            )  # Git compares files with the index's time.
            if not git_rules.accepts(self._spec["program"], target.folder, target.relative, copy):
                raise PermissionError(errno.EPERM, target.path)
            os.rename(copy, target.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(copy)

    def _touch(self, entry: _Entry, mode: int | None) -> bool:
        """Set an entry's mode, or with None its time, which is how git keeps an object from being pruned."""
        if not (found := entry.status()) or stat.S_ISLNK(found.st_mode):
            return False
        if mode is None:
            os.utime(entry.name, dir_fd=entry.parent, follow_symlinks=False)
        elif stat.S_ISDIR(found.st_mode):  # Git refuses a git folder whose `refs` it cannot enter.
            os.chmod(entry.name, mode & 0o2775 | 0o700, dir_fd=entry.parent)
        elif self._may_change(entry) or entry.kind == "permanent":
            os.chmod(entry.name, mode & 0o664 | 0o400, dir_fd=entry.parent)
        else:
            return False
        return True

    def _forget(self, entry: _Entry) -> None:
        if entry.path in self._drafts:
            os.close(self._drafts.pop(entry.path))


def _read_path(pid: int, folder: int, address: int) -> str:
    """Return the absolute path that a system call's arguments name, or "" if that cannot be told."""
    try:
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            path = os.fsdecode(os.pread(memory, _MAX_PATH, address).partition(b"\0")[0])
        finally:
            os.close(memory)
        if path.startswith("/") or not path:
            return path
        base = "cwd" if (folder - _CWD) & 0xFFFFFFFF == 0 else f"fd/{folder & 0xFFFFFFFF}"
        return os.path.join(os.readlink(f"/proc/{pid}/{base}"), path)
    except (OSError, OverflowError):
        return ""
