"""Replaces the process's root with an empty one, in which only the granted paths exist.

An agent may be running while this is done, and can write some of the folders involved. So no symlink is ever
followed, and each mount is placed through descriptors, starting from the mount that holds it.
"""

import errno
import os
import stat
import struct
from collections.abc import Container, Iterator
from typing import Any

from graithd.sandbox.kernel import namespaces
from graithd.sandbox.kernel.libc import call

OWN_FOLDERS = "/dev/pts", "/dev/shm"  # These are new and empty in each sandbox, which may write them.
CONSOLE = "/dev/console"  # The new /dev/pts would leave the terminal without a name, so it gets this one.

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _OPENAT2, _SETATTR = 428, 429, 430, 431, 432, 437, 442
_CLONE, _EMPTY_PATH, _AT_RECURSIVE, _BOTH_EMPTY_PATHS, _NO_SYMLINKS = 1, 0x1000, 0x8000, 0x44, 4
_SET_STRING, _CREATE, _CLOSE_ON_EXEC = 1, 6, 1
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _NO_EXEC = 1, 2, 4, 8
_BIND, _RECURSIVE, _PRIVATE, DETACH = 0x1000, 0x4000, 0x40000, 2
_PATH_ONLY = getattr(os, "O_PATH", 0) | os.O_CLOEXEC
_MAX_LINKS = 40
_DEVICE_LINKS = {
    "/dev/ptmx": "pts/ptmx",
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}


class PlannedMount:
    """A path of the real file system that is to appear in the new root."""

    def __init__(
        self, source: str, writable: bool, required: bool = False, private: bool = False, link: bool = False
    ) -> None:
        self.source = source
        self.link = link  # The source is a symlink, which is mounted on itself so that it cannot be replaced.
        self.writable = writable
        self.required = required  # A plain grant is left out if its path has gone, or has become a symlink.
        self.private = private  # The folder is the sandbox's own, so mount points may be made in it.

    def clone(self) -> int:
        """Return a descriptor of a new mount of the source, which is attached nowhere yet."""
        source = open_without_links(self.source, allow_last=self.link)
        try:
            flags = _CLONE | _EMPTY_PATH | _AT_RECURSIVE | os.O_CLOEXEC
            tree = call("syscall", _OPEN_TREE, source, b"", flags)
        finally:
            os.close(source)
        # A device can be written on a read-only mount, but its mode cannot be changed.
        if not self.writable or stat.S_ISCHR(os.fstat(tree).st_mode):
            _restrict(tree, _READ_ONLY)
        return tree


class _NewRoot:
    """The root file system that is being built for a sandbox. Attach each mount before any beneath it."""

    def __init__(self) -> None:
        self._root = _new_file_system("tmpfs", _NO_DEVICES, mode="755")
        # It lies on top of the old root, where absolute paths still lead until `switch`.
        call("syscall", _MOVE_MOUNT, self._root, b"", -1, b"/", _BOTH_EMPTY_PATHS)
        self._folders = {"/": self._root}
        self._private = {"/"}
        self._sealed = [self._root]  # These become read-only once all their mount points are made.

    def attach(self, mount: int, path: str, private: bool = False) -> None:
        kind = stat.S_IFMT(os.fstat(mount).st_mode)
        point = self._open(path, kind if kind in (stat.S_IFDIR, stat.S_IFLNK) else stat.S_IFREG)
        move_mount(mount, point)
        os.close(point)
        if kind != stat.S_IFDIR:
            os.close(mount)
            return
        self._folders[path] = mount
        if private:
            self._private.add(path)

    def attach_empty(self, path: str) -> None:
        self._sealed.append(mount := _new_file_system("tmpfs", _NO_DEVICES, mode="755"))
        self.attach(mount, path, private=True)

    def link(self, path: str, target: str) -> None:
        """Make a symlink in the new root, unless its folder is mounted from outside and so has it already."""
        if _holder(path, self._folders) not in self._private or path in self._folders:
            return
        folder, name = self._open(os.path.dirname(path), stat.S_IFDIR), os.path.basename(path)
        if _kind(folder, name) != stat.S_IFLNK or os.readlink(name, dir_fd=folder) != target:
            _make(folder, name, stat.S_IFLNK, target)
        os.close(folder)

    def switch(self) -> None:
        """Make the new root the process's root, and unmount the old one."""
        for mount in self._sealed:
            _restrict(mount, _READ_ONLY, recursive=False)
        os.fchdir(self._root)
        call("pivot_root", b".", b".")
        call("umount2", b".", DETACH)
        os.chdir("/")
        for folder in self._folders.values():
            os.close(folder)

    def _open(self, path: str, kind: int) -> int:
        """Open a path of the new root, without following symlinks.

        In a folder that is the sandbox's own, first make the path, of the file type `kind`, and those above
        it.
        """
        if path in self._folders:
            return os.dup(self._folders[path])
        holder = _holder(path, self._folders)
        opened, names = os.dup(self._folders[holder]), path[len(holder) :].strip("/").split("/")
        for depth, name in enumerate(names, 1):
            folder, wanted = opened, kind if depth == len(names) else stat.S_IFDIR
            if holder in self._private and _kind(folder, name) != wanted:
                _make(folder, name, wanted)
            opened = open_without_links(name, folder, allow_last=wanted == stat.S_IFLNK)
            os.close(folder)
        return opened


