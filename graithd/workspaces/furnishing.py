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
NOT_IGNORED = f"some files of {INCLUDES} were left out, since its commit does not ignore them"
_INERT = "-c", "core.fsmonitor=false"


async def furnish(git: GitRunner, workspace: Workspace, report: Callable[[str], None]) -> list[str]:
    """A checkout that is in no sandbox. Returns warnings."""
    warnings = []
    if Path(workspace.path, ".gitmodules").is_file():
        warnings += await _add_submodules(git, workspace, report, "--recursive")
    named = await _included(git, workspace)
    ignored = await _ignored(git, workspace.path, named)
    warnings += await _copy_all(workspace, ignored)
    return warnings + ([NOT_IGNORED] if ignored != named else [])


async def furnish_clone(
    git: GitRunner, workspace: Workspace, commit: str, report: Callable[[str], None]
) -> list[str]:
    """Before its checkout. That can run an agent's code, and no unconfined git may go there afterwards."""
    assert workspace.repo
    tree, checkout, warnings = workspace.path, workspace.repo.path, []
    if modules := await git.ask(tree, "rev-parse", "--verify", "--quiet", f"{commit}:.gitmodules"):
        # They are fetched with the user's credentials, so an agent must not be able to name one.
        if modules == await git.ask(checkout, "rev-parse", "--verify", "--quiet", ":.gitmodules"):
            await git.run(tree, *_INERT, "read-tree", "--no-recurse-submodules", commit)
            nested = ["--recursive"] * (await _pins(git, tree) <= await _pins(git, checkout))
            warnings += await _add_submodules(git, workspace, report, *nested)
        else:
            warnings += ["its submodules were left out, since its .gitmodules differs from your checkout's"]
    return warnings + await _copy_all(workspace, await _included(git, workspace))


async def _pins(git: GitRunner, tree: str) -> set[bytes]:
    entries = (await git.pipe(tree, *_INERT, "ls-files", "--stage", "-z")).split(b"\0")
    return {entry for entry in entries if entry.startswith(b"160000 ")}


async def _add_submodules(
    git: GitRunner, workspace: Workspace, report: Callable[[str], None], *options: str
) -> list[str]:
    update = "submodule", "update", "--init", "--checkout", "--progress", *options
    step = Step("Fetching submodules", report, SILENCE_LIMIT)
    try:
        await git.run(workspace.path, *_INERT, *update, step=step)
    except GitError as error:
        return [f"its submodules could not be fetched ({error.cause})"]
    return []


async def _included(git: GitRunner, workspace: Workspace) -> bytes:
    assert workspace.repo
    checkout = workspace.repo.path
    if not os.path.isfile(os.path.join(checkout, INCLUDES)):
        return b""
    named = await git.pipe(checkout, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDES}")
    return await _ignored(git, checkout, named)


async def _ignored(git: GitRunner, tree: str, names: bytes) -> bytes:
    if not names:
        return b""
    # Without --no-index, a name inside a submodule would be an error.
    return await git.pipe(tree, "check-ignore", "--no-index", "-z", "--stdin", input=names, also=1)


async def _copy_all(workspace: Workspace, names: bytes) -> list[str]:
    assert workspace.repo
    checkout, tree = Path(workspace.repo.path), Path(workspace.path)
    problems = (_copy(checkout, tree, os.fsdecode(name)) for name in names.split(b"\0") if name)
    return await asyncio.to_thread(lambda: list(filter(None, problems)))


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
