"""Runs a repository's `check` on a commit, for `gr merge`, `gr check` and `gr compare`."""

import asyncio
import contextlib
import logging
import os
import secrets
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from graithd.cancelling import finish_despite_cancel
from graithd.flows.merge.trial import Trial, finish_stale_trial
from graithd.flows.merge.warm_copies import WarmCopies, WarmCopy
from graithd.keeper.processes import LAUNCH_MARKER, end_processes, started_since
from graithd.sessions.commits import SessionWork
from graithd.sessions.environment_fingerprint import lasting_variables
from graithd.sessions.scripts import ScriptFailed
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import LastCheck, now
from graithd.state.services import Notify
from graithd.workspaces.checkouts.populate import included_files
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.repo_config import RepoConfig
from graithd.workspaces.trials.setup_inputs import AccessWatch, CommitFiles, list_files
from graithd.workspaces.trials.trial_checkout import TrialCheckout
from protocol.environment import without_markers
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Environment

log = logging.getLogger(__name__)

LOG_NAME = "check.log"


@dataclass
class _CheckJob:
    """A request to check one commit."""

    work: SessionWork
    commit: str
    repo_config: RepoConfig
    environment: Environment
    notify: Notify

    def report(self, text: str) -> None:
        self.notify(Notice(text, "progress"))


