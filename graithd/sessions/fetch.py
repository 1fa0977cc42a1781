"""`gr fetch`: a stopped session that holds a copy of the work of a session on another host."""

from msgspec.structs import replace

from graithd.sessions.create import make_workspace, open_session, plan_session
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.records import Origin, Record
from graithd.sessions.sandboxing import resolve_repository
from graithd.sessions.work import Work
from graithd.workspaces import remotes, repository
from graithd.workspaces.git import GitRunner, Step
from graithd.workspaces.snapshot import apply_snapshot
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.hosts import Fetch
from protocol.messages.sessions import Create
from protocol.paths import tilde


async def fetch(fleet: Fleet, request: Fetch, caller: str | None, notify: Notify) -> tuple[str, bool]:
    """The session's id, and whether anything has changed."""
    theirs, snapshot = request.snapshot.session, request.snapshot.commit
    create = Create(name=request.name or "", environment=request.environment, repo=request.repo)
    await resolve_repository(fleet, create, caller)
    git = session_git("fetch", request.environment.decoded())
    repo = await repository.discover(git, create.repo or request.repo)
    step = Step(
        f"Fetching from {theirs.host}",
        lambda text: notify(Notice(text, "progress")),
        remotes.FETCH_SILENCE_LIMIT,
    )
    options = "--progress", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"
    command = "-c", "fetch.fsckObjects=true", "fetch", *options, "host:repository", snapshot
    await git.with_env(**request.git_variables).run(repo.path, *command, step=step)
    head, tree = (await git.run(repo.path, "rev-parse", f"{snapshot}^", f"{snapshot}^{{tree}}")).split()
    origin = Origin(theirs.id, head, tree)
    for record in fleet.registry.live():
        is_copy = record.origin and (record.origin.session, record.workspace.repo) == (theirs.id, repo)
        if is_copy and request.name in (None, record.name):
            return record.id, await _update(fleet, record, origin, snapshot)
    name = theirs.name.rpartition(":")[2]
    is_taken = any(record.name == name for record in fleet.registry.live())
    create.name = request.name or (f"{name[:40]}-{theirs.host}"[:64] if is_taken else name)
    create.base = await _base(git, repo, theirs.base_branch)
    record = (await plan_session(fleet, create, caller, notify)).record
    if not (shared := await git.ask(repo.path, "merge-base", str(record.workspace.base_commit), head)):
        cause = f"{theirs.name} has no history in common with {tilde(repo.path)}"
        raise GraithError("unrelated", cause, "name its repository with -C")
    record = replace(record, origin=origin, workspace=replace(record.workspace, base_commit=shared))
    if theirs.sandboxed and not record.sandbox:
        notify(
            Notice(f"{record.name} has no sandbox, so a check runs what {theirs.name} wrote with your rights")
        )

    async def make_files() -> None:
        await make_workspace(fleet, record, head, notify)
        await _apply(Work(fleet, replace(record, status="stopped"), git), snapshot)

    await open_session(fleet, record, create, make_files, notify, start=False)
    return record.id, True


async def _base(git: GitRunner, repo: Repository, theirs: str | None) -> str | None:
    """The same branch, or else the default one."""
    return theirs if theirs and any(await repository.branch_tips(git, repo, theirs)) else None


async def _update(fleet: Fleet, record: Record, origin: Origin, snapshot: str) -> bool:
    async with fleet.locked(record) as record:
        if record.origin == origin:
            return False
        work, folder = Work.of(fleet, record), record.workspace.path
        (head, _), own = await work.look(), await work.latest("", True)
        found = Origin(
            origin.session, head, await work.git.run(work.repo.path, "rev-parse", f"{own}^{{tree}}")
        )
        if record.status == "running" or found not in (record.origin, origin):
            cause = (
                f"{record.name} is running here"
                if record.status == "running"
                else f"{record.name} has work of its own"
            )
            raise GraithError("diverged", cause, "--as NAME fetches into another session")
        await work.tree_git.run(
            folder, "read-tree", "--reset", own
        )  # So that its untracked files can go too.
        await _apply(work, snapshot)
        await work.tree_git.run(folder, "update-ref", "-m", "fetch", "HEAD", origin.head)
        await fleet.registry.update(record.id, origin=origin)
    return True


async def _apply(work: Work, snapshot: str) -> None:
    workspace = work.record.workspace
    if workspace.clone:
        revisions = f"{snapshot}\n^{workspace.base_commit}\n".encode()
        pack = await work.git.pipe(
            work.repo.path, "pack-objects", "--revs", "--stdout", "-q", input=revisions
        )
        await work.tree_git.pipe(workspace.path, "index-pack", "--stdin", input=pack)
    await apply_snapshot(work.tree_git, workspace, snapshot)
