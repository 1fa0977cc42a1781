"""Moves a session to the trash, brings it back or removes it for good: `gr delete`, `restore` and `purge`."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator

from graithd.sessions.preserve_content import preserve_at_delete, preserve_at_purge
from graithd.sessions.rename import check_name
from graithd.sessions.restack import move_dependents
from graithd.sessions.return_unread import return_unread
from graithd.sessions.setup import end_setup, tear_down
from graithd.sessions.stop import cancel_creation, end_agents
from graithd.state import in_place, sandbox_files
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record, now
from graithd.state.services import Notify
from graithd.state.session_view import inbox_of
from graithd.state.tmp_folders import make_tmp_folder, remove_unused_tmp_folders
from graithd.workspaces.trash.base import Trash
from protocol.errors import GraithError, from_os_error
from protocol.messages import Notice
from protocol.messages.terminal import Ended
from protocol.paths import tilde

log = logging.getLogger(__name__)


def trash_of(session: LiveSession, notify: Notify | None = None) -> Trash:
    def report(text: str) -> None:
        if notify:
            notify(Notice(text, "progress"))

    return session.checkout().trash(session.paths.trash / session.id, report)


def check_unshared(fleet: Fleet, records: list[Record]) -> None:
    """Refuse to delete sessions whose folder is in use by a session that is not being deleted too."""
    staying = [
        other for other in fleet.registry.undeleted() if other.id not in {record.id for record in records}
    ]
    for record in records:
        users = [other.name for other in staying if other.workspace.depends_on(record.workspace)]
        if users and record.workspace.is_managed:
            names = ", ".join(users)
            raise GraithError(
                "in_use", f"the worktree of {record.name} is in use by {names}", f"delete {names} first"
            )


async def delete(fleet: Fleet, session: LiveSession, notify: Notify | None = None) -> None:
    """Stop a session, run its `teardown`, and move its folder to the trash.

    Sessions that were based on its branch get its base instead, and its unread messages from other machines
    are returned to their senders.

    Without `notify`, this finishes a delete that a crash cut short, and does not run the teardown again.
    """
    session.is_tearing_down = False
    if await cancel_creation(session, "it was deleted"):
        return
    async with session.locked() as record:
        await end_setup(session)
        await session.update(unfinished="delete")
        trash, warn = trash_of(session), notify or _log
        try:
            await end_agents([session])
            if notify:
                await tear_down(session, notify)
            if not trash.tree:
                with _warn_on_failure(warn, f"some work of {record.name} is only in the trash"):
                    await preserve_at_delete(session, trash)
            async with session.repo_lock:
                check_unshared(fleet, [record])
                if os.path.isdir(record.workspace.path) and not trash.tree:
                    with contextlib.suppress(GraithError, OSError):
                        await trash.clear()  # The first release could leave part of an earlier delete here.
                trash.move_to_trash()
        except Exception as error:
            await abandon_delete(session)
            if not isinstance(error, GraithError | OSError):
                raise
            cause = f"{record.name} could not be moved to the trash ({_cause(error)})"
            raise GraithError("not_saved", cause, "it is stopped, and nothing was deleted") from None
        await move_dependents(fleet, session, warn)
        async with session.repo_lock:
            with _warn_on_failure(warn, f"your repository lists {record.name}'s branch until it is purged"):
                await trash.withdraw()
        with _warn_on_failure(warn, f"what {record.name} saved in its /tmp could not all be kept"):
            for text in await asyncio.to_thread(sandbox_files.keep_at_delete, fleet.paths, record):
                warn(Notice(text, "info"))
        await session.observe(unfinished=None, deleted_at=now(), interrupted=False, asleep=False)
        if record.workspace.moved_from and record.workspace.is_managed:
            warn(
                Notice(f"its worktree and branch stay, since you moved it to {tilde(record.workspace.path)}")
            )
        with _warn_on_failure(warn, f"{record.name}'s sandbox has left something in your checkout"):
            in_place.clean_up(fleet.paths, record, fleet.registry.undeleted())
        session.conflicts = []
        session.git_status.forget()
        session.emit("deleted", "was deleted")
        session.console.send_to_viewers(Ended("deleted"))
        await remove_unused_tmp_folders(fleet.paths, fleet.registry.records)
        with _warn_on_failure(
            warn, f"the unread messages of {record.name} are returned only when it is purged"
        ):
            await return_unread(session)


async def abandon_delete(session: LiveSession) -> None:
    """Undo a delete that has begun: move the folder back from the trash, and clear `Record.unfinished`.

    No later daemon then tries to finish the delete.
    """
    record = session.record
    trash = trash_of(session)
    with _warn_on_failure(_log, f"the delete of {record.name} could not be undone completely"):
        if trash.tree:
            await trash.restore()
        if os.path.isdir(record.workspace.path):
            await trash.clear()
    await session.observe(unfinished=None)


async def restore(session: LiveSession, name: str | None = None, notify: Notify | None = None) -> list[str]:
    """Bring a deleted session back from the trash, with its agent stopped. Return any warnings."""
    async with session.locked(deleted=True) as record:
        if record.unfinished == "purge":
            raise GraithError("purged", f"{record.name} is partly purged", "`gr purge` finishes that")
        if (name := name or record.name) != record.name:  # A stored name stays valid if the rules change.
            check_name(name)
        try:
            session.services.registry.check_name_is_free(name, record.id)
        except GraithError as error:
            raise GraithError(error.code, error.message, "restore it under another name with --as") from None
        trash = trash_of(session, notify)
        await session.update(unfinished="restore", name=name)
        try:
            warnings = await trash.restore()
        except (GraithError, OSError):
            await session.observe(unfinished=None, name=record.name)
            raise
        with _warn_on_failure(
            lambda notice: warnings.append(notice.text),
            f"{name} is restored, but cleaning up after that failed",
        ):
            async with session.repo_lock:
                await trash.clear()
                await session.checkout().finish_restore()
        await session.observe(unfinished=None, deleted_at=None)
        with contextlib.suppress(GraithError, OSError):
            make_tmp_folder(session.paths, record)  # `gr shell` needs it before any launch has made it.
        session.git_status.check_soon()
        return warnings


async def purge(fleet: Fleet, session: LiveSession, notify: Notify | None = None) -> None:
    """Remove a deleted session for good, after saving the work that only it has.

    Without `notify` the purge is automatic. It then skips a session with a clone while the person's
    repository is missing, since the clone's work could not be saved.
    """
    async with session.locked(deleted=True) as record:
        trash, workspace = trash_of(session), record.workspace
        if record.unfinished != "purge" and workspace.repo:
            if workspace.repo.exists:
                await preserve_at_purge(session, trash, notify or _log)
            elif workspace.has_private_refs and not notify:
                return
        # This must work on a full disk, where `update` would fail, since purging is how the person makes
        # room.
        await session.observe(unfinished="purge")
        await trash.destroy()
        with _warn_on_failure(notify or _log, f"what {record.name} saved in its ~ could not all be kept"):
            for text in await asyncio.to_thread(sandbox_files.keep_at_purge, fleet.paths, record):
                (notify or _log)(Notice(text, "info"))
        await return_unread(session)
        await fleet.messages.forget(record.id, inbox_of(record.id))
        await fleet.remove(session)
        await remove_unused_tmp_folders(fleet.paths, fleet.registry.records)


@contextlib.contextmanager
def _warn_on_failure(notify: Notify, consequence: str) -> Iterator[None]:
    """Turn the failure of a step that the operation can do without into a warning."""
    try:
        yield
    except (GraithError, OSError) as error:
        notify(Notice(f"{consequence}: {_cause(error)}"))


def _cause(error: GraithError | OSError) -> str:
    return (from_os_error(error) if isinstance(error, OSError) else error).message


def _log(notice: Notice) -> None:
    log.warning(notice.text)
