"""Packs the HOME that a release has filled, and unpacks it into a test's world.

Stored files hold absolute paths, hashes of paths, and offsets into files that hold paths. So every world here
has a root of the same length, and a move replaces bytes with as many others.
"""

import contextlib
import hashlib
import io
import os
import re
import socket
import stat
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.golden.releases import CHECKOUT
from tests.support.world import fresh_world

PARENT_LENGTH = 24
HASH_LENGTHS = 64, 16, 12
# Each daemon makes these again, and the first two name its Python.
_LEFT_OUT = "bin", "kit", "run", "daemon.log", "daemon.stderr"


@contextlib.contextmanager
def empty_world():
    tmp = Path("/tmp").resolve()
    prefix = "golden".ljust(PARENT_LENGTH, "-")[: PARENT_LENGTH - len(f"{tmp}/12345678")]
    with tempfile.TemporaryDirectory(prefix=prefix, dir=tmp) as parent, fresh_world(parent) as world:
        world.drop_privileges()
        yield world


class Move:
    """Rewrites bytes for another root. `hashed` has the paths that are hashed into names, outermost first."""

    def __init__(self, root, hashed, new_root):
        self._pairs = {root.encode(): bytes(new_root)}
        assert len(root) == len(bytes(new_root))
        for path in map(str.encode, hashed):
            old, new = (hashlib.sha256(each).hexdigest().encode() for each in (path, self.forth(path)))
            self._pairs |= {old[:length]: new[:length] for length in HASH_LENGTHS}

    def forth(self, data):
        return _replace(data, self._pairs)

    def back(self, data):
        return _replace(data, {new: old for old, new in self._pairs.items()})


def _replace(data, pairs):
    return re.sub(b"|".join(map(re.escape, pairs)), lambda match: pairs[match[0]], data)


def pack(world, archive):
    local = [str(CHECKOUT), sys.prefix, f"{Path.home()}/", "/tmp/release", f"@{socket.gethostname()}"]
    left_out = [world.paths.data / name for name in _LEFT_OUT]
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(world.home.rglob("*")):
            mode = path.lstat().st_mode
            if any(map(path.is_relative_to, left_out)) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
                continue
            tar.inodes.clear()  # Otherwise tarfile would store hard links as such.
            member = tar.gettarinfo(path, path.relative_to(world.home))
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            data = path.read_bytes() if member.isfile() else member.linkname.encode()
            assert not [text for text in local if text.encode() in data], f"{path} names this machine"
            tar.addfile(member, io.BytesIO(data))


def unpack(archive, origin, world):
    """Unpack a stored HOME over the world's own, repository and config included. Return the `Move`."""
    move = Move(origin["root"], origin["hashed"], world.root)
    world.repo.rename(world.root / "unused")
    with tarfile.open(archive) as tar:
        for member in tar:
            path = world.home / move.forth(member.name.encode()).decode()
            if member.issym():
                path.symlink_to(move.forth(member.linkname.encode()).decode())
                continue
            if member.isdir():
                path.mkdir(exist_ok=True)
            else:
                path.write_bytes(move.forth(tar.extractfile(member).read()))
                os.utime(path, (member.mtime, member.mtime))
            path.chmod(member.mode)
    return move


def work_in(world, tree):
    """Return the mode and bytes of each file in a folder, and what git knows of the folder."""
    files = {}
    for path in sorted(tree.rglob("*")):
        name = path.relative_to(tree)
        if path.is_symlink():
            files[str(name)] = ["link", os.readlink(path)]
        elif path.is_file() and name.parts[0] != ".git":
            files[str(name)] = [f"{path.stat().st_mode & 0o777:o}", path.read_bytes().decode("latin-1")]
    if not (tree / ".git").exists():
        return {"files": files}
    questions = {
        "head": "rev-parse HEAD",
        "branch": "branch --show-current",
        "index": "ls-files --stage",
        "status": "status --porcelain=v2 --ignored --untracked-files=all",
    }
    return {"files": files} | {key: world.git(*args.split(), cwd=tree) for key, args in questions.items()}


def observe(world):
    """Return what `gr` shows of the stored data, by command.

    The schedules come first and are then removed, since any other command would start their missed ticks.
    """
    shown, began = {}, datetime.now(UTC)

    def look(*args):
        shown[" ".join(args)] = values = world.lines(*args)
        return values[0] if values else None

    for schedule in look("schedule", "list")["schedules"]:
        for run in look("schedule", "history", schedule["name"])["runs"]:
            if run["ended_at"] and began <= datetime.fromisoformat(run["ended_at"]) <= datetime.now(UTC):
                run["ended_at"] = "when the daemon started"
    remove_schedules(world)
    for session in look("list")["sessions"]:
        look("logs", session["name"])
        if session["workspace"] == "worktree":
            look("diff", session["name"])
    look("list", "--deleted")
    for topic in look("msg", "topics")["topics"]:
        look("msg", "sub", "--topic", topic["name"], "--all")
        look("msg", "sub", "--topic", topic["name"])
    look("trust", "--show")
    return shown


def remove_schedules(world):
    for schedule in world.json("schedule", "list")["schedules"]:
        world.gr("schedule", "remove", schedule["name"])
