"""`gr delete`, and its two sequels: `gr restore` and `gr purge`."""

import os

from graithd.sessions.create import forget
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.mail import return_unread
from graithd.sessions.naming import check_name
from graithd.sessions.records import Record, now
from graithd.sessions.setup import end_setup, tear_down
from graithd.sessions.stop import cancel_creation, end_agents
from graithd.sessions.views import inbox_of
from graithd.workspaces.trash import CloneTrash, Trash
from protocol.errors import GraithError
from protocol.messages.terminal import Ended


def _trash(fleet: Fleet, record: Record) -> Trash | CloneTrash:
    if record.workspace.own_clone:
        lost = not (os.path.isdir(record.workspace.path) or (fleet.paths.trash / record.id / "tree").is_dir())
        clone, created = fleet.clone(record, writing=lost), record.created_at.timestamp()
        return CloneTrash(clone, record.workspace, fleet.paths.trash / record.id, created)
    return Trash(session_git(record.id), record.workspace, fleet.paths.trash / record.id)


def check_unshared(fleet: Fleet, records: list[Record]) -> None:
    """Refuse to take a folder from under a session that is not being deleted too."""
    staying = [other for other in fleet.registry.live() if other.id not in {record.id for record in records}]
    for record in records:
        users = [other.name for other in staying if other.workspace.depends_on(record.workspace)]
        if users and record.workspace.ours:
            names = ", ".join(users)
            raise GraithError(
                "in_use", f"the worktree of {record.name} is in use by {names}", f"delete {names} first"
            )


async def delete(fleet: Fleet, record: Record, notify: Notify | None = None) -> None:
    """With nobody to `notify`, it finishes what a crash cut short, and runs no teardown again."""
    fleet.scripting.discard(record.id)
    if await cancel_creation(fleet, record, "it was deleted"):
        return
    async with fleet.locked(record) as record:
        await end_setup(fleet, record)
        trash = _trash(fleet, record)
        await fleet.registry.update(record.id, unfinished="delete")
        try:
            await end_agents(fleet, [record])
            if notify:
                await tear_down(fleet, record, notify)
            async with fleet.repo_lock(record.workspace):
                check_unshared(fleet, [record])
                await trash.save()
        except (GraithError, OSError) as error:
            await fleet.registry.observe(record.id, unfinished=None)
            cause = f"the work of {record.name} could not be saved ({error})"
            raise GraithError("not_saved", cause, "it is stopped, and nothing was deleted") from None
        async with fleet.repo_lock(record.workspace):
            await trash.put_away()
        await fleet.registry.observe(
            record.id, unfinished=None, deleted_at=now(), interrupted=False, asleep=False
        )
        fleet.conflicts.pop(record.id, None)
        fleet.trees.looked_at.add(record.id)
        fleet.journal.emit(record.id, "deleted", "was deleted")
        fleet.console(record.id).announce(Ended("deleted"))
        await return_unread(fleet, record)


async def restore(fleet: Fleet, record: Record, name: str | None = None) -> list[str]:
    """It comes back stopped. Returns warnings."""
    async with fleet.locked(record) as record:
        check_name(name := name or record.name)
        try:
            fleet.registry.check_name_is_free(name, record.id)
        except GraithError as error:
            raise GraithError(error.code, error.message, "restore it under another with --as") from None
        trash = _trash(fleet, record)
        await fleet.registry.update(record.id, unfinished="restore", name=name)
        try:
            async with fleet.repo_lock(record.workspace):
                warnings = await trash.bring_back()
        except (GraithError, OSError):
            await fleet.registry.observe(record.id, unfinished=None, name=record.name)
            raise
        await fleet.registry.observe(record.id, unfinished=None, deleted_at=None)
        await trash.empty()
        fleet.trees.check_soon(record.id)
        return warnings


async def purge(fleet: Fleet, record: Record) -> None:
    async with fleet.locked(record):
        # Not `update`: purging is how a person makes room on a full disk.
        await fleet.registry.observe(record.id, unfinished="purge")
        await _trash(fleet, record).empty()
        await return_unread(fleet, record)
        await fleet.messages.forget(record.id, inbox_of(record.id))
        await forget(fleet, record.id)
