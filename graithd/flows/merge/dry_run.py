"""`gr check`: runs the check that a merge would run, without merging."""

from graithd.flows.merge.check import TrialRunner
from graithd.sessions.commits import SessionWork
from graithd.sessions.scripts import ScriptFailed
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.workspaces.changes.snapshot import check_committable
from graithd.workspaces.merging.merge import MergeConflict
from graithd.workspaces.merging.required_content import check_submodules_pushed
from graithd.workspaces.repo_config import REPO_CONFIG_FILE, read_trusted_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Environment
from protocol.messages.work import Checked
from protocol.text import listed


async def check_session(
    session: LiveSession, trials: TrialRunner, environment: Environment, notify: Notify
) -> Checked:
    """Run the repository's check on what `gr merge --commit` would produce, without moving any branch.

    The result of the check is also stored in the session's record.
    """
    record = session.record
    async with SessionWork.of(session).in_store() as work:
        if not (repo_config := read_trusted_config(session.paths, work.repo)).check:
            raise GraithError("no_check", f"no {REPO_CONFIG_FILE} names a check", "`gr init` writes one")
        head, changes = await work.head_and_changes()
        await work.check_no_git_operation()
        check_committable(changes)
        await session.git_status.check()  # This copies a clone's LFS objects to the person's repository.
        base, merger, final = await work.base(), work.merger, await work.export_commit(head)
        if changes.paths:
            notify(Notice(f"This includes its uncommitted work ({listed(changes.paths, 5)}).", "info"))
            final = await work.commit_files(changes)
        result = Checked(record.name, "passed", base.branch, final)
        await work.check_not_reverted(base, final)
        try:
            combined = final
            if not await merger.is_ancestor(base.commit, final):
                tree, conflicts = await merger.try_merge(await work.effective_base(base.commit, final), final)
                if conflicts:
                    raise MergeConflict(conflicts)
                combined = await merger.temporary_commit(tree, base.commit, final)
            await check_submodules_pushed(
                merger.git,
                record.workspace,
                base.commit,
                combined,
                lambda text: notify(Notice(text, "progress")),
            )
            await trials.check(work, combined, head, final, repo_config, environment, notify)
        except MergeConflict as conflict:
            result.status, result.message, result.files = "conflict", conflict.message, conflict.files
        except ScriptFailed as failure:
            result.status, result.message, result.output = "failed", failure.message, failure.output
            result.log = str(failure.log)
        return result
