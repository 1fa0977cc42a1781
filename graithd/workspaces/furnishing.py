"""What a new checkout needs beyond its commit: the ignored files that are named for it, and submodules."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.git import GitError, GitRunner, Step
from graithd.workspaces.workspace import Workspace

INCLUDES = ".worktreeinclude"
SILENCE_LIMIT = 60.0


async def furnish(git: GitRunner, workspace: Workspace, report: Callable[[str], None]) -> list[str]:
    """Before anything has run in it. Its files may be an agent's all the same. Returns warnings."""
    warnings = [await _add_submodules(git, workspace, report), *await _copy_included(git, workspace)]
    return list(filter(None, warnings))


async def _add_submodules(git: GitRunner, workspace: Workspace, report: Callable[[str], None]) -> str:
    assert workspace.repo
    own, users = Path(workspace.path, ".gitmodules"), Path(workspace.repo.path, ".gitmodules")
    if own.is_symlink() or not own.is_file():
        return ""
    # They are fetched with the user's credentials, so a sandboxed agent must not be able to name one.
    if workspace.clone and not (users.is_file() and users.read_bytes() == own.read_bytes()):
        return "its submodules were left out, since its .gitmodules differs from that of your checkout"
    inert = "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"
    update = "submodule", "update", "--init", "--recursive", "--checkout", "--progress"
    try:
        await git.run(
            workspace.path, *inert, *update, step=Step("Fetching submodules", report, SILENCE_LIMIT)
        )
    except GitError as error:
        return f"its submodules could not be fetched ({error.cause})"
    return ""


async def _copy_included(git: GitRunner, workspace: Workspace) -> list[str]:
    assert workspace.repo
    checkout = workspace.repo.path
    if not os.path.isfile(os.path.join(checkout, INCLUDES)):
        return []
    named = await git.pipe(checkout, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDES}")
    ignored = await git.pipe(checkout, "check-ignore", "-z", "--stdin", input=named, also=1)
    names = [os.fsdecode(name) for name in ignored.split(b"\0") if name]
    return await asyncio.to_thread(
        lambda: [_copy(Path(checkout), Path(workspace.path), name) for name in names]
    )


def _copy(checkout: Path, tree: Path, name: str) -> str:
    source, target = checkout / name, tree.resolve() / name
    if os.path.lexists(target):
        return ""
    if Path(os.path.realpath(target)) != target:
        return f"{name} was not copied, since a link would lead it elsewhere"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and not source.is_symlink():  # Git lists a nested repository as one entry.
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
    except OSError as error:
        return f"{name} was not copied ({error.strerror or error})"
    return ""
