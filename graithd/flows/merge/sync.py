"""`gr sync`: merges the base into a session, wholly or not at all, and never under a working agent."""

import time

from graithd.cancelling import finish_despite_cancel
from graithd.flows.merge.commit import Committer
from graithd.flows.messages import send
from graithd.sessions.commits import SessionWork
from graithd.sessions.start_commit import fetch_base
from graithd.state.environment import git_marker, session_git
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.repository import BaseBranch, current_base
from graithd.workspaces.git.runner import GitError, GitStep
from graithd.workspaces.git.submodules import read_submodules
from graithd.workspaces.merging.commit_hooks import HookRefused
from graithd.workspaces.merging.fast_forward import fast_forward
from graithd.workspaces.merging.merge import MergeConflict
from graithd.workspaces.merging.reverts import undo_reverts
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.work import Sync, Synced
from protocol.text import listed

QUIET_TIME = 2.0  # An agent that reports no status counts as working for this long after it prints.


async def sync(fleet: Fleet, request: Sync, notify: Notify) -> Synced:
    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    session = fleet.find(request.session)
    record = session.record
    if record.workspace.kind != "worktree":
        raise GraithError("invalid", f"{record.name} has no branch of its own")
    await _check_nobody_works(fleet, session)
    async with SessionWork.of(
        session, session_git(record.id, request.environment.decoded())
    ).in_store() as work:
        name, work.merger.report = record.workspace.base_branch, report
        if fleet.settings.config.fetch_on_create:
            await fetch_base(fleet, work.git, work.repo, name, notify)
        if not (base := await current_base(work.git, work.repo, name)):
            raise GraithError("no_base", f"the base of {record.name}, {name}, is no branch")
        head = await work.export_commit((await work.head_and_changes())[0])
        await work.check_no_git_operation()
        await session.git_status.check()  # This gives a clone the base, with its LFS objects.
        if await work.merger.is_ancestor(base.commit, head):
            return Synced(record.name, "nothing", base.branch, head)
        try:
            commit = await _merge_base_in(Committer(work, git_marker(record.id), report), base, head, notify)
        except MergeConflict as conflict:
            if request.hand_back:
                text = f"{base.branch} could not be merged into your work: {conflict.message}."
                hint = f"Merge in your local `{await work.name_in_session(base)}`, and commit."
                await send.tell(session, f"{text} {hint}")
            return Synced(
                record.name,
                "conflict",
                base.branch,
                head,
                conflict.message,
                conflict.files,
                request.hand_back,
            )
        await work.import_commit(commit, head)
        moved = await _moved_submodules(work, head, commit)
        await _check_nobody_works(fleet, session)
        git = work.tree_git.with_env(GIT_REFLOG_ACTION="gr sync")
        await finish_despite_cancel(fast_forward(git, record.workspace.path, commit, report))
        # If they stayed at their old commits, the submodules would look like work that undoes the base's.
        if moved:
            update = "submodule", "update", "--init", "--recursive", "--checkout", "--progress", "--"
            paths, step = [f":(literal){path}" for path in moved], GitStep("Updating submodules", report)
            try:
                await git.run(record.workspace.path, *update, *paths, step=step)
            except GitError as error:
                cause = f"{record.name} has {base.branch} now, but not its submodules ({error.cause})"
                raise GraithError("submodule", cause, "run `git submodule update --init` there") from None
    await session.git_status.check()
    return Synced(record.name, "synced", base.branch, commit)


async def _merge_base_in(committer: Committer, base: BaseBranch, head: str, notify: Notify) -> str:
    """Merge the base into the session's `head` and return the resulting commit, without moving any branch.

    Work of the session's that the base has reverted is kept. A conflict raises `MergeConflict`.
    """
    work, merger = committer.work, committer.work.merger
    reverts = await work.reverts(base.commit, head)
    if not reverts and await merger.is_ancestor(head, base.commit):
        return base.commit
    ground = await undo_reverts(merger, await work.effective_base(base.commit, head), reverts)
    tree, conflicts = await merger.try_merge(head, ground)
    if conflicts:
        raise MergeConflict(conflicts)
    if reverts:
        notify(Notice(f"{work.record.name} keeps the work that {base.branch} has reverted.", "info"))
    default_message = f"Merge branch '{base.branch}' into {work.record.workspace.branch}"
    try:
        message = await committer.approve_message(head, default_message)
    except HookRefused as error:
        cause = (
            f"{error.message} ({'; '.join(error.output.splitlines()[-3:])})"
            if error.output
            else error.message
        )
        hint = (
            f"have it merge `{await work.name_in_session(base)}` itself, with a message that the hook accepts"
        )
        raise GraithError(error.code, cause, hint) from None
    return await merger.commit(tree, message, head, base.commit)


async def _moved_submodules(work: SessionWork, head: str, commit: str) -> list[str]:
    """Return the submodules that differ between `head` and `commit`.

    This raises `uncommitted` if the session has uncommitted work in one of them.
    """
    folder = GitDir.of(work.merger.git, work.repo)
    before = await read_submodules(folder, head)
    moved = [each.path for each in await read_submodules(folder, commit) if each not in before]
    if moved and (edited := sorted({*moved} & {*(await work.head_and_changes())[1].paths})):
        cause = f"the base has moved the submodule {listed(edited)}, which has uncommitted work here"
        raise GraithError("uncommitted", cause, "have it commit that first")
    return moved


async def _check_nobody_works(fleet: Fleet, session: LiveSession) -> None:
    """Raise `busy` if the session is being merged or set up, or any agent is working in its folder."""
    record = session.record
    if session.queue_state == "checking":
        raise GraithError("busy", f"{record.name} is being merged", "see `gr queue`")
    if session.setup_run:
        raise GraithError("busy", f"the setup of {record.name} is still running", "try again after it")
    for other in fleet.undeleted():
        if other.record.workspace.path == record.workspace.path and other.launch and _is_working(other):
            hint = f"`gr wait {other.name}` waits for it, and `gr stop {other.name}` ends it"
            raise GraithError("busy", f"the agent of {other.name} is working", hint)


def _is_working(session: LiveSession) -> bool:
    monitor = session.monitor
    if monitor.status != "unknown" or monitor.traits.is_shell:
        return monitor.is_busy
    return time.time() - (session.console.last_output_at or 0) < QUIET_TIME
