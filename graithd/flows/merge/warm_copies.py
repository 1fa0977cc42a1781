"""Keeps copies of trial checkouts as `setup` left them, so that the next trial need not run it again.

A warm copy is made before any check has run, and no script ever runs in it. Each trial gets a spare, which is
a copy of the warm copy, so nothing that one trial does can reach another.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graithd.workspaces.git.object_store import make_store
from graithd.workspaces.trials.setup_inputs import CommitFiles, SetupInputs
from graithd.workspaces.workspace import remove_tree
from protocol.errors import GraithError

log = logging.getLogger(__name__)

MAX_AGE = 3600.0  # After this many seconds, `setup` might install something newer.
MAX_BYTES = 8 << 30  # This limit covers all the copies and their spares together.

SandboxPrefix = Callable[
    [Path, Path], list[str]
]  # This returns the arguments to put before `cp`, so that it can read one folder and write another.


@dataclass(eq=False)
class WarmCopy:
    """A copy of a trial's folders as they were just after `setup`, so that later trials can skip that.

    Installed programs remember their own path and ports, so a trial that uses the copy takes over the
    original trial's folder name and ports.
    """

    key: Hashable
    name: str
    port: int | None
    inputs: SetupInputs
    folder: Path = field(init=False)  # This holds the trial's folders, named by number. The checkout is "0".
    size: int = 0
    # The lease keeps the ports reserved.
    lease: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    in_use: bool = True
    spare: asyncio.Task[Path] | None = None
    made_at: float = field(default_factory=time.time)


class WarmCopies:
    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._copies: list[WarmCopy] = []
        self._removals: set[asyncio.Task[None]] = set()

    def claim(self, key: Hashable, files: CommitFiles) -> WarmCopy | None:
        """Return a saved trial in which `setup` did what it would do in a commit with `files`, or None.

        The copy must have been saved under `key`. No other trial gets it until `release` is called.
        """
        self.drop_old()
        for copy in [each for each in self._copies if each.key == key and not each.in_use]:
            if copy.inputs.are_valid_for(files, copy.folder / "0"):
                copy.in_use = True
                return copy
        return None

    def release(self, copy: WarmCopy) -> None:
        copy.in_use = False
        asyncio.get_running_loop().call_later(copy.made_at + MAX_AGE + 1 - time.time(), self.drop_old)

    async def add(self, copy: WarmCopy, roots: list[Path], since: int, sandbox_prefix: SandboxPrefix) -> bool:
        """Save the folders `roots` of a trial that has just run `setup` as `copy`.

        Return whether they were saved. Nothing is saved if no file has changed after the time `since`, or if
        there is too little room. Unused copies are removed if they have the same key, or to stay under
        `MAX_BYTES`.
        """
        size, newest = await asyncio.to_thread(_measure, roots)
        if newest <= since or 2 * size > min(MAX_BYTES, shutil.disk_usage(roots[0]).free // 4):
            return False
        folder = make_store(self._parent)
        try:
            for number, root in enumerate(roots):
                await _copy(root, folder / str(number), sandbox_prefix(root, folder))
        except BaseException:
            self.remove_soon(folder)
            raise
        copy.folder, copy.size = folder, size
        for other in [each for each in self._copies if not each.in_use]:
            if other.key == copy.key or 2 * sum(each.size for each in (*self._copies, copy)) > MAX_BYTES:
                self.drop(other)
        self._copies.append(copy)
        copy.spare = asyncio.create_task(self._make_spare(copy))
        return True

    async def unpack(self, copy: WarmCopy, roots: list[Path]) -> None:
        """Fill a new trial's folders `roots` with the files of `copy`.

        A duplicate that was made in advance is moved into place, and the next duplicate is begun in the
        background.
        """
        assert copy.spare
        spare = await asyncio.shield(copy.spare)
        copy.spare = asyncio.create_task(self._make_spare(copy))
        try:
            for number, root in enumerate(roots):
                root.parent.mkdir(0o700, parents=True, exist_ok=True)
                await asyncio.to_thread(shutil.move, spare / "copy" / str(number), root)
        finally:
            self.remove_soon(spare)

    def drop(self, copy: WarmCopy) -> None:
        self._copies.remove(copy)
        copy.lease.close()
        self._start_removal(self._remove_copy(copy))

    def drop_old(self) -> None:
        for copy in [each for each in self._copies if not each.in_use]:
            if not 0 <= time.time() - copy.made_at < MAX_AGE:
                self.drop(copy)

    def discard(self, tree: Path) -> None:
        """Move a finished trial's checkout away so that its path is free, and remove it in the background."""
        with contextlib.suppress(OSError):  # If this fails, the trial removes the tree itself.
            tree.rename((folder := make_store(self._parent)) / "tree")
            self.remove_soon(folder)

    def remove_soon(self, folder: Path) -> None:
        self._start_removal(asyncio.to_thread(remove_tree, folder))

    async def _make_spare(self, copy: WarmCopy) -> Path:
        spare = make_store(self._parent)
        try:
            await _copy(copy.folder, spare / "copy", [])
        except BaseException:
            self.remove_soon(spare)
            raise
        return spare

    async def _remove_copy(self, copy: WarmCopy) -> None:
        try:
            if copy.spare:
                await asyncio.to_thread(remove_tree, await copy.spare)
        finally:
            await asyncio.to_thread(remove_tree, copy.folder)

    def _start_removal(self, removal: Coroutine[Any, Any, None]) -> None:
        async def logged() -> None:
            try:
                await removal
            except (GraithError, OSError) as error:
                log.warning("cannot remove a trial's copy", extra={"error": error})

        self._removals.add(task := asyncio.create_task(logged()))
        task.add_done_callback(self._removals.discard)


def _measure(roots: list[Path]) -> tuple[int, int]:
    """Return the bytes that the folders take, and the time of their latest change outside .git."""
    size = newest = 0
    for root in roots:
        for parent, folders, files in os.walk(root):
            is_git = Path(parent).is_relative_to(root / ".git")
            for name in *folders, *files:
                found = os.lstat(os.path.join(parent, name))
                size += max(found.st_size, 4096)
                if not (is_git or name == ".git"):
                    newest = max(newest, found.st_ctime_ns)
    return size, newest


async def _copy(source: Path, target: Path, wrapper: list[str]) -> None:
    """Copy a folder with `cp`, which keeps hard links, and shares blocks where the file system can."""
    devnull = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *(*wrapper, "cp", "-a", str(source), str(target)),
        env={"PATH": os.defpath},
        stdin=devnull,
        stdout=devnull,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        errors = (await process.communicate())[1]
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise GraithError("io", f"could not copy {source} ({errors.decode(errors='replace').strip()[-200:]})")
