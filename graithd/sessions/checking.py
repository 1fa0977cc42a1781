"""Runs a repository's `check` on a commit, in a checkout that is made for that and then removed."""

import asyncio
import dataclasses
import secrets
from collections.abc import Callable

from msgspec.structs import replace

from graithd.keeper.processes import end_processes
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.project import Project
from graithd.sessions.scripts import ScriptFailed, Scripts
from graithd.sessions.work import Work
from graithd.workspaces.furnishing import furnish
from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.messages import Notice


async def check_commit(
    work: Work, commit: str, project: Project, notify: Notify, abandoned: Callable[[], bool]
) -> None:
    """In the session's sandbox, if it has one. Raises `ScriptFailed`."""
    fleet, name = work.fleet, secrets.token_hex(8)
    folder = fleet.paths.trials / name
    workspace = Workspace("worktree", str(folder), work.repo, "graith-trial", clone=bool(work.record.sandbox))

    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    with fleet.ports.lend() as port:
        trial = replace(work.record, workspace=workspace, port=port)
        scripts = Scripts(fleet, trial, project, notify, _marker(name), abandoned, identity=_marker(name))
        try:
            if workspace.clone:
                clone = fleet.clone(trial, writing=True)
                await clone.make(report, commit)
                warnings = await clone.check_out(commit, report)
            else:
                await _borrow(work, str(folder), commit)
                warnings = await furnish(work.git, workspace, report)
            for warning in warnings:
                notify(Notice(warning))
            await _run_all(scripts)
        finally:
            await _remove(fleet, name)


async def _borrow(work: Work, folder: str, commit: str) -> None:
    """A clone that shares the repository's objects. Unlike a worktree, it leaves no trace there."""
    git = work.git
    options = "--quiet", "--shared", "--no-checkout", "--origin=origin"
    await git.run(work.repo.path, "clone", *options, work.repo.git_dir, folder)
    await git.run(folder, "checkout", "--quiet", "--detach", commit)
    if origin := await git.ask(work.repo.path, "config", "remote.origin.url"):
        # Submodules' addresses may be relative to it.
        await git.run(folder, "remote", "set-url", "origin", origin)


async def _run_all(scripts: Scripts) -> None:
    try:
        await scripts.run("setup")
        await scripts.run("check")
    finally:
        try:
            await dataclasses.replace(scripts, abandoned=lambda: False).run("teardown")
        except ScriptFailed as error:
            scripts.notify(Notice(error.message))


async def remove_stale_trials(fleet: Fleet) -> None:
    """Those that the last daemon was running."""
    for folder in list(fleet.paths.trials.glob("*")):
        await _remove(fleet, folder.name)


def _marker(name: str) -> str:
    return f"trial-{name}"


async def _remove(fleet: Fleet, name: str) -> None:
    await end_processes({_marker(name)})
    await asyncio.to_thread(remove_tree, fleet.paths.trials / name)
