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
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.state.session_view import view
from graithd.workspaces.changes.diffs import TreeDiff
from graithd.workspaces.changes.snapshot import check_snapshot_complete, write_file_tree
from graithd.workspaces.changes.uncommitted import TreeChanges, read_changes
from graithd.workspaces.git.object_store import make_store, with_store
from graithd.workspaces.git.repository import branch_tips, push_remote_of, remote_of
from graithd.workspaces.merging.required_content import check_submodules_pushed, save_commit_content
from graithd.workspaces.repo_config import RepoConfig, read_trusted_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Session
from protocol.messages.work import Changes, Compare, ComparedSession, Head, Prune


async def read_diff(session: LiveSession, with_patch: bool) -> tuple[Changes, bytes]:
    """All of a session's work, with the edits in its submodules and nested repositories."""
    async with Work.of(session).in_store() as work:
        head, changes = await work.look()
        base, diff = await _against_base(work, head, changes)
        diffs = [diff, *[each async for each in _nested_diffs(work, "", changes)]]
        files = [file for each in diffs for file in await each.stat()]
        patch = b"".join([await each.patch() for each in diffs]) if with_patch else b""
        return Changes(session.name, base, files), patch


async def _against_base(work: Work, head: str, changes: TreeChanges) -> tuple[str, TreeDiff]:
    """The base's name, and the difference from it to a commit of the session's files."""
    base = await work.base()
    new = await (work.commit_files(changes) if changes.paths else work.bring(head))
    old = await work.combiner.fork_point(await work.ground(base.commit, new), new)
    return base.branch, TreeDiff(work.combiner.git, work.repo.path, old, new)


async def _nested_diffs(work: Work, prefix: str, changes: TreeChanges) -> AsyncIterator[TreeDiff]:
    """A submodule is set against its own HEAD. All the files of any other repository are new."""
    for name in changes.nested:
        folder, store = os.path.join(work.record.workspace.path, prefix + name), make_store(work.scratch)
        inside = changes.submodules.get(name) or await read_changes(work.tree_git, folder)
        git_dir = await work.tree_git.run(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        git = with_store(work.tree_git, store, git_dir)
        old = inside.head if name in changes.submodules and inside.head else await git.run(folder, "mktree")
        yield TreeDiff(
            git, folder, old, await write_file_tree(git, folder, inside, store), f"{prefix}{name}/"
        )
        async for diff in _nested_diffs(work, f"{prefix}{name}/", inside):
            yield diff


async def head_of(session: LiveSession, notify: Notify) -> Head:
    record = session.record

    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    async with Work.of(session).in_store() as work:
        await session.git_status.check()
        base, head = await work.base(), await work.bring((await work.look())[0])
        if record.workspace.kind == "worktree":
            await work.check_settled()
            await work.check_not_reverted(base, head)
            await work.check_no_stray_commits(head, await work.ground(base.commit, head))
            start = await work.combiner.fork_point(base.commit, head)
            await check_submodules_pushed(work.combiner.git, record.workspace, start, head, report)
        await work.keep(head, f"^{base.commit}")
        await save_commit_content(work.git, work.tree_git, record.workspace, base.commit, head, report)
        commits = await work.combiner.own_commits(base.commit, head)
        texts = [await work.combiner.show(commit, "%s") for commit in commits[:100]]
        texts.append(await work.combiner.show(commits[0], "%b") if len(commits) == 1 else "")
    *subjects, body = (text[:10_000].encode(errors="replace").decode() for text in texts)
    branch = record.workspace.branch or ""
    base_remote = await remote_of(work.git, work.repo, record.workspace.base_branch)
    remote = await push_remote_of(work.git, work.repo, branch)
    return Head(view(session), head, branch, base.branch, subjects, body, remote, base_remote)


async def compare(fleet: Fleet, trials: Trials, request: Compare, notify: Notify) -> list[ComparedSession]:
    sessions: list[LiveSession] = []
    for name in request.names:
        sessions += [each for each in fleet.undeleted() if each.record.group == name] or [fleet.find(name)]
    attempts = []
    for session in dict.fromkeys(sessions):
        try:
            attempts.append(await _attempt_of(session, trials, request, notify))
        except GraithError as error:
            if error.code == "uncommitted":
                error.message = f"{session.name}: {error.message}"
            raise
    return attempts


async def _attempt_of(
    session: LiveSession, trials: Trials, request: Compare, notify: Notify
) -> ComparedSession:
    record = session.record
    shown, worked = view(session), session.monitor.worked
    async with Work.of(session).in_store() as work:
        head, changes = await work.look()
        check_snapshot_complete(changes)
        _, diff = await _against_base(work, head, changes)
        attempt = ComparedSession(
            name=record.name,
            agent=record.agent,
            model=record.model,
            state=shown.state,
            files=await diff.stat(),
            check=None,
            seconds=round(worked, 1) if worked else None,
            cost_usd=shown.cost_usd,
        )
        project = read_trusted_config(session.paths, work.repo) if request.check else RepoConfig()
        if project.check:
            await session.git_status.check()  # This brings a clone's LFS objects.
            try:
                await trials.check(work, diff.new, head, diff.new, project, request.environment, notify)
                attempt.check = "passed"
            except ScriptFailed as failure:
                notify(Notice(f"{record.name}: {failure}", "info"))
                attempt.check = "failed"
    return attempt


async def prune(fleet: Fleet, request: Prune, notify: Notify) -> list[Session]:
    pruned, fetched = [], set()
    for session in [each for each in fleet.undeleted() if each.record.workspace.kind == "worktree"]:
        record = session.record
        try:
            work = Work.of(session, session_git(record.id, request.environment.decoded()))
            base = record.workspace.base_branch
            if (source := (work.repo, await remote_of(work.git, work.repo, base))) not in fetched:
                fetched.add(source)
                await fetch_base(fleet, work.git, work.repo, base, notify)
            if session.monitor.is_busy or session.queue_state or not await _is_merged(work):
                continue
            if unsaved := await unsaved_work(session):
                raise GraithError("changed", f"it has {', '.join(unsaved)}")
            check_unshared(fleet, [record])
            if not request.dry_run:
                await delete(fleet, session, notify)
            pruned.append(view(session))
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
