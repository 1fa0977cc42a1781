"""Gives each side of a sandboxed worktree what the other has staged or unstaged, as if they had one index."""

import contextlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from graithd.workspaces.checkouts.paired_indexes import AGREED_FILE, IndexChange, change_index
from graithd.workspaces.checkouts.transfer import ContentTransfer
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects
from protocol.files import write_atomically

_MAX_ARGUMENTS = 10_000
_STAGE = re.compile(rb"(\d+) (\w+) ([123])\t([^\0]*)\0")
# This is a record of `git diff-index`. For a conflict, those of `git ls-files --unmerged` follow it.
_RECORD = re.compile(rb":(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0((?:%b)*)" % _STAGE.pattern)


@dataclass(frozen=True)
class _Staged:
    undo: list[IndexChange]
    changes: list[IndexChange]
    record: bytes

    @property
    def is_submodule_conflict(self) -> bool:
        return any(each.mode == b"160000" and each.stage != b"0" for each in self.changes)


async def share_staged(users: GitDir, agents: GitDir, head: str, transfer: ContentTransfer) -> None:
    """Copy the changes to each index since the last call to the other. Both sides' HEADs are at `head`.

    If both have staged the same path, the agent's version wins. A conflict is copied like any change, so
    either side can resolve it.
    """
    if any(os.path.lexists(each.path / "index.lock") for each in (users, agents)):
        return  # A git command is at work, and may have moved HEAD already.
    agreed = {}
    with contextlib.suppress(FileNotFoundError):
        agreed = _parse((users.path / AGREED_FILE).read_bytes())
    theirs, mine = await _read(users, head), await _read(agents, head)
    to_agent: list[IndexChange] = []
    to_user: list[IndexChange] = []
    merged: dict[bytes, _Staged] = {}
    for path in theirs.keys() | mine.keys():
        users_entry, agents_entry = theirs.get(path), mine.get(path)
        if any(each and each.is_submodule_conflict for each in (users_entry, agents_entry)):
            # The user's git would enter the submodule to describe the conflict.
            merged |= {path: agreed[path]} if path in agreed else {}
            continue
        is_users = agents_entry == agreed.get(path) or (not agents_entry and users_entry != agreed.get(path))
        winner, loser = (users_entry, agents_entry) if is_users else (agents_entry, users_entry)
        if winner:
            merged[path] = winner
        if winner != loser:
            changes = winner.changes if winner else loser.undo if loser else []
            (to_agent if is_users else to_user).extend(changes)
    for blobs in await _copy_blobs(agents, users, to_user, users.path):
        await transfer.save(*blobs)
    await change_index(users, to_user, is_users=True)
    for blobs in await _copy_blobs(users, agents, to_agent, users.path):
        await transfer.deliver(*blobs)
    await change_index(agents, to_agent)
    if merged != agreed:
        write_atomically(users.path / AGREED_FILE, b"".join(x.record for x in merged.values()), sync=False)


async def _read(folder: GitDir, head: str) -> dict[bytes, _Staged]:
    options = "--cached", "-z", "--ita-invisible-in-index", "--ignore-submodules=none"
    listing = await folder.pipe("diff-index", *options, head, "--")
    if b" U\0" not in listing:
        return _parse(listing)
    stages: defaultdict[bytes, bytes] = defaultdict(bytes)
    for found in _STAGE.finditer(await folder.pipe("ls-files", "--unmerged", "-z")):
        stages[found[4]] += found[0]
    return _parse(_RECORD.sub(lambda record: record[0] + stages[record[5]], listing))


def _parse(listing: bytes) -> dict[bytes, _Staged]:
    staged = {}
    for found in _RECORD.finditer(listing):
        old_mode, mode, old_name, name, path, stages = found.groups()[:6]
        changes = [IndexChange(mode, name, path)]  # For a conflict, this removes the path.
        changes += [IndexChange(each[1], each[2], path, each[3]) for each in _STAGE.finditer(stages)]
        staged[path] = _Staged([IndexChange(old_mode, old_name, path)], changes, found[0])
    return staged


async def _copy_blobs(
    source: GitDir, target: GitDir, changes: list[IndexChange], spool: Path
) -> list[list[str]]:
    """Copy the content of the changed files. Return their blobs' ids, in lists that fit on a command line."""
    blobs = [each.object.decode() for each in changes if each.mode.startswith((b"10", b"12"))]
    if blobs:
        await copy_objects(source, target, spool, *blobs)
    return [blobs[start : start + _MAX_ARGUMENTS] for start in range(0, len(blobs), _MAX_ARGUMENTS)]
