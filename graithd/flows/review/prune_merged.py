"""`gr prune`: deletes the sessions whose work is all in their base."""

from graithd.sessions.commits import SessionWork
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.start_commit import fetch_base
from graithd.sessions.unsaved_work import unsaved_work
from graithd.state.environment import session_git
from graithd.state.fleet import Fleet
from graithd.state.services import Notify
from graithd.state.session_view import view
from graithd.workspaces.git.repository import branch_tips, remote_of
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Session
from protocol.messages.work import Prune


async def prune(fleet: Fleet, request: Prune, notify: Notify) -> list[Session]:
    """Fetch the sessions' bases, then delete the idle sessions that are merged, and return them.

    A dry run fetches too, but deletes nothing.
    """
    pruned, fetched = [], set()
    for session in [each for each in fleet.undeleted() if each.record.workspace.kind == "worktree"]:
        record = session.record
        try:
            work = SessionWork.of(session, session_git(record.id, request.environment.decoded()))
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


async def _is_merged(work: SessionWork) -> bool:
    """Whether the base, here or on its remote, has all of the session's work, and neither has reverted it."""
    head, changes = await work.head_and_changes()
    if changes.paths or head == work.record.workspace.base_commit:
        return False
    async with work.in_store() as work:
        base = await work.base()
        await work.export_commit(head)
        # If the base contains another tip, only the base counts, since it may have a later revert.
        others = filter(None, await branch_tips(work.git, work.repo, base.branch))
        tips = [
            base.commit,
            *[tip for tip in others if not await work.merger.is_ancestor(tip, base.commit)],
        ]
        for tip in tips:
            if await work.is_merged(tip, head) and not any([await work.reverts(each, head) for each in tips]):
                await work.check_no_git_operation()
                await work.check_no_stray_commits(head, await work.effective_base(tip, head))
                return True
    return False
