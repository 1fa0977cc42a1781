"""Brings to the person's repository what must outlast a session's folder."""

import os

from msgspec.structs import replace

from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.records import Record
from graithd.workspaces.git import GitError
from graithd.workspaces.private_refs import KEPT, PrivateRefs, describe
from graithd.workspaces.trash import Trash
from graithd.workspaces.worktree import branch_name
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.paths import tilde
from protocol.text import listed

_UNREADABLE = "not a git repository"


async def rescue_at_delete(fleet: Fleet, record: Record) -> None:
    workspace = record.workspace
    if workspace.own_clone and workspace.repo and workspace.repo.exists and os.path.isdir(workspace.path):
        await fleet.clone(record).sync()


async def rescue_at_purge(fleet: Fleet, record: Record, trash: Trash, notify: Notify) -> None:
    """Raises if something cannot be saved, and then the purge must not go on."""
    try:
        if record.workspace.own_clone:
            await fleet.clone(record).keep_other_branches(since=record.created_at.timestamp())
            if trash.tree:
                await _keep_private_refs(fleet, _at(record, str(trash.tree)), notify)
    except (GraithError, OSError) as error:
        hint = f"mend that, or remove {tilde(trash.tree)} to give it up" if trash.tree else ""
        cause = f"{record.name} is not purged, since work that only it has could not be saved ({error})"
        raise GraithError("not_saved", cause, hint) from None


def _at(record: Record, path: str) -> Record:
    return replace(record, workspace=replace(record.workspace, path=path))


async def _keep_private_refs(fleet: Fleet, record: Record, notify: Notify) -> None:
    workspace, created = record.workspace, record.created_at.timestamp()
    refs = PrivateRefs(fleet.git(record), fleet.tree_git(record), workspace, created)
    try:
        found = await refs.find(leaving=True)
    except GitError as error:
        if _UNREADABLE not in error.cause:
            raise
        notify(Notice(f"nothing is kept of {record.name}, since git cannot read it ({error.cause})"))
        return
    if not found:
        return
    prefix = f"{KEPT}/{branch_name('', record.name, record.id)}"
    names = await refs.keep(found, prefix, fleet.paths.data)
    notify(Notice(f"{record.name} had {' and '.join(describe(found))}, kept as {listed(names)}", "info"))