class TrialRunner:
    """Runs checks in trial checkouts, and reuses the result of `setup` where it can."""

    def __init__(self, fleet: Fleet) -> None:
        # This is set when the daemon hands over to another, which then runs the trials' teardowns.
        self.leaves_teardown = False
        self._fleet = fleet
        self._warm = WarmCopies(fleet.paths.stores)
        self._running: set[str] = set()
        # These are temporary folders that an earlier daemon left behind.
        for folder in *fleet.paths.stores.glob("*"), fleet.paths.data / "radar":
            self._warm.remove_soon(folder)
        stale = {path.name.partition(".")[0] for path in fleet.paths.trials.glob("*")}
        self._stale = asyncio.gather(*(finish_stale_trial(fleet, name) for name in stale))

    @property
    def is_idle(self) -> bool:
        return not self._running

    async def check(
        self,
        work: SessionWork,
        commit: str,
        head: str,
        final: str,
        repo_config: RepoConfig,
        environment: Environment,
        notify: Notify,
    ) -> None:
        """Run the repository's check on `commit` in a trial, and store the result in the session's record.

        This raises `ScriptFailed` if the check fails.

        `head` and `final` are stored as the work that was checked. `head` is the session's HEAD, and `final`
        is either that or a commit of the session's uncommitted files on top of it.

        The check runs in the session's environment and sandbox. `environment` is used only if the session's
        own has been lost.
        """
        session = work.session
        if not self._stale.done():  # An old trial's teardown might stop the services of a new one.
            notify(Notice("Waiting for the teardown of an earlier trial", "progress"))
            await asyncio.shield(self._stale)
        job = _CheckJob(work, commit, repo_config, session.environment or environment, notify)
        (session.output_folder / LOG_NAME).unlink(missing_ok=True)
        try:
            await self._run(job)
        except ScriptFailed:
            await self._record_result(session, LastCheck("failed", final, head, now()))
            raise
        await self._record_result(session, LastCheck("passed", final, head, now()))

    async def _record_result(self, session: LiveSession, check: LastCheck) -> None:
        if session.is_stored:
            await session.observe(check=check)

    async def _run(self, job: _CheckJob) -> None:
        # A `teardown` is a sign that `setup` makes more than files, so a copy could not stand in for it.
        if not job.repo_config.setup or job.repo_config.teardown:
            return await self._run_cold(job, None, {})
        key = await _setup_cache_key(job)
        files = await list_files(job.work.merger.git, job.work.repo.path, job.commit)
        if copy := self._warm.claim(key, files):
            try:
                has_run = await self._run_warm(job, copy)
            finally:
                self._warm.release(copy)
            if has_run:
                return None
            self._warm.drop(copy)
        return await self._run_cold(job, key, files)

    async def _run_warm(self, job: _CheckJob, copy: WarmCopy) -> bool:
        """Run the check without `setup`, in a saved copy of a trial in which `setup` has run already.

        Return False, without checking, if the copy cannot be unpacked or switched to the job's commit.
        """
        work = job.work
        async with self._trial(job, copy.name, copy.port) as trial:
            try:
                await self._warm.unpack(copy, trial.folders)
                git = self._git_in(trial)
                await _checkout_of(job, trial, git).move(job.commit)
            except (GraithError, OSError) as error:
                log.warning("cannot use a warm trial", extra={"session": work.record.id, "error": error})
                return False
            job.notify(
                Notice(
                    f"{work.record.name}: setup is reused, since nothing that it reads has changed", "info"
                )
            )
            try:
                await trial.run("check")
            finally:
                await end_processes({trial.record.id})
                self._warm.discard(trial.tree)
        return True

    async def _run_cold(self, job: _CheckJob, key: Hashable | None, files: CommitFiles) -> None:
        """Run `setup` and the check in a new checkout.

        With a `key`, a copy of the checkout is saved under it after `setup`, so that later trials can skip
        that.
        """
        work = job.work
        with contextlib.ExitStack() as lease, contextlib.ExitStack() as afterwards:
            port = lease.enter_context(self._fleet.ports.reserve())
            async with self._trial(job, secrets.token_hex(4), port) as trial:
                git = self._git_in(trial)
                for warning in await _checkout_of(job, trial, git).make(job.commit, work.record.workspace):
                    job.notify(Notice(warning))
                for folder in trial.folders:
                    folder.mkdir(0o700, parents=True, exist_ok=True)
                watch = await asyncio.to_thread(AccessWatch, trial.tree, files) if key else None
                await trial.run("setup")
                if watch and (copy := await self._keep_warm(trial, key, watch)):
                    copy.lease = lease.pop_all()
                    afterwards.callback(self._warm.release, copy)
                await trial.run("check")

    async def _keep_warm(self, trial: Trial, key: Hashable, watch: AccessWatch) -> WarmCopy | None:
        """Save and return a copy of a trial that has just run `setup`, so that later trials can skip that.

        Return None if no copy is made, as when `setup` left a process running or changed no file.
        """
        # `setup` has left a process running, such as a server, which a copy cannot hold.
        if await started_since(trial.record.id, None, 0):
            return None
        if not (
            inputs := await asyncio.to_thread(
                watch.finish, trial.repo_config.setup, trial.repo_config.setup_inputs
            )
        ):
            return None

        def sandbox_prefix(source: Path, target: Path) -> list[str]:
            if not trial.record.sandbox:
                return []
            sandbox, env = trial.context.sandbox, {"PATH": os.defpath}
            return sandbox.command(sandbox.helper_policy(env, [os.path.realpath(source)], [str(target)]), env)

        try:
            copy = WarmCopy(key, trial.tree.name, trial.record.port, inputs)
            return copy if await self._warm.add(copy, trial.folders, watch.began, sandbox_prefix) else None
        except (GraithError, OSError) as error:
            log.warning("cannot keep a trial warm", extra={"trial": trial.tree.name, "error": error})
            return None

    @contextlib.asynccontextmanager
    async def _trial(self, job: _CheckJob, name: str, port: int | None) -> AsyncIterator[Trial]:
        """Yield a new trial, and tear it down afterwards unless that is left to the next daemon."""
        fleet, session = self._fleet, job.work.record
        record = Trial.record_for(fleet.paths, session, name, port)
        trial = Trial(fleet, record, job.repo_config, job.notify, fleet.paths.output / session.id / LOG_NAME)
        trial.save()
        trial.context.keep_environment(job.environment)
        self._running.add(name)
        try:
            if record.sandbox:
                await trial.context.sandbox.prepare(job.work.git)
            yield trial
        finally:
            if not self.leaves_teardown:
                await finish_despite_cancel(self._close(trial))

    async def _close(self, trial: Trial) -> None:
        try:
            await trial.tear_down()
        finally:
            await trial.remove()
            self._running.discard(trial.tree.name)

    def _git_in(self, trial: Trial) -> GitRunner:
        record = trial.record
        git = GitRunner(without_markers(trial.context.variables()) | {LAUNCH_MARKER: record.id})
        return trial.context.sandbox.git(git, writing=True) if record.sandbox else git


async def _setup_cache_key(job: _CheckJob) -> Hashable:
    """Return a key for all that the result of `setup` may depend on, besides the commit's files."""
    work, setup = job.work, job.repo_config.setup
    variables = lasting_variables(job.environment)
    included = await included_files(work.git, work.repo)

    def stamps() -> tuple[object, ...]:
        found = (os.lstat(os.path.join(work.repo.path, path)) for path in included)
        return tuple((each.st_ctime_ns, each.st_size) for each in found)

    name = work.record.name if "GRAITH_SESSION_NAME" in setup else ""
    settings = msgspec.json.encode([job.repo_config.setup_inputs, work.record.sandbox])
    return work.repo, setup, name, settings, frozenset(variables.items()), await asyncio.to_thread(stamps)


def _checkout_of(job: _CheckJob, trial: Trial, tree_git: GitRunner) -> TrialCheckout:
    work = job.work
    return TrialCheckout(work.merger.git, tree_git, work.repo, trial.tree, job.report, work.store)
