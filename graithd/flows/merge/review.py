"""`gr diff`, `gr compare`, `gr pr` and `gr prune`: what sessions have done, against their base."""

import os
from collections.abc import AsyncIterator

from graithd.flows.merge.check import Trials
from graithd.sessions.commits import Work
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.scripts import ScriptFailed
from graithd.sessions.start_commit import fetch_base
from graithd.sessions.unsaved_work import unsaved_work
from graithd.state.environment import session_git
from graithd.state.fleet import Fleet, Notify
from graithd.state.records import Record
from graithd.state.session_view import view
from graithd.workspaces.changes import TreeChanges, read_changes
from graithd.workspaces.content import check_submodules_pushed, secure_content
from graithd.workspaces.diffs import Diff
from graithd.workspaces.file_tree import check_whole, write_file_tree
from graithd.workspaces.object_store import make_store, with_store
from graithd.workspaces.repo_config import Project, trusted_project
from graithd.workspaces.repository import branch_tips, push_remote_of, remote_of
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Session
from protocol.messages.work import Attempt, Changes, Compare, Head, Prune


async def read_diff(fleet: Fleet, record: Record, with_patch: bool) -> tuple[Changes, bytes]:
    """All of a session's work, with the edits in its submodules and nested repositories."""
    async with Work.of(fleet, record).in_store() as work:
        head, changes = await work.look()
        base, diff = await _against_base(work, head, changes)
        diffs = [diff, *[each async for each in _nested_diffs(work, "", changes)]]
        files = [file for each in diffs for file in await each.stat()]
        patch = b"".join([await each.patch() for each in diffs]) if with_patch else b""
        return Changes(record.name, base, files), patch


async def _against_base(work: Work, head: str, changes: TreeChanges) -> tuple[str, Diff]:
    """The base's name, and the difference from it to a commit of the session's files."""
    base = await work.base()
    new = await (work.commit_files(changes) if changes.paths else work.bring(head))
    old = await work.combiner.fork_point(await work.ground(base.commit, new), new)
    return base.branch, Diff(*work.ours, old, new)


async def _nested_diffs(work: Work, prefix: str, changes: TreeChanges) -> AsyncIterator[Diff]:
    """A submodule is set against its own HEAD. All the files of any other repository are new."""
    for name in changes.nested:
        folder, store = os.path.join(work.record.workspace.path, prefix + name), make_store(work.scratch)
        inside = changes.submodules.get(name) or await read_changes(work.tree_git, folder)
        git_dir = await work.tree_git.run(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        git = with_store(work.tree_git, store, git_dir)
        old = inside.head if name in changes.submodules and inside.head else await git.run(folder, "mktree")
        yield Diff(git, folder, old, await write_file_tree(git, folder, inside, store), f"{prefix}{name}/")
        async for diff in _nested_diffs(work, f"{prefix}{name}/", inside):
            yield diff


async def head_of(fleet: Fleet, record: Record, notify: Notify) -> Head:
    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    async with Work.of(fleet, record).in_store() as work:
        await fleet.trees.check(record.id)
        base, head = await work.base(), await work.bring((await work.look())[0])
        if record.workspace.kind == "worktree":
            await work.check_settled()
            await work.check_not_reverted(base, head)
            await work.check_no_stray_commits(head, await work.ground(base.commit, head))
            start = await work.combiner.fork_point(base.commit, head)
            await check_submodules_pushed(work.combiner.git, record.workspace, start, head, report)
        await work.keep(head, f"^{base.commit}")
        await secure_content(work.git, work.tree_git, record.workspace, base.commit, head, report)
        commits = await work.combiner.own_commits(base.commit, head)
        texts = [await work.combiner.show(commit, "%s") for commit in commits[:100]]
        texts.append(await work.combiner.show(commits[0], "%b") if len(commits) == 1 else "")
    *subjects, body = (text[:10_000].encode(errors="replace").decode() for text in texts)
    branch = record.workspace.branch or ""
    base_remote = await remote_of(work.git, work.repo, record.workspace.base_branch)
    remote = await push_remote_of(work.git, work.repo, branch)
    return Head(view(fleet, record.id), head, branch, base.branch, subjects, body, remote, base_remote)


async def compare(fleet: Fleet, trials: Trials, request: Compare, notify: Notify) -> list[Attempt]:
    records: dict[str, Record] = {}
    for name in request.names:
        group = [record for record in fleet.registry.live() if record.group == name]
        records |= {record.id: record for record in group or [fleet.registry.find(name)]}
    attempts = []
    for record in records.values():
        try:
            attempts.append(await _attempt_of(fleet, trials, record, request, notify))
        except GraithError as error:
            if error.code == "uncommitted":
                error.message = f"{record.name}: {error.message}"
            raise
    return attempts


async def _attempt_of(
    fleet: Fleet, trials: Trials, record: Record, request: Compare, notify: Notify
) -> Attempt:
    session, worked = view(fleet, record.id), fleet.monitor(record.id).worked
    async with Work.of(fleet, record).in_store() as work:
        head, changes = await work.look()
        check_whole(changes)
        _, diff = await _against_base(work, head, changes)
        attempt = Attempt(
            name=record.name,
            agent=record.agent,
            model=record.model,
            state=session.state,
            files=await diff.stat(),
            check=None,
            seconds=round(worked, 1) if worked else None,
            cost_usd=session.cost_usd,
        )
        project = trusted_project(fleet.paths, work.repo) if request.check else Project()
        if project.check:
            await fleet.trees.check(record.id)  # This brings a clone's LFS objects.
            try:
                await trials.check(work, diff.new, head, diff.new, project, request.environment, notify)
                attempt.check = "passed"
            except ScriptFailed as failure:
                notify(Notice(f"{record.name}: {failure}", "info"))
                attempt.check = "failed"
    return attempt


async def prune(fleet: Fleet, request: Prune, notify: Notify) -> list[Session]:
    pruned, fetched = [], set()
    for record in [record for record in fleet.registry.live() if record.workspace.kind == "worktree"]:
        try:
            work = Work(fleet, record, session_git(record.id, request.environment.decoded()))
            base = record.workspace.base_branch
            if (source := (work.repo, await remote_of(work.git, work.repo, base))) not in fetched:
                fetched.add(source)
                await fetch_base(fleet, work.git, work.repo, base, notify)
            if fleet.monitor(record.id).is_busy or record.id in fleet.queued or not await _is_merged(work):
                continue
            if unsaved := await unsaved_work(fleet, record):
                raise GraithError("changed", f"it has {', '.join(unsaved)}")
            check_unshared(fleet, [record])
            if not request.dry_run:
                await delete(fleet, record, notify)
            pruned.append(view(fleet, record.id))
        except (GraithError, OSError) as error:
            notify(Notice(f"{record.name} is left: {error}"))
    return pruned


async def _is_merged(work: Work) -> bool:
    """Whether the base, here or on its remote, has all of the session's work, and neither has reverted it."""
    head, changes = await work.look()
    if changes.paths or head == work.record.workspace.base_commit:
        return False
    async with work.in_store() as work:
        base = await work.base()
        await work.bring(head)
        # Where one of the two contains the other, only the later counts, since it may have a revert.
        others = filter(None, await branch_tips(work.git, work.repo, base.branch))
        tips = [
            base.commit,
            *[tip for tip in others if not await work.combiner.is_ancestor(tip, base.commit)],
        ]
        for tip in tips:
            if await work.is_merged(tip, head) and not any([await work.reverts(each, head) for each in tips]):
                await work.check_settled()
                await work.check_no_stray_commits(head, await work.ground(tip, head))
                return True
    return False
