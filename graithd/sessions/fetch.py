"""Copies the work of a session on another host into a stopped session here, for `gr fetch`."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from graithd.sessions.commits import SessionWork
from graithd.sessions.copy_worktree import make_copy, session_tree
from graithd.sessions.create import open_session, plan_session
from graithd.sessions.sandbox_rules import resolve_repository
from graithd.state.environment import session_git
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Origin
from graithd.state.services import Notify
from graithd.structs import replace
from graithd.workspaces.copying.tree_commit import (
    SnapshotManifest,
    open_commit,
    read_manifest,
    replace_files,
    write_commit,
    write_files,
)
from graithd.workspaces.copying.tree_copy import export_lfs, export_objects, import_state
from graithd.workspaces.copying.tree_state import TreeState, read_tree_state
from graithd.workspaces.git import lfs, remotes, repository
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects, temporary_store, with_store
from graithd.workspaces.git.runner import GitRunner, GitStep
from graithd.workspaces.git.submodules import RepositoryLocation, pinned_in
from graithd.workspaces.safe_folder import SafeFolder
from graithd.workspaces.workspace import Repository, remove_tree
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.hosts import Fetch
from protocol.messages.sessions import Create, Session
from protocol.paths import tilde
from protocol.text import listed


@dataclass
class _ReceivedSnapshot:
    """A remote session's commits and files, downloaded to a temporary folder by `gr fetch`."""

    session: Session
    manifest: SnapshotManifest
    git: GitRunner
    repo: Repository
    store: GitDir
    spool: Path

    async def keep_commits(self, known: str) -> None:
        """Copy the remote session's commits, but not its uncommitted files, to the person's repository.

        `known` is a commit that the repository has already.
        """
        own = GitDir.of(self.git, self.repo)
        await copy_objects(self.store, own, self.spool, self.manifest.state.head, f"^{known}")


async def export_work(session: LiveSession, store: Path) -> str:
    """Pack a session's commits, files and index into one commit for `gr fetch`, and return its id.

    The commit is written to `store`, a temporary folder of git objects, for another host to download.
    """
    record = session.record
    work, tree = SessionWork.of(session, store=store), session_tree(session)
    spool = store / "spool"
    spool.mkdir()
    state = await read_tree_state(tree, record.name)
    await work.export_commit(state.head)
    await _check_absent_submodules(work, state)
    await export_objects(tree, state, spool)
    # The other host can download the LFS objects that a remote has, but perhaps not those of the session's
    # own branch.
    own, base = GitDir.of(work.repo_with_store.git, work.repo), filter(None, [record.workspace.base_commit])
    stores = {await lfs.store_of(own), await tree.lfs_store(await tree.git_dir(b""))}
    for revisions in [state.head, "--not", "--remotes"], [state.head, "--not", *base]:
        for each in stores:
            await export_lfs(own, revisions, each, spool)
    commit = await write_commit(tree, state, spool, work.repo_with_store)
    await asyncio.to_thread(remove_tree, spool)
    return commit


async def _check_absent_submodules(work: SessionWork, state: TreeState) -> None:
    """Refuse if a submodule that is not checked out has unpushed commits, since it would not be copied."""
    workspace, present = work.record.workspace, {os.fsdecode(each.path) for each in state.repositories}
    session, base = (
        RepositoryLocation(Path(work.admin_dir), Path(workspace.path)),
        filter(None, [workspace.base_commit]),
    )
    for module in await pinned_in(GitDir.of(work.repo_with_store.git, work.repo), state.head, "--not", *base):
        for location in [] if module.path in present else session.of_submodule(module):
            unpushed = "rev-list", "-1", "--ignore-missing", module.commit, "--not", "--remotes"
            if await GitDir.at(work.tree_git, location.git_dir).run(*unpushed):
                cause = f"{work.record.name} has unpushed commits in {listed([module.path])}, a submodule"
                hint = "run `git submodule update --init` there, or push them"
                raise GraithError("stray", f"{cause} that is not checked out", hint)


