"""`gr pr`: prepares a session's commits, so that the client can push them and open a pull request."""

from graithd.sessions.commits import SessionWork
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.state.session_view import view
from graithd.workspaces.git.repository import push_remote_of, remote_of
from graithd.workspaces.merging.required_content import check_submodules_pushed, save_commit_content
from protocol.messages import Notice
from protocol.messages.work import Head


async def head_of(session: LiveSession, notify: Notify) -> Head:
    """Copy the session's commits to the person's repository, and return what a pull request needs."""
    record = session.record

    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    async with SessionWork.of(session).in_store() as work:
        await session.git_status.check()
        base, head = await work.base(), await work.export_commit((await work.head_and_changes())[0])
        if record.workspace.kind == "worktree":
            await work.check_no_git_operation()
            await work.check_not_reverted(base, head)
            await work.check_no_stray_commits(head, await work.effective_base(base.commit, head))
            start = await work.merger.fork_point(base.commit, head)
            await check_submodules_pushed(work.merger.git, record.workspace, start, head, report)
        await work.save_to_repository(head, f"^{base.commit}")
        await save_commit_content(work.git, work.tree_git, record.workspace, base.commit, head, report)
        if record.sandbox and await work.merger.lacks_signatures(base.commit, head):
            way_on = f"`git rebase --force-rebase {base.branch}` in its folder and `gr pr --force` sign them"
            way_on = f": {way_on}" if record.workspace.sandbox_git else ""
            notify(Notice(f"{record.name} has unsigned commits, since its sandbox has no key{way_on}"))
        commits = await work.merger.own_commits(base.commit, head)
        texts = [await work.merger.show(commit, "%s") for commit in commits[:100]]
        texts.append(await work.merger.show(commits[0], "%b") if len(commits) == 1 else "")
    *subjects, body = (text[:10_000].encode(errors="replace").decode() for text in texts)
    branch = record.workspace.branch or ""
    base_remote = await remote_of(work.git, work.repo, record.workspace.base_branch)
    remote = await push_remote_of(work.git, work.repo, branch)
    return Head(view(session), head, branch, base.branch, subjects, body, remote, base_remote)
