"""`gr compare`: the changes, working time, cost and check result of several sessions."""

from graithd.flows.merge.check import TrialRunner
from graithd.flows.review.diff import diff_against_base
from graithd.sessions.commits import SessionWork
from graithd.sessions.scripts import ScriptFailed
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.state.session_view import view
from graithd.workspaces.changes.snapshot import check_snapshot_complete
from graithd.workspaces.repo_config import RepoConfig, read_trusted_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.work import Compare, ComparedSession


async def compare(
    fleet: Fleet, trials: TrialRunner, request: Compare, notify: Notify
) -> list[ComparedSession]:
    """Return each session's changes, working time and cost, and run its check if the request asks for that.

    A fan-out's name stands for all of its sessions.
    """
    sessions: list[LiveSession] = []
    for name in request.names:
        sessions += [each for each in fleet.undeleted() if each.record.group == name] or [fleet.find(name)]
    compared = []
    for session in dict.fromkeys(sessions):
        try:
            compared.append(await _summarize(session, trials, request, notify))
        except GraithError as error:
            if error.code == "uncommitted":
                error.message = f"{session.name}: {error.message}"
            raise
    return compared


async def _summarize(
    session: LiveSession, trials: TrialRunner, request: Compare, notify: Notify
) -> ComparedSession:
    record = session.record
    shown, worked = view(session), session.monitor.worked
    async with SessionWork.of(session).in_store() as work:
        head, changes = await work.head_and_changes()
        check_snapshot_complete(changes)
        _, diff = await diff_against_base(work, head, changes)
        summary = ComparedSession(
            name=record.name,
            agent=record.agent,
            model=record.model,
            state=shown.state,
            files=await diff.stat(),
            check=None,
            seconds=round(worked, 1) if worked else None,
            cost_usd=shown.cost_usd,
        )
        repo_config = read_trusted_config(session.paths, work.repo) if request.check else RepoConfig()
        if repo_config.check:
            await session.git_status.check()  # This copies a clone's LFS objects to the repository.
            try:
                await trials.check(work, diff.new, head, diff.new, repo_config, request.environment, notify)
                summary.check = "passed"
            except ScriptFailed as failure:
                notify(Notice(f"{record.name}: {failure}", "info"))
                summary.check = "failed"
    return summary
