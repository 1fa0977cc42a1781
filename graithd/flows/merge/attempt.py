"""Makes one attempt at a queued merge: combine, check, move the base, and then push and delete."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from graithd.cancelling import finish_despite_cancel
from graithd.flows.merge.check import TrialRunner
from graithd.flows.merge.commit import Committer
from graithd.flows.merge.entries import Landing, QueuedMerge, QueueFile
from graithd.keeper.processes import LAUNCH_MARKER
from graithd.sessions.commits import SessionWork
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.restack import move_dependents
from graithd.sessions.scripts import ScriptFailed
from graithd.sessions.start_commit import fetch_base
from graithd.sessions.unsaved_work import unsaved_work
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.workspaces.git import repository
from graithd.workspaces.git.repository import BaseBranch
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.merging.commit_hooks import HookRefused
from graithd.workspaces.merging.fast_forward import advance_branch, check_can_advance, fast_forward
from graithd.workspaces.merging.merge import MergeConflict
from graithd.workspaces.merging.push import hooks_folder, push_branch
from graithd.workspaces.merging.required_content import check_submodules_pushed, save_commit_content
from protocol.environment import without_markers
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.messages.work import MergeResult
from protocol.text import listed

MAX_CHECK_ROUNDS = 3  # This limits the retries for a base that keeps moving while the check runs.
MAX_LANDED = 20


@dataclass
class MergeAttempt:
    fleet: Fleet
    trials: TrialRunner
    entries: QueueFile
    entry: QueuedMerge
    environment: Environment  # This is the environment of `gr merge`.
    notify: Notify
    agent_can_mend: bool = False  # This is set if the cause of a failure lies in the session's work.

    @property
    def result(self) -> MergeResult:
        return self.entry.result

    async def run(self) -> None:
        """Carry out the merge, and record its success or failure in the entry's result."""
        result = self.result
        try:
            await self._run()
        except MergeConflict as conflict:
            result.status, result.message, result.files = "conflict", conflict.message, conflict.files
            self.agent_can_mend = True
        except ScriptFailed as failure:
            result.status, result.message, result.output = "check_failed", failure.message, failure.output
            result.log, self.agent_can_mend = str(failure.log), True
        except HookRefused as refusal:
            result.status, result.message, result.output = "refused", str(refusal), refusal.output
            self.agent_can_mend = refusal.agent_can_mend
        except (GraithError, OSError) as error:
            self.fail(str(from_os_error(error) if isinstance(error, OSError) else error))

    def fail(self, message: str) -> None:
        """Record why the attempt went no further. A merge that was already made keeps its status."""
        if self.result.status == "queued":
            self.result.status = "refused"
        text = message.encode(errors="replace").decode()
        self.result.message = "; ".join(filter(None, [self.result.message, text]))

    async def _run(self) -> None:
        entry, result = self.entry, self.result
        session = self.fleet.sessions.get(entry.session_id)
        if not session or session.record.deleted_at:
            if result.status == "queued":
                raise GraithError("not_found", "it was deleted")
            result.deleted = True  # The last daemon merged the session, and then deleted it.
            return
        if session.record.workspace.kind != "worktree":
            raise GraithError("invalid", "it has no branch of its own")
        git = GitRunner(without_markers(self.environment.decoded()) | {LAUNCH_MARKER: entry.marker})
        async with SessionWork.of(session, git).in_store() as work:
            work.merger.report = self._report
            has_landed = await self._record_landing(work)
            if entry.cancelled:  # The last daemon stopped before it had finished cancelling the entry.
                raise GraithError("interrupted", "the rest was cancelled" if has_landed else entry.cancelled)
            if not has_landed:
                await self._merge(work)
            if entry.options.push and not result.pushed:
                with self._failure_noted("pushed"):
                    await self._push(work)
        if entry.options.delete:
            with self._failure_noted("deleted"):
                await self._delete(work)

    async def _merge(self, work: SessionWork) -> None:
        entry, options, result = self.entry, self.entry.options, self.result
        head, changes = await work.head_and_changes()
        entry.tried, entry.tried_work = head, entry.digest_of(head, changes)
        await work.check_no_git_operation()
        if changes.paths and not options.commit:
            cause = f"it has uncommitted work ({listed(changes.paths, 5)})"
            raise GraithError("uncommitted", cause, "pass --commit, or have it commit")
        await self._fetch_before_push(work)
        for lower in self._clones_on(work, self._base_name(work)):
            await lower.git_status.check()  # This copies the clone's commits to the person's repository.
        committer, final = Committer(work, entry.marker, self._report), await work.export_commit(head)
        if changes.paths:
            final = await committer.commit_uncommitted(head, changes, options.message)
        for _ in range(MAX_CHECK_ROUNDS):
            base, local = await self._base(work)
            result.base, result.commit = base.branch, base.commit
            await work.check_not_reverted(base, final)
            ground = await work.effective_base(base.commit, final)
            await work.check_no_stray_commits(head, ground)
            write_message = partial(self._write_message, committer, base, ground, head, final)
            combined = await work.merger.combine(
                options.method, base.commit, ground, final, write_message, bool(work.record.sandbox)
            )
            if combined != base.commit:
                await self._check(work, base, combined, head, final)
                if entry.project.check:
                    await self._fetch_before_push(work)
            if (base, local) == await self._base(work):
                entry.landing = Landing(base.branch, base.commit, combined, head, final)
                return await self._land(work, entry.landing, local)
        raise GraithError(
            "busy", f"{result.base} has moved {MAX_CHECK_ROUNDS} times while it was being checked"
        )

    async def _fetch_before_push(self, work: SessionWork) -> None:
        """Fetch the base if the merge is to be pushed.

        A merge onto a stale base could not be pushed, and nor could any merge that follows it.
        """
        if self.entry.options.push:
            await fetch_base(self.fleet, work.git, work.repo, self._base_name(work), self.notify)

    def _base_name(self, work: SessionWork) -> str | None:
        """Return the name of the branch to merge into.

        The record is read afresh, since an earlier entry's `--delete` may have given the session another
        base.
        """
        return self.entry.options.into or work.session.record.workspace.base_branch

    async def _base(self, work: SessionWork) -> tuple[BaseBranch, str | None]:
        """Return the branch to merge into, and the commit of the local branch of that name if it exists."""
        name = self._base_name(work)
        if not (base := await repository.current_base(work.git, work.repo, name)):
            raise GraithError("no_base", f"{name} is no branch", "name one with --into")
        if base.branch == work.record.workspace.branch:
            hint = "name another branch with --into"
            raise GraithError("no_base", f"it works on {base.branch} itself", hint)
        return base, (await repository.branch_tips(work.git, work.repo, base.branch))[0]

    async def _write_message(
        self, committer: Committer, base: BaseBranch, ground: str, head: str, final: str
    ) -> str:
        record, options = committer.work.record, self.entry.options
        if options.message:
            candidates = [options.message]
        elif options.method == "squash":
            candidates = [await committer.work.merger.squash_message(ground, final, record.name)]
        else:  # Hooks that lint messages recognize a merge by git's own wording.
            candidates = [
                f"Merge {record.name}",
                f"Merge branch '{record.workspace.branch}' into {base.branch}",
            ]
        return await committer.approve_message(head, *candidates)

    async def _check(self, work: SessionWork, base: BaseBranch, combined: str, head: str, final: str) -> None:
        workspace = work.record.workspace
        await check_submodules_pushed(work.merger.git, workspace, base.commit, combined, self._report)
        if self.entry.project.check:
            await self.trials.check(
                work, combined, head, final, self.entry.project, self.environment, self.notify
            )

    async def _land(self, work: SessionWork, landing: Landing, local: str | None) -> None:
        """Copy the merge's commits into the person's repository, and move the base branch to the result.

        The queue is saved before the move, with `landing` in it, so that the next daemon can finish after a
        crash. Afterwards the merge is recorded on the session.
        """
        before, after = landing.before, landing.after
        if after != before and landing.final != landing.head:
            # A refusal must come before uncommitted work is copied to the person's repository.
            await check_can_advance(work.git, work.repo, landing.branch, after, work.repo_with_store)
        await work.save_to_repository(after, landing.final, f"^{before}")
        for commit in {after, landing.final} - {before}:
            await save_commit_content(
                work.git,
                work.tree_git,
                work.record.workspace,
                before,
                commit,
                self._report,
                work.required_store,
            )
        await self.entries.save()
        try:
            if after != before:
                git = work.git.with_env(**{LAUNCH_MARKER: self.entry.landing_marker})
                await advance_branch(git, work.repo, landing.branch, local, after, self._report)
        finally:  # The base may have moved even if the attempt has just been cancelled.
            await finish_despite_cancel(self._record_landing(work))

    async def _record_landing(self, work: SessionWork) -> bool:
        """Finish a merge whose result is on the base branch, or return False if the result is not there.

        This records the merge on the queue's entry and on the session, puts the commit that `--commit` made
        on the session's branch, updates the private clones that have the base checked out, and gives sessions
        that were based on this one its base. It is safe to repeat after a crash.
        """
        fleet, session, landing, result = self.fleet, work.session, self.entry.landing, self.result
        base = landing and await repository.current_base(work.git, work.repo, landing.branch)
        if not (landing and base and await work.merger.is_ancestor(landing.after, base.commit)):
            self.entry.landing = None
            return False
        if self.entry.is_settled:
            return True
        result.base, result.commit = landing.branch, landing.after
        result.status = "nothing" if landing.after == landing.before else "merged"
        if self.entry.options.commit:
            await self._give_commit(work, landing)
        if result.status == "merged":
            await self._update_clones_on(work, landing)
        if session.is_stored and landing.final != work.record.workspace.base_commit:
            spans = [*(session.record.landed or ())]
            if result.status == "merged" and (landing.before, landing.after) not in spans:
                spans.append((landing.before, landing.after))
            session.merge_verdict = None
            await session.observe(merged=(landing.final, landing.after), landed=spans[-MAX_LANDED:])
            # Otherwise the sessions stacked on this one would later be merged into a finished branch.
            if not self.entry.options.into:
                await move_dependents(fleet, session, self.notify)
        if result.status == "merged":
            session.emit("merged", f"was merged into {result.base}", commit=result.commit)
        for other in fleet.undeleted():
            if other.record.workspace.repo == work.repo:
                other.git_status.check_soon()
        self.entry.is_settled = True
        with contextlib.suppress(GraithError):  # The next daemon would only come to the same result.
            await self.entries.save()
        return True

    async def _give_commit(self, work: SessionWork, landing: Landing) -> None:
        """Put the commit that `--commit` made on the session's branch. A failure is only a warning."""
        name, tree = work.record.name, work.record.workspace.path
        try:
            head = await work.tree_git.commit_of(tree, "HEAD")
            start = landing.final if head == landing.final else landing.head
            staged = await Committer(work, self.entry.marker, self._report).put_on_branch(
                start, landing.final
            )
        except GitError as error:
            self.notify(Notice(f"{name} was merged, but its branch lacks the commit ({error.cause})"))
            return
        if staged:
            kept = (
                f"{name} had staged other versions of some files, which stay in its reflog as {staged[:10]}"
            )
            self.notify(Notice(kept, "info"))

    def _clones_on(self, work: SessionWork, branch: str | None) -> list[LiveSession]:
        """Return the sessions that work on `branch` in a clone of their own.

        The base may be a sandboxed session's branch, and git does not know that the clone has it checked out.
        """
        clones = (each for each in self.fleet.undeleted() if each.record.workspace.has_private_refs)
        return [
            each
            for each in clones
            if (each.record.workspace.repo, each.record.workspace.branch) == (work.repo, branch)
        ]

    async def _update_clones_on(self, work: SessionWork, landing: Landing) -> None:
        """Fast-forward the clones that have the base checked out, now that it has moved."""
        for other in self._clones_on(work, landing.branch):
            tree = other.record.workspace
            try:
                await other.git_status.check()  # This gives the clone the new commits.
                lower = SessionWork.of(other)
                await lower.check_no_git_operation()
                if (await lower.head_and_changes())[1].branch == tree.branch:
                    git = lower.tree_git.with_env(GIT_REFLOG_ACTION="gr merge")
                    await fast_forward(git, tree.path, landing.after, self._report)
            except (GraithError, OSError) as error:
                self.notify(Notice(f"{other.name} has to merge `local/{tree.branch}` itself ({error})"))

    async def _push(self, work: SessionWork) -> None:
        landing = self.entry.landing
        assert landing
        if work.record.sandbox:
            await _check_hooks_are_unchanged(work, landing)
        try:
            await push_branch(
                work.git, work.repo, landing.branch, landing.after, work.required_store, self._report
            )
        except GitError as error:
            self.result.output = error.output
            if "[rejected]" in error.output:
                cause = f"the remote has commits that your {landing.branch} lacks"
                hint = f"pull them, and then run `gr merge {shlex.quote(work.record.name)} --push`"
                raise GraithError("not_pushed", cause, hint) from None
            raise
        self.result.pushed = True

    async def _delete(self, work: SessionWork) -> None:
        fleet, landing = self.fleet, self.entry.landing
        assert landing
        if self.entry.options.push and not self.result.pushed:
            raise GraithError("not_pushed", "it is kept until its work is pushed")
        if (await work.head_and_changes())[0] != landing.final:
            raise GraithError("changed", "it has done more work meanwhile")
        if work.session.monitor.is_busy and not self.entry.was_in_turn:
            raise GraithError("busy", "its agent has begun another turn", "`gr prune` deletes it afterwards")
        if unsaved := await unsaved_work(work.session):
            raise GraithError("changed", f"it has {', '.join(unsaved)}")
        check_unshared(fleet, [work.record])
        await finish_despite_cancel(delete(fleet, work.session, self.notify))
        self.result.deleted = True

    @contextlib.contextmanager
    def _failure_noted(self, what: Literal["pushed", "deleted"]) -> Iterator[None]:
        try:
            yield
        except (GraithError, OSError) as error:
            self.fail(f"not {what}: {error}")

    def _report(self, text: str) -> None:
        self.notify(Notice(text, "progress"))


async def _check_hooks_are_unchanged(work: SessionWork, landing: Landing) -> None:
    """Raise `forbidden` if the merge has changed the repository's git hooks.

    A push runs its hook with the person's rights, so a sandboxed agent must not have just written it.
    """
    folder = os.path.relpath(work.repo.path / await hooks_folder(work.git, work.repo), work.repo.path)
    folder = folder.removesuffix("/_")  # Husky's hooks there run the files of the folder above.
    changed = await work.merger.changed_paths(landing.before, landing.after)
    if hooks := [path for path in changed if folder == "." or path.startswith(f"{folder}/")]:
        cause = f"its sandboxed agent has changed your hooks ({listed(hooks, 5)})"
        raise GraithError("forbidden", cause, "read them, and then push yourself")
