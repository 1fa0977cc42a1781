"""Reads and writes git's index entry by entry, so that git never parses one that came from elsewhere.

An agent or another host may have written the original. `git update-index` cannot make the copy, because it
sets neither intent-to-add nor the size of a file. Without the size, git would pass each changed file through
its filter, and Git LFS would keep a copy in the user's repository.
"""

import hashlib
import os
import re
import struct
from pathlib import Path
from typing import Annotated

import msgspec

from graithd.workspaces.git.runner import GitRunner
from protocol.errors import GraithError
from protocol.text import listed

ObjectId = Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
GITLINK_MODE = 0o160000

_ENTRY = re.compile(rb"([0-7]+) ([0-9a-f]+) \d\t([^\0]+)\0(?:  .*\n)*?  size: (\d+)\tflags: ([0-9a-f]+)\n")
_TREE_ENTRY = re.compile(rb"([0-7]+) \w+ ([0-9a-f]+)\t([^\0]+)\0")
_WORD = 0xFFFF_FFFF
_SKIP_WORKTREE = 0x4000_0000
_STAGE = 0x3000
_STAGE_AND_ASSUME_UNCHANGED = _STAGE | 0x8000
_INTENT_TO_ADD_AND_SKIP_WORKTREE = 0x6000_0000
_EXTENDED = 0x4000
_MAX_NAME_LENGTH = 0xFFF


class IndexEntry(msgspec.Struct, array_like=True, frozen=True):
    path: bytes
    mode: int
    object: ObjectId
    flags: int
    size: int  # The size that the file had when it last matched the object.


async def read_index(git: GitRunner, folder: Path) -> list[IndexEntry]:
    listing = await git.pipe(folder, "ls-files", "--stage", "--debug", "-z")
    kept = _STAGE_AND_ASSUME_UNCHANGED | _INTENT_TO_ADD_AND_SKIP_WORKTREE
    entries = [
        IndexEntry(path, int(mode, 8), name.decode(), int(flags, 16) & kept, int(size))
        for mode, name, path, size, flags in _ENTRY.findall(listing)
    ]
    if len(entries) != listing.count(b"\0"):
        raise GraithError("git", "graith does not understand how this version of git lists its index")
    return entries


def index_of_new_checkout(listing: bytes, folder: str, object_format: str) -> bytes:
    """Return an index for files that have just been checked out, so that git need not read them again.

    `listing` is the output of `git ls-tree -r -z`. A file that is missing is outside a sparse checkout.
    """
    entries, stamps, top = [], {}, os.fsencode(folder) + b"/"
    for mode, name, path in _TREE_ENTRY.findall(listing):
        try:
            found = os.lstat(top + path)
        except OSError:
            entries.append(IndexEntry(path, int(mode, 8), name.decode(), _SKIP_WORKTREE, 0))
            continue
        times = *divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9)
        stamps[path] = [x & _WORD for x in (*times, found.st_dev, found.st_ino, found.st_uid, found.st_gid)]
        entries.append(IndexEntry(path, int(mode, 8), name.decode(), 0, found.st_size & _WORD))
    return encode_index(entries, object_format, stamps)


def encode_index(
    entries: list[IndexEntry], object_format: str, stamps: dict[bytes, list[int]] | None = None
) -> bytes:
    """Encode entries as version 3 of gitformat-index(5).

    `stamps` has each file's times, device, inode and owners. Without them git looks at each file again.
    """
    parts = [b"DIRC", struct.pack(">II", 3, len(entries))]
    for entry in sorted(entries, key=lambda each: (each.path, each.flags & _STAGE)):
        check_path(entry.path)
        extended = (entry.flags & _INTENT_TO_ADD_AND_SKIP_WORKTREE) >> 16
        flags = entry.flags & _STAGE_AND_ASSUME_UNCHANGED | min(len(entry.path), _MAX_NAME_LENGTH)
        flag_bytes = struct.pack(">HH", flags | _EXTENDED, extended) if extended else struct.pack(">H", flags)
        stamp = (stamps or {}).get(entry.path, [0] * 8)
        numbers = struct.pack(">10I", *stamp[:6], entry.mode, *stamp[6:], entry.size)
        fields = numbers + bytes.fromhex(entry.object) + flag_bytes
        parts.append(fields + entry.path + bytes(8 - (len(fields) + len(entry.path)) % 8))
    data = b"".join(parts)
    return data + hashlib.new(object_format, data).digest()


def check_path(path: bytes) -> None:
    """Raise an error for a path that would leave the checkout or enter a git folder, on any file system."""
    # HFS+ ignores some invisible characters in a name.
    parts = (
        re.sub("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]", "", os.fsdecode(path)).lower().split("/")
    )
    if b"\0" in path or not {"", ".", "..", ".git"}.isdisjoint(parts):
        raise GraithError("invalid", f"git allows no file named {listed([os.fsdecode(path)])}", "remove it")
