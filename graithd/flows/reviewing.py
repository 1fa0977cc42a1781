"""`gr diff`, `gr compare`, `gr pr` and `gr prune`: what sessions have done, against their base."""

from collections.abc import Callable

from graithd.sessions.checking import check_commit
from graithd.sessions.delete import check_unshared, delete
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.project import Project, trusted_project
from graithd.sessions.records import Record
from graithd.sessions.scripts import ScriptFailed
from graithd.sessions.starting_point import fetch_base
from graithd.sessions.views import view
from graithd.sessions.work import Work
from graithd.workspaces.repository import branch_tips, push_remote_of, remote_of
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Session
from protocol.messages.work import Attempt, Changes, Compare, Head, Prune

BUSY = "active", "approval", "question"


async def changes_of(work: Work) -> tuple[Changes, str, str]:
    """With the two commits that they lie between."""
    base, new = await work.base(), await work.latest((await work.look())[0], True)
    old = await work.combiner.fork_point(await work.ground(base.commit, new), new)
    return Changes(work.record.name, base.branch, await work.combiner.stat(old, new)), old, new


async def head_of(fleet: Fleet, record: Record) -> Head:
    work = Work.of(fleet, record)
    await fleet.trees.check(record.id)
    base, head = await work.base(), await work.bring((await work.look())[0])
    if record.workspace.kind == "worktree":
        await work.check_whole(head, await work.ground(base.commit, head))
    commits = await work.combiner.own_commits(base.commit, head)
    texts = [await work.combiner.show(commit, "%s") for commit in commits[:100]]
    texts.append(await work.combiner.show(commits[0], "%b") if len(commits) == 1 else "")
    *subjects, body = (text[:10_000].encode(errors="replace").decode() for text in texts)
    branch = record.workspace.branch or ""
    base_remote = await remote_of(work.git, work.repo, record.workspace.base_branch)
    remote = await push_remote_of(work.git, work.repo, branch)
    return Head(view(fleet, record.id), head, branch, base.branch, subjects, body, remote, base_remote)


async def compare(
    fleet: Fleet, request: Compare, notify: Notify, abandoned: Callable[[], bool]
) -> list[Attempt]:
    records: dict[str, Record] = {}
    for name in request.names:
        group = [record for record in fleet.registry.live() if record.group == name]
        records |= {record.id: record for record in group or [fleet.registry.find(name)]}
    attempts = []
    for record in records.values():
        work, session, monitor = Work.of(fleet, record), view(fleet, record.id), fleet.monitor(record.id)
        changes, _, commit = await changes_of(work)
        seconds = round(monitor.worked, 1) if monitor.worked else None
        attempt = Attempt(
            record.name,
            record.agent,
            record.model,
            session.state,
            changes.files,
            None,
            seconds,
            session.cost_usd,
        )
        project = trusted_project(fleet.paths, work.repo) if request.check else Project()
        if project.check and not abandoned():
            try:
                await check_commit(work, commit, project, notify, abandoned)
                attempt.check = "passed"
            except ScriptFailed as failure:
                notify(Notice(f"{record.name}: {failure.message}", "info"))
                attempt.check = "failed"
        attempts.append(attempt)
    return attempts


async def prune(fleet: Fleet, request: Prune, notify: Notify) -> list[Session]:
    pruned, fetched = [], set()
    for record in [record for record in fleet.registry.live() if record.workspace.kind == "worktree"]:
        try:
            work = Work(fleet, record, session_git(record.id, request.environment.decoded()))
            base = record.workspace.base_branch
            if (source := (work.repo, await remote_of(work.git, work.repo, base))) not in fetched:
                fetched.add(source)
                await fetch_base(fleet, work.git, work.repo, base, notify)
            if fleet.monitor(record.id).status not in BUSY and await _is_merged(work):
                check_unshared(fleet, [record])
                if not request.dry_run:
                    await delete(fleet, record, notify)
                pruned.append(view(fleet, record.id))
        except (GraithError, OSError) as error:
            notify(Notice(f"{record.name} is left: {error}"))
    return pruned


async def _is_merged(work: Work) -> bool:
    """One that has done nothing yet is not."""
    head, uncommitted = await work.look()
    if uncommitted.paths or head == work.record.workspace.base_commit:
        return False
    if not (work.record.merged or await work.has_committed()):
        return False
    base = await work.base()
    await work.bring(head)
    for tip in {base.commit, *filter(None, await branch_tips(work.git, work.repo, base.branch))}:
        if await work.combiner.is_contained(ground := await work.ground(tip, head), head):
            await work.check_whole(head, ground)
            return True
    return False
