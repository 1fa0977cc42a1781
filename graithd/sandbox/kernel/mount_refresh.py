"""Mounts a granted file again after it has been replaced from outside the sandbox.

A mount holds on to one file, and not to its name. Without this, a sandbox would keep the name servers of the
network that a laptop has left, and a read-only path would stay writable once the person had replaced it.
"""

import contextlib
import os
import stat
from typing import Any

from graithd.sandbox.kernel import mounts, namespaces
from graithd.sandbox.kernel.libc import call

_NO_FOLLOW = 8


class MountRefresher:
    """Runs in the launcher, which has the real root and may enter the sandbox's mount namespace."""

    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec = spec
        self._watched: dict[str, mounts.PlannedMount] | None = None
        self._seen: dict[str, tuple[int, int]] = {}

    def refresh(self, init: int) -> None:
        """Bring the mounts up to date in the sandbox whose init process has this pid."""
        if self._watched is None:
            self._watched = {
                path: mount
                for path, mount in mounts.plan_mounts(self._spec).items()
                if mount.source == path and (not mount.writable if mount.required else os.path.isfile(path))
            }
        for path, mount in self._watched.items():
            with contextlib.suppress(OSError):  # A path that is missing is tried again next time.
                found = os.lstat(path)
                if self._seen.get(path) != (version := (found.st_ino, found.st_ctime_ns)):
                    if mount.required or stat.S_ISREG(found.st_mode):
                        _remount_if_stale(init, mount, found)
                    self._seen[path] = version


def _remount_if_stale(init: int, mount: mounts.PlannedMount, found: os.stat_result) -> None:
    with contextlib.ExitStack() as stack:

        def closing(fd: int) -> int:
            stack.callback(os.close, fd)
            return fd

        above, name = os.path.split(mount.source)
        root = closing(os.open(f"/proc/{init}/root", os.O_PATH))
        folder = closing(mounts.open_without_links(f".{above}", root))
        inside = closing(mounts.open_without_links(name, folder, mount.link))
        is_read_only = bool(os.fstatvfs(inside).f_flag & os.ST_RDONLY)
        if os.path.samestat(found, os.fstat(inside)) and is_read_only != mount.writable:
            return
        new = closing(mount.clone())
        own, sandbox = (closing(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)) for pid in ("self", init))
        call("setns", sandbox, namespaces.MOUNTS)
        stack.callback(call, "setns", own, namespaces.MOUNTS)
        if not mount.required:  # Nothing can be mounted on a file that was deleted.
            os.fchdir(folder)
            with contextlib.suppress(OSError):
                call("umount2", os.fsencode(name), mounts.DETACH | _NO_FOLLOW)
        mounts.move_mount(new, closing(mounts.open_without_links(name, folder, mount.link)))
