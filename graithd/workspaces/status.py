"""What a workspace holds that is nowhere else. Reading it never locks or rewrites the index."""

import asyncio
import os
from typing import NamedTuple

from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.workspace import Workspace

_FIELDS_BEFORE_PATH = {b"1": 8, b"u": 10}


class TreeStatus(NamedTuple):
    branch: str | None = None
    dirty: bool = False
    unpushed: int = 0
    error: str | None = None
    commit: str | None = None
    diverged: bool = False


async def read_status(git: GitRunner, workspace: Workspace) -> TreeStatus:
    options = ["--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=normal"]
    if not workspace.repo:
        return TreeStatus()
    try:
        report = await git.run(workspace.path, "status", *options)
    except GitError as error:
        return TreeStatus(error=error.cause)
    lines = report.encode(errors="replace").decode().split("\n")
    headers = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# "))
    branch, commit = headers["branch.head"], headers["branch.oid"]
    unpushed = None
    if commit not in (workspace.base_commit, "(initial)"):
        # Commits that the base has are not the session's, pushed or not.
        known = [
            workspace.base_commit,
            f"refs/heads/{workspace.base_branch}" if workspace.base_branch else None,
        ]
        counting = ["--count", "--ignore-missing", commit, "--not", "--remotes", *filter(None, known), "--"]
        unpushed = await git.ask(workspace.path, "rev-list", *counting)
    return TreeStatus(
        None if branch == "(detached)" else branch,
        len(lines) > len(headers),
        int(unpushed or 0),
        commit=commit,
    )


async def read_fingerprint(git: GitRunner, workspace: Workspace) -> tuple[str, list[object]]:
    """Its HEAD, and what changes whenever an uncommitted file does. That is empty if it has none."""
    options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"
    entries = (await git.pipe(workspace.path, "status", *options)).split(b"\0")[:-1]

    def stamp(entry: bytes) -> object:
        name = entry.split(b" ", _FIELDS_BEFORE_PATH.get(entry[:1], 1))[-1]
        try:
            found = os.lstat(os.path.join(os.fsencode(workspace.path), name))
        except OSError:
            return entry
        return entry, found.st_ctime_ns, found.st_size

    stamps = await asyncio.to_thread(
        lambda: [stamp(entry) for entry in entries if not entry.startswith(b"#")]
    )
    return entries[0].decode().removeprefix("# branch.oid "), stamps