def replace_root(spec: dict[str, Any], terminal: str) -> None:
    """Build a root file system with only the paths that the launcher's `spec` grants, and move into it.

    Call this in the first process of the new PID namespace, since it mounts that namespace's /proc.
    """
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = "/"
    call("unshare", namespaces.MOUNTS)  # The launcher keeps the real root, for `MountRefresher`.
    call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    root, plan = _NewRoot(), plan_mounts(spec)
    if terminal:
        plan[CONSOLE] = PlannedMount(terminal, writable=False)
    size = {"size": f"{spec['memory_mb']}m"} if spec.get("memory_mb") else {}
    # A browser's own sandbox writes /proc/self/uid_map. Root could write the kernel's settings there as well.
    root.attach(
        _new_file_system("proc", _NO_DEVICES | _NO_EXEC | (0 if os.getuid() else _READ_ONLY)), "/proc"
    )
    root.attach(_new_file_system("devpts", _NO_EXEC, ptmxmode="0666"), "/dev/pts")
    root.attach(_new_file_system("tmpfs", _NO_DEVICES, **size), "/dev/shm", private=True)
    for path, mount in sorted(plan.items()):
        if mount.private and not mount.source:
            root.attach_empty(path)
            continue
        try:
            tree = mount.clone()
        except OSError as error:
            if mount.required:
                raise OSError(f"cannot mount {mount.source} ({error.strerror})") from None
            continue
        try:
            root.attach(tree, path, mount.private)
        except OSError as error:
            raise OSError(f"cannot mount at {path} ({error.strerror})") from None
    for path, target in (_links_to(spec["aliases"], plan) | _DEVICE_LINKS).items():
        root.link(path, target)
    root.switch()
    if os.path.isdir(cwd):
        os.chdir(cwd)


