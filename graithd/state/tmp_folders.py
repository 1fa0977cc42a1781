"""Makes and removes the sessions' `TMPDIR`s.

A repository's unsandboxed sessions share one folder, and each folder lasts as long as a session uses it.
"""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path

from graithd.state.records import Record
from graithd.workspaces.checkouts.worktree import repo_folder
from graithd.workspaces.workspace import remove_tree
from protocol.errors import GraithError
from protocol.paths import Paths, check_private

_REMOVING = ".removing-"


def next_tmp_folder(paths: Paths, record: Record) -> Path:
    """Return the TMPDIR that the session's agent will get when it is next started.

    The path is short, since the length of a socket's path has a limit.
    """
    repo = record.workspace.repo
    # A shared folder would give a sandbox a way to reach other sessions.
    if record.sandbox or record.has_own_tmp or not repo:
        return paths.tmp / record.id
    return paths.tmp / hashlib.sha256(os.fsencode(repo.git_dir)).hexdigest()[:8]


def tmp_folder(paths: Paths, record: Record) -> Path:
    """Return the TMPDIR that the session's agent was last started with, or will get if it never was."""
    if not record.launch:  # A trial merge's copy of its session's record has no launch either.
        return next_tmp_folder(paths, record)
    return Path(record.tmp) if record.tmp else _legacy_tmp_folder(paths, record)


def make_tmp_folder(paths: Paths, record: Record) -> None:
    paths.tmp.mkdir(0o700, exist_ok=True)
    if not paths.tmp.is_relative_to(paths.data):
        check_private(paths.tmp)
    tmp_folder(paths, record).mkdir(0o700, parents=True, exist_ok=True)


async def remove_unused_tmp_folders(paths: Paths, records: dict[str, Record]) -> None:
    """Remove each TMPDIR that no undeleted session uses, unless it holds a session's repository or files."""
    used = set[Path]()
    for record in records.values():
        if not record.deleted_at:
            used |= {tmp_folder(paths, record), next_tmp_folder(paths, record)}
        if repo := record.workspace.repo:
            used |= {Path(repo.git_dir), Path(record.workspace.path)}
    kept = {folder for path in used for folder in (path, *path.parents)}
    old = {_legacy_tmp_folder(paths, record) for record in records.values()}
    # All are renamed before the first wait, so that a session that starts meanwhile gets a new folder.
    to_remove = []
    for folder in {*_existing_tmp_folders(paths), *old} - kept:
        with contextlib.suppress(OSError):
            if folder.resolve() not in kept:
                to_remove.append(folder.rename(folder.with_name(_REMOVING + os.urandom(4).hex())))
    for folder in to_remove:
        with contextlib.suppress(OSError):  # The next sweep tries again.
            await asyncio.to_thread(remove_tree, folder)
            if folder.parent.parent == paths.data / "tmp":
                folder.parent.rmdir()


def _legacy_tmp_folder(paths: Paths, record: Record) -> Path:
    """Return the TMPDIR that graith's first release gave the session, and did not store in its record."""
    if record.sandbox:
        return paths.sandboxes / record.id / "tmp"
    repo, root = record.workspace.repo, paths.data / "tmp"
    return repo_folder(root, repo) if repo else root / record.id


def _existing_tmp_folders(paths: Paths) -> list[Path]:
    """List the sessions' TMPDIRs on disk, including half-removed ones. A trial's TMPDIR is left out."""
    try:
        if not paths.tmp.is_relative_to(paths.data):
            check_private(paths.tmp)
    except (GraithError, OSError):
        return []
    return [*paths.tmp.glob("[0-9a-f]" * 8), *paths.tmp.glob(f"{_REMOVING}*")]
