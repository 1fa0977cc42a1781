"""Saves the commits, refs and LFS objects that must outlast a session in the person's repository."""

import os
from datetime import timedelta
from pathlib import Path

from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from graithd.workspaces.checkouts.private_refs import KEPT_REFS, describe_refs
from graithd.workspaces.checkouts.transfer import ContentTransfer
from graithd.workspaces.checkouts.worktree import branch_name
from graithd.workspaces.git.runner import GitError
from graithd.workspaces.trash.base import Trash
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.paths import tilde
from protocol.text import listed

_CLOCK_SKEW = timedelta(days=1)
_UNREADABLE = "not a git repository"


async def preserve_at_delete(session: LiveSession, trash: Trash) -> None:
    """Copy to the person's repository what it needs from a session that is about to go to the trash.

    That is the LFS objects and submodule commits that other branches use, and a private clone's branch.
    """
    workspace = session.record.workspace
    if not workspace.has_own_worktree or not (workspace.repo and workspace.repo.exists):
        return
    leaving = [] if workspace.borrowed else [f"--exclude={workspace.branch}"]
    await _save_content(await _readable(session, workspace.path), trash, *leaving, "--branches")
    if os.path.isdir(workspace.path):
        await session.git_status.sync_branch()


async def preserve_at_purge(session: LiveSession, trash: Trash, notify: Notify) -> None:
    """Copy to the person's repository the refs, LFS objects and submodule commits that only a session has.

    If this raises, the purge must not go on.
    """
    record = session.record
    if not record.workspace.has_own_worktree:
        return
    workspace = record.workspace
    try:
        trashed = await _readable(session, str(trash.tree or workspace.path))
        if kept := await session.checkout().keep_side_branches(since=record.created_at.timestamp()):
            notify(
                Notice(f"what {record.name} committed on other branches is kept as {listed(kept)}", "info")
            )
        is_moved = workspace.moved_from and os.path.isdir(workspace.path)
        if trash.tree or is_moved or _has_git_folder(workspace):
            await _keep_private_refs(trashed, notify)
        await _save_content(trashed, trash, "--branches")
    except (GraithError, OSError) as error:
        folders = " and ".join(
            tilde(each) for each in (trash.tree, trash.admin_dir) if each and each.exists()
        )
        cause = f"{record.name} is not purged, since work that only it has could not be saved ({error})"
        hint = f"fix that and purge again, or remove {folders} to give the work up" if folders else ""
        raise GraithError("not_saved", cause, hint) from None


def _has_git_folder(workspace: Workspace) -> bool:
    """Whether a sandboxed worktree still has its private git folder, which outlasts its files."""
    return bool(workspace.sandbox_git and os.path.isdir(workspace.sandbox_git))


async def _readable(session: LiveSession, tree: str) -> SessionContext:
    """Return a context in which git can read the repository of a session whose files are at `tree`.

    If a sandboxed worktree has lost its files, an empty folder stands in, since its sandbox must mount one.
    """
    workspace = session.record.workspace
    if _has_git_folder(workspace):
        await session.checkout().mend_objects()
        if not os.path.isdir(tree):
            os.makedirs(tree := str(workspace.sandbox_git_file.with_name("empty-tree")), exist_ok=True)
            Path(tree, ".git").touch()
    return SessionContext(session.services, replace(session.record, workspace=replace(workspace, path=tree)))


async def _save_content(session: SessionContext, trash: Trash, *branches: str) -> None:
    """Copy the LFS objects and submodule commits that the person's refs need, and only the session has."""
    record = session.record
    workspace, admin_dir = record.workspace, trash.admin_dir
    if (
        not workspace.private_git_dir and admin_dir
    ):  # A worktree's own LFS objects are in the person's repository already.
        if not ((admin_dir / "modules").is_dir() or Path(workspace.path, ".gitmodules").exists()):
            return
    elif not os.path.isdir(workspace.path):
        return
    transfer = ContentTransfer(session.git(), session.tree_git(), workspace, admin_dir)
    refs = "--ignore-missing", *branches, "--tags", "refs/stash", f"--glob={KEPT_REFS}"
    older = [workspace.base_commit] if workspace.base_commit else []
    await transfer.save(*refs, "--not", "--remotes", *older)
    # A commit can be pushed without its content, so pushed commits count too. Those from before the session
    # cannot need its content.
    began = int((record.created_at - _CLOCK_SKEW).timestamp())
    await transfer.save(f"--max-age={began}", "--ignore-missing", "--remotes", "--not", *older)


async def _keep_private_refs(session: SessionContext, notify: Notify) -> None:
    """Copy the stashes, tags and branches that only a private clone has to the person's repository.

    They go below `refs/graith/kept`, and a notice tells the person their names.
    """
    record = session.record
    created = record.created_at.timestamp()
    checkout = session.checkout()
    try:
        found = await checkout.find_private_refs(created)
    except GitError as error:
        if _UNREADABLE not in error.cause:
            raise
        notify(Notice(f"nothing is kept of {record.name}, since git cannot read it ({error.cause})"))
        return
    if not found:
        return
    prefix = f"{KEPT_REFS}/{branch_name('', record.name, record.id)}"
    names = await checkout.keep_private_refs(found, created, prefix, session.paths.data)
    notify(Notice(f"{record.name} had {' and '.join(describe_refs(found))}, kept as {listed(names)}", "info"))