def overlay_terminals(terminal: str, frozen: list[str]) -> None:
    """Keep the real root, but mount a private /dev/pts, and make the `frozen` paths read-only.

    A grant of the real /dev/pts would open every terminal of the user's. The read-only mounts are needed
    because Landlock cannot take back a part of a grant.
    """
    if terminal and os.path.exists(CONSOLE):
        call("mount", terminal.encode(), CONSOLE.encode(), None, _BIND, None)
    call("mount", b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=0666")
    for path in map(os.fsencode, filter(os.path.exists, frozen)):
        call("mount", path, path, None, _BIND | _RECURSIVE, None)
        call("syscall", _SETATTR, -1, path, _AT_RECURSIVE, struct.pack("4Q", _READ_ONLY, 0, 0, 0), 32)


def remove_mount_point(path: str) -> None:
    """Remove `path` if it is an empty file, such as one that an earlier launch made to mount a file on.

    Once the real file is gone, an agent would take the empty one for it.
    """
    try:
        folder, name = open_without_links(os.path.dirname(path)), os.path.basename(path)
    except OSError:
        return
    try:
        if _kind(folder, name) == stat.S_IFREG and not os.lstat(name, dir_fd=folder).st_size:
            os.unlink(name, dir_fd=folder)
    except OSError:  # The agent has changed the folder, and only it is misled.
        pass
    finally:
        os.close(folder)


def plan_mounts(spec: dict[str, Any]) -> dict[str, PlannedMount]:
    """Return the mounts that the launcher's `spec` needs, by their paths in the sandbox's root."""
    wanted = {path: PlannedMount(path, writable=False) for path in spec["read"] + spec["sockets"]}
    wanted |= {path: PlannedMount(path, writable=True) for path in spec["write"]}
    fixed = {path: PlannedMount(path, writable=False, required=True) for path in spec["read_only"]}
    fixed |= {
        path: PlannedMount(path, writable=False, required=True, link=True) for path in spec.get("links", [])
    }
    fixed |= {
        target: PlannedMount(source, writable, required=True) for source, target, writable in spec["binds"]
    }
    plan: dict[str, PlannedMount] = {}
    for path, mount in sorted((wanted | fixed).items()):
        if path in ("/dev", *OWN_FOLDERS, *_DEVICE_LINKS) or f"{path}/".startswith(("/proc/", "/dev/pts/")):
            continue
        holder = plan.get(above := _holder(path, plan))
        if path in fixed and holder and holder.writable:
            # A folder on the way could be renamed, and another put in its place. A mount point cannot be.
            for folder in _folders_above(path):
                if len(folder) > len(above):
                    plan[folder] = PlannedMount(
                        holder.source + folder[len(above) :], writable=True, required=True
                    )
        if path in fixed or not holder or (mount.writable and not holder.writable):
            plan[path] = mount
    granted = {*plan}
    for path, source in spec["private"].items():
        if path != "/" and path not in granted and _holder(path, granted) not in granted:
            plan[path] = PlannedMount(source, writable=True, required=True, private=True)
    return plan


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _holder(path: str, mounts: Container[str]) -> str:
    """Return the innermost of the mounts that lies above the path, or else the root."""
    return next((folder for folder in _folders_above(path) if folder in mounts), "/")


def _links_to(aliases: list[str], plan: dict[str, PlannedMount]) -> dict[str, str]:
    """Return the symlinks to make in the new root, with their targets, so that the paths in `aliases` work.

    A path that leads to nothing in `plan` gets none.
    """
    found: dict[str, str] = {}
    for alias in aliases:
        links, reached, names, followed = {}, "/", alias.split("/"), 0
        while names and followed < _MAX_LINKS:
            step = os.path.normpath(os.path.join(reached, names.pop(0)))
            try:
                links[step] = target = os.readlink(step)
            except OSError:
                reached = step
                continue
            reached, followed = "/" if target.startswith("/") else reached, followed + 1
            names[:0] = target.split("/")
        if reached in plan or _holder(reached, plan) in plan:
            found |= links
    return found


def move_mount(mount: int, point: int) -> None:
    call("syscall", _MOVE_MOUNT, mount, b"", point, b"", _BOTH_EMPTY_PATHS)


def open_without_links(path: str, folder: int = -1, allow_last: bool = False) -> int:
    """Open a path that has no symlink in it. With `allow_last` it may end in one, which is not followed."""
    how = struct.pack("3Q", _PATH_ONLY | (os.O_NOFOLLOW if allow_last else 0), 0, _NO_SYMLINKS)
    return call("syscall", _OPENAT2, folder, os.fsencode(path), how, len(how))


def _kind(folder: int, name: str) -> int:
    """Return the file type of an entry of a folder, or 0 if there is none."""
    try:
        return stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return 0


def _make(folder: int, name: str, kind: int, target: str = "") -> None:
    """Make a folder, an empty file or a symlink. Whatever else has its name is moved aside."""
    try:
        if (found := _kind(folder, name)) and (found != kind or target):
            os.rename(name, f"{name}.moved-{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
        if kind == stat.S_IFDIR:
            os.mkdir(name, 0o700, dir_fd=folder)
        elif kind == stat.S_IFLNK:
            os.symlink(target, name, dir_fd=folder)
        else:
            os.mknod(name, stat.S_IFREG | 0o600, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.EEXIST:  # Another launch of the same session may have just made it.
            raise


def _new_file_system(kind: str, restrictions: int, **options: str) -> int:
    context = call("syscall", _FSOPEN, kind.encode(), _CLOSE_ON_EXEC)
    for name, value in options.items():
        call("syscall", _FSCONFIG, context, _SET_STRING, name.encode(), value.encode(), 0)
    call("syscall", _FSCONFIG, context, _CREATE, None, None, 0)
    mount = call("syscall", _FSMOUNT, context, _CLOSE_ON_EXEC, _NO_SETUID | restrictions)
    os.close(context)
    return mount


def _restrict(mount: int, restrictions: int, recursive: bool = True) -> None:
    attributes = struct.pack("4Q", restrictions, 0, 0, 0)
    flags = _EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    call("syscall", _SETATTR, mount, b"", flags, attributes, len(attributes))