async def fetch(fleet: Fleet, request: Fetch, caller: str | None, notify: Notify) -> tuple[LiveSession, bool]:
    """Download a remote session's work into a new stopped session, or into the copy from an earlier fetch.

    Return the local session, and whether it was created or changed.
    """
    theirs, commit = request.snapshot.session, request.snapshot.commit
    create = Create(name=request.name or "", environment=request.environment, repo=request.repo)
    await resolve_repository(fleet, create, caller)
    git = session_git("fetch", request.environment.decoded())
    repo = await repository.discover(git, create.repo or request.repo)
    label, limit = f"Fetching from {theirs.host}", remotes.FETCH_SILENCE_TIMEOUT
    step = GitStep(label, lambda text: notify(Notice(text, "progress")), limit)
    options = "--progress", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"
    command = "-c", "fetch.fsckObjects=true", "fetch", *options, "host:repository", commit
    async with temporary_store(fleet.paths.stores) as folder:
        store, spool = GitDir.of(with_store(git, folder, repo.git_dir), repo), folder / "spool"
        spool.mkdir()
        await store.git.with_env(**request.git_variables).run(repo.path, *command, step=step)
        received = _ReceivedSnapshot(theirs, await open_commit(store, commit, spool), git, repo, store, spool)
        for session in fleet.undeleted():
            record = session.record
            is_copy = record.origin and (record.origin.session, record.workspace.repo) == (theirs.id, repo)
            if is_copy and request.name in (None, record.name):
                return session, await _update(session, received)
        return await _create(fleet, create, received, caller, notify), True


async def _create(
    fleet: Fleet, create: Create, received: _ReceivedSnapshot, caller: str | None, notify: Notify
) -> LiveSession:
    theirs, manifest, repo = received.session, received.manifest, received.repo
    name, head = theirs.name.rpartition(":")[2], manifest.state.head
    is_taken = any(record.name == name for record in fleet.registry.undeleted())
    create.name = create.name or (f"{name[:40]}-{theirs.host}"[:64] if is_taken else name)
    create.base = await _choose_base(received.git, repo, theirs.base_branch)
    record = (await plan_session(fleet, create, caller, notify)).record
    shared = await received.store.git.query(repo.path, "merge-base", str(record.workspace.base_commit), head)
    if not shared:
        cause = f"{theirs.name} has no history in common with {tilde(repo.path)}"
        raise GraithError("unrelated", cause, "name its repository with -C")
    record = replace(record, workspace=replace(record.workspace, base_commit=shared))
    if theirs.sandboxed and not record.sandbox:
        notify(
            Notice(f"{record.name} has no sandbox, so a check runs what {theirs.name} wrote with your rights")
        )

    session = LiveSession(fleet, record)

    async def write(target: SafeFolder) -> None:
        await write_files(received.store, manifest.files, target, received.spool)

    async def make_files() -> None:
        await received.keep_commits(shared)
        await make_copy(session, manifest.state, received.spool, write, notify)
        await _store_origin(session, received)

    await open_session(fleet, session, create, make_files, notify, start=False)
    return session


async def _choose_base(git: GitRunner, repo: Repository, theirs: str | None) -> str | None:
    """Return the remote session's base branch if it exists here, or else None for the default branch."""
    return theirs if theirs and any(await repository.branch_tips(git, repo, theirs)) else None


async def _update(session: LiveSession, received: _ReceivedSnapshot) -> bool:
    """Overwrite the session that an earlier `gr fetch` made with newer work, and return whether it changed.

    This raises `diverged` if the local session is running, or has work of its own.
    """
    new, hint = received.manifest, "--as NAME fetches into another session"
    async with session.locked() as record:
        assert record.origin
        if record.origin.tree == new.digest:
            return False
        if record.status == "running" or record.setup == "running":
            raise GraithError("diverged", f"{record.name} is running here", hint)
        work, workspace = SessionWork.of(session), record.workspace
        old = await _manifest_of(session)
        if old.digest != new.digest and not await _is_as_fetched(work, record.origin, old):
            raise GraithError("diverged", f"{record.name} has work of its own", hint)
        tree, head = session_tree(session, writing=True), new.state.head
        await received.keep_commits(str(workspace.base_commit))
        await work.checkout.import_commits(received.store, received.spool, head, f"^{workspace.base_commit}")
        await replace_files(received.store, old, new, tree.files, received.spool)
        await tree.git.run(workspace.path, "update-ref", "-m", "fetch", "HEAD", head)
        await import_state(tree, new.state, received.spool)
        await work.checkout.deliver_content(head)
        await _store_origin(session, received)
    return True


async def _is_as_fetched(work: SessionWork, origin: Origin, found: SnapshotManifest) -> bool:
    """Whether a session that `gr fetch` made has the same HEAD and files as just after the last fetch."""
    if origin.copy:
        return found.digest == origin.copy
    async with work.snapshot() as snapshot:
        files = await snapshot.git.run(work.repo.path, "rev-parse", f"{snapshot.commit}^{{tree}}")
    return (snapshot.head, files) == (origin.head, origin.tree)


async def _manifest_of(session: LiveSession) -> SnapshotManifest:
    tree = session_tree(session)
    return await read_manifest(tree, await read_tree_state(tree, session.name))


async def _store_origin(session: LiveSession, received: _ReceivedSnapshot) -> None:
    theirs, own = received.manifest, await _manifest_of(session)
    origin = Origin(received.session.id, theirs.state.head, theirs.digest, own.digest)
    await session.update(origin=origin)
