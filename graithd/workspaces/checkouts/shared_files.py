"""Keeps in step two indexes that describe the same files: the user's, and a sandboxed agent's.

No function here reads or writes the files themselves.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.git.git_dir import GitDir

AGREED_FILE = "index.agreed"  # This file in the user's git folder lists what both sides last had staged.

_CHANGE = re.compile(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0")
# In `git ls-files -v`, a lowercase letter stands for assume-unchanged, and S for skip-worktree.
_WATCHED_SUBMODULE = re.compile(rb"\0[A-Z] 160000 \w+ 0\t([^\0]*)")
_MERGED_ENTRY = re.compile(rb"\0([HhSs]) ([^\0]*)")


class IndexChange(NamedTuple):
    mode: bytes  # A mode of zeros removes the path.
    object: bytes
    path: bytes


async def apply_commits(folder: GitDir, old: str, new: str, hide_submodules: bool = False) -> None:
    """Change the index as from the commit `old` to `new`. What is staged for other paths stays.

    This is safe to repeat. For `hide_submodules`, see the function of that name.
    """
    listing = await folder.pipe("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    await change_index(folder, [*map(IndexChange._make, _CHANGE.findall(listing))], hide_submodules)


async def change_index(folder: GitDir, changes: list[IndexChange], hide_submodules: bool = False) -> None:
    files, hidden = bytearray(), bytearray()
    for mode, name, path in changes:
        entries = hidden if hide_submodules and mode == b"160000" else files
        entries += b"%s %s\t%s\0" % (mode, name, path)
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
