"""The sessions' `TMPDIR`s. A repository's sessions share one, and each lasts as long as a session uses it."""

import asyncio
import contextlib
import hashlib
import os
import re
from pathlib import Path

from graithd.sessions.records import Record
from graithd.workspaces.workspace import remove_tree
from graithd.workspaces.worktree import repo_folder
from protocol.errors import GraithError
from protocol.paths import Paths, check_private

_SHORT_NAME = re.compile(r"[0-9a-f]{8}")
_REMOVING = ".removing-"


def next_tmp_folder(paths: Paths, record: Record) -> Path:
    """The folder that the session's next launch gets. It is short, since a socket's path has a limit."""
    repo = record.workspace.repo
    if record.sandbox or not repo:  # A shared one would be a way from a sandbox to its neighbours.
        return paths.tmp / record.id
    return paths.tmp / hashlib.sha256(os.fsencode(repo.git_dir)).hexdigest()[:8]


def tmp_folder(paths: Paths, record: Record) -> Path:
    """The folder that its latest launch was given, and that a running agent therefore has."""
    if record.tmp:
        return Path(record.tmp)
    if not record.launch:
        return next_tmp_folder(paths, record)
    # The first release started this agent.
    if record.sandbox:
        return paths.sandboxes / record.id / "tmp"
    repo, root = record.workspace.repo, paths.data / "tmp"
    return repo_folder(root, repo) if repo else root / record.id


def make_tmp_folder(paths: Paths, record: Record) -> None:
    paths.tmp.mkdir(0o700, exist_ok=True)
    if not paths.tmp.is_relative_to(paths.data):
        check_private(paths.tmp)
    tmp_folder(paths, record).mkdir(0o700, parents=True, exist_ok=True)


async def remove_unused_tmp_folders(paths: Paths, records: dict[str, Record]) -> None:
    """Remove each folder that no live session has, unless some session's repository is in it."""
    used = set[Path]()
    for record in records.values():
        if not record.deleted_at:
            used |= {tmp_folder(paths, record), next_tmp_folder(paths, record)}
        if repo := record.workspace.repo:
            used |= {Path(repo.git_dir), Path(record.workspace.path)}
    kept = {folder for path in used for folder in (path, *path.parents)}
    doomed = []
    # All are renamed before the first wait, so that a session that starts meanwhile gets a new folder.
    for folder in _tmp_folders(paths):
        if folder not in kept and folder.resolve() not in kept:
            with contextlib.suppress(OSError):
                doomed.append(folder.rename(folder.with_name(_REMOVING + os.urandom(4).hex())))
                if not _SHORT_NAME.fullmatch(folder.name) and folder.parent.parent == paths.data / "tmp":
                    doomed.append(folder.parent)
    for folder in doomed:
        with contextlib.suppress(OSError):  # The next sweep tries again.
            await asyncio.to_thread(remove_tree if folder.name.startswith(_REMOVING) else os.rmdir, folder)


def _tmp_folders(paths: Paths) -> list[Path]:
    """List those of today, those of the first release, and those that were being removed."""
    roots = {paths.data / "tmp"}
    with contextlib.suppress(OSError, GraithError):
        check_private(paths.tmp)
        roots.add(paths.tmp)
    found = [*paths.sandboxes.glob("*/tmp"), *paths.sandboxes.glob(f"*/{_REMOVING}*")]
    for entry in (entry for root in roots for entry in root.glob("*")):
        if _SHORT_NAME.fullmatch(entry.name) or entry.name.startswith(_REMOVING):
            found.append(entry)
        else:
            found += [*entry.glob("[0-9a-f]" * 12), *entry.glob(f"{_REMOVING}*")]
    return found
