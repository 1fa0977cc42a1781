"""Defines a trial: a checkout of one commit, in which a repository's `setup` and `check` run.

A trial has a session id, ports and a temporary folder of its own.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path

import msgspec

from graithd.keeper.processes import end_processes
from graithd.sessions.scripts import ScriptFailed, ScriptName, ScriptRunner
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.state.tmp_folders import tmp_folder
from graithd.structs import replace
from graithd.workspaces.repo_config import RepoConfig
from graithd.workspaces.trials.trial_checkout import TRIAL_BRANCH
from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.config.schema import Duration
from protocol.errors import GraithError
from protocol.files import write_atomically
from protocol.messages import Notice
from protocol.paths import Paths

log = logging.getLogger(__name__)


class _StoredTrial(msgspec.Struct):
    """The file beside a trial's checkout, from which the next daemon can tear the trial down."""

    record: Record
    teardown: str  # This is empty until one of the trial's scripts has started.
    timeout: float


@dataclass
class Trial:
    fleet: Fleet
    record: Record  # This is a copy of the session's record, with the trial's id, folder and port.
    repo_config: RepoConfig
    notify: Notify
    log: Path | None = None
    is_set_up: bool = False  # Once any script has started, `teardown` has to run.

    @classmethod
    def record_for(cls, paths: Paths, session: Record, name: str, port: int | None) -> Record:
        tree, repo = str(paths.trials / name), session.workspace.repo
        workspace = Workspace("worktree", tree, repo, TRIAL_BRANCH, clone=bool(session.sandbox))
        return replace(session, id=_id_of(name), workspace=workspace, port=port, launch=None)

    @property
    def context(self) -> SessionContext:
        return SessionContext(self.fleet, self.record)

    @property
    def tree(self) -> Path:
        return Path(self.record.workspace.path)

    @property
    def tmp(self) -> Path:
        """The trial's own temporary folder, rather than the one that the repository's sessions share."""
        return tmp_folder(self.fleet.paths, replace(self.record, workspace=Workspace("scratch", "")))

    @property
    def folders(self) -> list[Path]:
        """The trial's own folders, which `setup` may fill. The checkout comes first."""
        return [
            self.tree,
            self.tmp,
            *([self.context.sandbox.home] if self.record.sandbox else []),
        ]

    def save(self) -> None:
        self.tree.parent.mkdir(exist_ok=True)
        teardown = self.repo_config.teardown if self.is_set_up else ""
        content = msgspec.json.encode(_StoredTrial(self.record, teardown, float(self.repo_config.timeout)))
        write_atomically(self.tree.with_suffix(".json"), content, sync=bool(teardown), sole_writer=True)

    async def run(self, name: ScriptName) -> None:
        """Run one of the repository's scripts in the trial, and raise `ScriptFailed` if it fails."""
        if not self.is_set_up:
            self.is_set_up = True
            self.save()
        scripts = ScriptRunner(
            self.context, self.repo_config, self.notify, self.record.id, log=self.log, tmp=self.tmp
        )
        await scripts.run(name)

    async def tear_down(self) -> None:
        """Run `teardown` if any script has started. A failure is only a warning."""
        if self.is_set_up:
            try:
                await self.run("teardown")
            except (ScriptFailed, OSError) as error:
                self.notify(Notice(str(error)))

    async def remove(self) -> None:
        await end_processes({self.record.id})
        await asyncio.to_thread(remove_tree, self.tmp)
        await _remove(self.fleet, self.tree.name)


async def finish_stale_trial(fleet: Fleet, name: str) -> None:
    """End the processes of a trial that the last daemon left, run its `teardown`, and remove its files."""
    try:
        await end_processes({_id_of(name)})
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            content = (fleet.paths.trials / f"{name}.json").read_bytes()
            stored = msgspec.json.decode(content, type=_StoredTrial)
            repo_config = RepoConfig(teardown=stored.teardown, timeout=Duration(stored.timeout))
            trial = Trial(
                fleet, stored.record, repo_config, lambda notice: log.info(notice.text), is_set_up=True
            )
            await trial.tear_down()
            await trial.remove()
        await _remove(fleet, name)
    except (GraithError, OSError) as error:
        log.error("cannot remove a trial", extra={"trial": name, "error": error})


def _id_of(name: str) -> str:
    return f"trial-{name}"


async def _remove(fleet: Fleet, name: str) -> None:
    for folder in fleet.paths.sandboxes / _id_of(name), fleet.paths.trials / name:
        await asyncio.to_thread(remove_tree, folder)
    for file in fleet.paths.trials.glob(f"{name}.json*"):
        file.unlink()
    fleet.environments.keep(_id_of(name), None)
