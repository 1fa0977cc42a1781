"""Keeps in step two indexes that describe the same files: the user's, and a sandboxed agent's.

No function here reads or writes the files themselves.
"""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.git.git_dir import GitDir
from protocol.files import write_atomically

AGREED_FILE = "index.agreed"  # This file in the user's git folder lists what both sides last had staged.

_CHANGE = re.compile(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0")
# In `git ls-files -v`, a lowercase letter stands for assume-unchanged, and S for skip-worktree.
_WATCHED_SUBMODULE = re.compile(rb"\0[A-Z] 160000 \w+ 0\t([^\0]*)")
_MERGED_ENTRY = re.compile(rb"\0([HhSs]) ([^\0]*)")


class IndexChange(NamedTuple):
    mode: bytes  # A mode of zeros removes the path.
    object: bytes
    path: bytes
    stage: bytes = b"0"  # The versions of a path with a conflict have the stages 1 to 3.


async def apply_commits(folder: GitDir, old: str, new: str, is_users: bool = False) -> None:
    """Change the index as from the commit `old` to `new`. What is staged for other paths stays.

    This is safe to repeat. In an index that `is_users`, new submodules are marked as by `hide_submodules`.
    """
    listing = await folder.pipe("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    await change_index(folder, [IndexChange(*each) for each in _CHANGE.findall(listing)], is_users)


class IndexMover(NamedTuple):
    """Moves one side's index ahead of its HEAD, and puts it back if the HEAD never followed.

    Otherwise a full disk or a held lock would leave a commit's changes staged, as if somebody had meant that.
    """

    folder: GitDir
    users_dir: Path  # The user's git folder, which holds the note of a move that has begun.

    @contextlib.asynccontextmanager
    async def moving(self, old: str, new: str) -> AsyncIterator[None]:
        """Change the index as from the commit `old` to `new`, for a block that moves HEAD in the same way."""
        if old != new:
            write_atomically(self._note, f"{old} {new}".encode(), sync=False)
            await apply_commits(self.folder, old, new, self._is_users)
        yield
        self._note.unlink(missing_ok=True)

    async def undo_unfinished(self) -> None:
        if not self._note.exists():
            return
        old, _, new = self._note.read_text().partition(" ")
        if await self.folder.git.commit_of(self.folder.cwd, "HEAD") == old:
            forget_agreed(self.users_dir)
            await apply_commits(self.folder, new, old, self._is_users)
        self._note.unlink()

    @property
    def _is_users(self) -> bool:
        return self.folder.path == self.users_dir

    @property
    def _note(self) -> Path:
        return self.users_dir / ("index.moving" if self._is_users else "agents-index.moving")


def forget_agreed(users_dir: Path) -> None:
    """Forget what both sides had staged, so that neither's index is next taken to have unstaged anything."""
    (users_dir / AGREED_FILE).unlink(missing_ok=True)


async def change_index(folder: GitDir, changes: list[IndexChange], is_users: bool = False) -> None:
    files, hidden = bytearray(), bytearray()
    for mode, name, path, stage in changes:
        entries = hidden if is_users and mode == b"160000" else files
        entries += b"%s %s %s\t%s\0" % (mode, name, stage, path)
    # With `core.ignoreStat`, an entry is marked assume-unchanged in the same step that adds it.
    for entries, is_hidden in (files, "false"), (hidden, "true"):
        if entries:
            git = folder.git.with_config({"core.ignoreStat": is_hidden})
            await git.pipe(folder.cwd, "update-index", "-z", "--index-info", input=bytes(entries))


async def hide_submodules(folder: GitDir) -> None:
    """Mark each submodule in an index as assume-unchanged, so that `git status` does not run git inside it.

    `diff.ignoreSubmodules` is not enough, since the agent can override that in `.gitmodules`.
    """
    listing = await folder.pipe("ls-files", "--stage", "-v", "-z")
    await _mark(folder, "--assume-unchanged", _WATCHED_SUBMODULE.findall(b"\0" + listing))


async def fill_index(folder: GitDir, seed: bytes = b"") -> None:
    """Give a git folder of the user's the index of its HEAD, with its submodules hidden.

    `seed` is an index that knows the times of the files, which saves git from reading them all.
    """
    draft = folder.path / "index.graith"
    for leftover in draft, Path(f"{draft}.lock"), folder.path / AGREED_FILE:
        leftover.unlink(missing_ok=True)
    if seed:
        draft.write_bytes(seed)
    drafting = folder.using(folder.git.with_index(draft))
    await drafting.run("read-tree", "-i", "--reset", "--no-recurse-submodules", "HEAD")
    await hide_submodules(drafting)
    draft.rename(folder.path / "index")


async def copy_sparseness(source: GitDir, target: GitDir) -> None:
    """Mark as skip-worktree in one index the paths that are so in the other, if either has been sparse."""
    if not any(os.path.lexists(each.path / "info/sparse-checkout") for each in (source, target)):
        return
    wanted, present = await _skipped(source), await _skipped(target)
    for option, is_skipped in ("--skip-worktree", True), ("--no-skip-worktree", False):
        paths = [path for path, was in present.items() if was != is_skipped == wanted.get(path)]
        await _mark(target, option, paths)


async def _skipped(folder: GitDir) -> dict[bytes, bool]:
    listing = await folder.pipe("ls-files", "-v", "-z")
    return {path: tag in b"Ss" for tag, path in _MERGED_ENTRY.findall(b"\0" + listing)}


async def _mark(folder: GitDir, option: str, paths: list[bytes]) -> None:
    if paths:
        await folder.pipe("update-index", option, "-z", "--stdin", input=b"\0".join([*paths, b""]))
