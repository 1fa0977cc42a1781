"""`gr merge`: a queue. Each session is combined with its base and checked before anything moves."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graithd.sessions import mail
from graithd.sessions.checking import check_commit
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.project import NAME, Project, trusted_project
from graithd.sessions.scripts import ScriptFailed
from graithd.sessions.starting_point import fetch_base
from graithd.sessions.work import Work
from graithd.workspaces import repository
from graithd.workspaces.advancing import advance
from graithd.workspaces.combining import Conflict
from graithd.workspaces.git import GitError, Step
from graithd.workspaces.repository import Base
from graithd.workspaces.snapshot import take_snapshot
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.work import Merge, MergeResult

TRIES = 3  # For a base that keeps moving while the check runs.
PUSH_SILENCE_LIMIT = 120.0


@dataclass
class Queue:
    fleet: Fleet
    request: Merge
    notify: Notify
    abandoned: Callable[[], bool]

    async def run(self) -> list[MergeResult]:
        records = {record.id: record for record in map(self.fleet.registry.find, self.request.sessions)}
        # Read once: a merge may change the file, and what an agent wrote there is not trusted.
        projects = {
            repo: trusted_project(self.fleet.paths, repo) if self.request.check else Project()
            for record in records.values()
            if (repo := record.workspace.repo)
        }
        if self.request.check and not all(project.check for project in projects.values()):
            self.notify(Notice(f"nothing is checked, since no {NAME} names a check", "info"))
        results = []
        for record in records.values():
            repo, result = record.workspace.repo, MergeResult(record.name, "refused")
            results.append(result)
            async with self.fleet.merge_locks[repo.git_dir if repo else ""]:
                await self._take(record.id, projects[repo] if repo else Project(), result)
        return results

    async def _take(self, session_id: str, project: Project, result: MergeResult) -> None:
        try:
            if self.abandoned():
                raise GraithError("interrupted", "the merge was interrupted")
            record = self.fleet.registry.find(session_id)
            work = Work(self.fleet, record, session_git(record.id, self.request.environment.decoded()))
            head = await self._merge(work, project, result)
        except Conflict as conflict:
            result.status, result.message, result.files = "conflict", conflict.message, conflict.files
        except ScriptFailed as failure:
            result.status, result.message, result.output = "check_failed", failure.message, failure.output
        except (GraithError, OSError) as error:
            result.message = str(from_os_error(error) if isinstance(error, OSError) else error)
        else:
            await self._follow_up(work, head, result)
        if self.request.hand_back and result.status in ("conflict", "check_failed") and not self.abandoned():
            await self.fleet.trees.check(record.id)  # Which gives a clone the new base.
            await mail.tell(self.fleet, record, self._complaint(result))
            result.handed_back = True

    async def _merge(self, work: Work, project: Project, result: MergeResult) -> str:
        """Returns the session's commit that was merged."""
        if work.record.workspace.kind != "worktree":
            raise GraithError("invalid", "it has no branch of its own")
        head, uncommitted = await work.look()
        if self.request.push:
            base_branch = self.request.into or work.record.workspace.base_branch
            await fetch_base(self.fleet, work.git, work.repo, base_branch, self.notify)
        final = await work.bring(await self._commit_files(work, head) if uncommitted.paths else head)
        for _ in range(TRIES):
            base, local = await self._base(work)
            result.base, result.commit = base.branch, base.commit
            await work.check_whole(final, ground := await work.ground(base.commit, final))
            combined = await work.combiner.combine(
                self.request.method, base.commit, ground, final, work.record.name, self.request.message
            )
            if combined != base.commit and project.check:
                await check_commit(work, combined, project, self.notify, self.abandoned)
            if self.abandoned():
                raise GraithError("interrupted", "the merge was interrupted")
            async with self.fleet.repo_lock(work.record.workspace):
                if (base, local) != await self._base(work):
                    continue
                if combined != base.commit:
                    await advance(work.git, work.repo, base.branch, local, combined)
            result.status, result.commit = "nothing" if combined == base.commit else "merged", combined
            if final != head:
                await self._record_commit(work, head, final)
            return final
        raise GraithError("busy", f"{result.base} has moved {TRIES} times while it was being checked")

    async def _base(self, work: Work) -> tuple[Base, str | None]:
        """And where the local branch is, if there is one."""
        name = self.request.into or work.record.workspace.base_branch
        if not (base := await repository.current_base(work.git, work.repo, name)):
            raise GraithError("no_base", f"{name} is no branch", "name one with --into")
        if base.branch == work.record.workspace.branch:
            raise GraithError(
                "no_base", f"it works on {base.branch} itself", "name another branch with --into"
            )
        return base, (await repository.branch_tips(work.git, work.repo, base.branch))[0]

    async def _commit_files(self, work: Work, head: str) -> str:
        """As a commit on no branch yet, so that a merge which fails has changed nothing."""
        if not self.request.commit:
            raise GraithError("uncommitted", "it has uncommitted work", "pass --commit, or have it commit")
        git, tree = work.tree_git, work.record.workspace.path
        files = f"{await take_snapshot(git, work.record.workspace)}^{{tree}}"
        if await git.run(tree, "rev-parse", files) == await git.run(tree, "rev-parse", f"{head}^{{tree}}"):
            raise GraithError(
                "uncommitted", "it has work that no commit can hold, such as edits in a submodule"
            )
        message = self.request.message or f"Work of {work.record.name}"
        return await git.run(tree, "commit-tree", "-p", head, "-m", message, files)

    async def _record_commit(self, work: Work, head: str, commit: str) -> None:
        """Its files stay as they are, so what it has written since shows as uncommitted."""
        git, tree = work.tree_git, work.record.workspace.path
        try:
            await git.run(tree, "update-ref", "-m", "gr merge --commit", "HEAD", commit, head)
            await git.run(tree, "reset", "--quiet")
        except GitError as error:
            self.notify(
                Notice(f"{work.record.name} was merged, but its branch lacks the commit ({error.cause})")
            )

    async def _follow_up(self, work: Work, head: str, result: MergeResult) -> None:
        fleet, record = self.fleet, work.record
        if record.id in fleet.registry.records and head != record.workspace.base_commit:
            await fleet.registry.observe(record.id, merged=(head, result.commit))
        if result.status == "merged":
            fleet.journal.emit(record.id, "merged", f"was merged into {result.base}", commit=result.commit)
        for other in fleet.registry.live():
            if other.workspace.repo == work.repo:
                fleet.trees.check_soon(other.id)
        if self.request.push:
            with self._failure_noted(result, "pushed"):
                step = Step("Pushing", lambda text: self.notify(Notice(text, "progress")), PUSH_SILENCE_LIMIT)
                refspec = f"{result.commit}:refs/heads/{result.base}"
                remote = await repository.push_remote_of(work.git, work.repo, str(result.base))
                await work.git.with_hooks().run(
                    work.repo.path, "push", "--progress", remote or "origin", refspec, step=step
                )
                result.pushed = True
        if self.request.delete:
            with self._failure_noted(result, "deleted"):
                latest, changes = await work.look()
                if latest != head or changes.paths:
                    raise GraithError("changed", "it has done more work meanwhile")
                check_unshared(fleet, [record])
                await delete(fleet, record, self.notify)
                result.deleted = True

    @contextlib.contextmanager
    def _failure_noted(self, result: MergeResult, what: str) -> Iterator[None]:
        try:
            yield
        except (GraithError, OSError) as error:
            result.message = "; ".join(filter(None, [result.message, f"not {what}: {error}"]))

    def _complaint(self, result: MergeResult) -> str:
        way = "Rebase on" if self.request.method == "rebase" else "Merge in"
        ask = f"{way} your local `{result.base}`, put this right, and commit."
        printed = f"\n\nThe end of its output:\n{result.output}" if result.output else ""
        return f"Your work could not be merged into {result.base}: {result.message}. {ask}{printed}"
