"""Keeps a session's git status. `flows/git_polling.py` reads it again after the session has been active."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator

from graithd.state.records import Record
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from graithd.workspaces.changes.status import TreeStatus, read_status
from graithd.workspaces.checkouts.divergence import Divergence
from graithd.workspaces.checkouts.relink import moved_to
from graithd.workspaces.git.runner import GitError
from protocol.errors import GraithError

log = logging.getLogger(__name__)

MAX_AWAITED = 8  # A request waits for git in at most this many sessions.
REFRESH_TIMEOUT = 3.0
SLOW_REFRESH_TIMEOUT = 0.5  # This applies to a tree whose last check took over REFRESH_TIMEOUT.
STALE_AFTER = 60.0


class GitStatus:
    """The latest git status of one session.

    For a session with a private clone, each check also passes new commits between the clone and the person's
    repository.
    """

    def __init__(self, session: SessionContext, before_check: Callable[[], None]) -> None:
        self.latest = TreeStatus()
        self._session = session
        self._services = session.services
        self._before_check = before_check
        self._synced_commit: str | None = None
        self._delivered: list[str] | None = None  # The refspecs that the clone was last given.
        self._head_stamp: object = None  # What `Checkout.head_stamp` was before the last sync.
        self._is_in_step = False  # Whether that sync left the person's branch with all of the agent's work.
        self._divergence: Divergence | None = None  # What the last sync found.
        self._config_stamp: object = None  # The state of the repository's config at the last `update_guard`.
        self._syncing = asyncio.Lock()
        self._began_at: float | None = None  # When the last check began.
        self._as_of: float | None = None  # When the check that produced `latest` began.
        self._is_slow = False
        self._checks: set[asyncio.Task[None]] = set()

    @property
    def has_answered(self) -> bool:
        return self._as_of is not None

    @property
    def is_stale(self) -> bool:
        return self._began_at is None or time.monotonic() - self._began_at >= STALE_AFTER

    def check_soon(self) -> None:
        """Ask `poll_git_statuses` to read the session's git status again, in the background."""
        self._services.git_checks_due.add(self._session.id)

    def forget(self) -> None:
        """Drop the status of a deleted session, which would be out of date after a restore."""
        self.latest, self._is_slow = TreeStatus(), False
        self._synced_commit = self._head_stamp = self._delivered = self._began_at = self._as_of = None
        self._services.git_checks_done.add(self._session.id)

    async def follow_move(self) -> Record:
        """Store the new path of a worktree that `git worktree move` has moved, and return the record."""
        record = self._session.record
        if not (path := moved_to(workspace := record.workspace)):
            return record
        made_at = workspace.moved_from or workspace.path
        is_back = path == os.path.realpath(made_at)
        workspace = replace(workspace, path=path, moved_from=None if is_back else made_at)
        await self._services.registry.observe(record.id, workspace=workspace)
        return replace(record, workspace=workspace)

    @property
    def can_sync(self) -> bool:
        """Whether the session's checkout is complete and in its place. It is so while `setup` runs."""
        return self._is_in_place and (
            self._session.record.status != "creating" or self._session.record.began_setup
        )

    async def sync_branch(self) -> None:
        """Run `Checkout.sync_branch`, after any run of it that has begun."""
        async with self._syncing:
            await self._session.checkout().sync_branch()

    async def catch_up(self) -> None:
        """Give a sandboxed worktree, whose agent is about to start, the person's refs and git settings."""
        async with self._syncing:
            with _log_sync_error(self._session.record):
                await self._session.checkout().share_refs(at_launch=True)

    async def sync_if_moved(self) -> bool:
        """Sync a sandboxed worktree if the agent or the person has committed or staged. Return whether so."""
        if not (self.can_sync and self._session.record.workspace.sandbox_git):
            return False
        async with self._syncing:
            if not self.can_sync:
                return False
            record = await self.follow_move()
            checkout = self._session.checkout()
            await self._update_guard(record)
            if (stamp := checkout.head_stamp()) == self._head_stamp:
                return False
            self._head_stamp, self._synced_commit, self._is_in_step = stamp, None, False
            self._is_in_step = await self._try_sync(record)
            return True

    async def check_briefly(self) -> None:
        """Start reading the session's git status, and wait up to `REFRESH_TIMEOUT` for the result.

        If the last read was slow, wait only `SLOW_REFRESH_TIMEOUT`. The read goes on after the wait.
        """
        timeout = SLOW_REFRESH_TIMEOUT if self._is_slow else REFRESH_TIMEOUT
        _, late = await asyncio.wait([self.start_check()], timeout=timeout)
        if late:
            self._is_slow = True

    def start_check(self) -> asyncio.Task[None]:
        self._checks.add(task := asyncio.create_task(self.check()))
        task.add_done_callback(self._checks.discard)
        return task

    async def check(self) -> None:
        """Read the session's git status into `latest`, unless the session is being created or is deleted.

        This also stores the new path of a worktree that was moved, rebuilds a lost `.graith-venv`, and passes
        new commits between a private clone and the person's repository. A failure is kept as the status's
        `error`.
        """
        if not self._is_in_place or self._session.record.status == "creating":
            return
        started = self._began_at = time.monotonic()
        self._before_check()
        try:
            status = await self._read(await self.follow_move())
        except (GraithError, OSError) as error:
            status = TreeStatus(error=error.cause if isinstance(error, GitError) else str(error))
        if time.monotonic() - started < REFRESH_TIMEOUT:
            self._is_slow = False
        if self._is_in_place and started >= (self._as_of or 0):
            self._as_of = started
            if status != self.latest:
                self.latest = status
                self._services.registry.changed(self._session.id)
        self._services.git_checks_done.add(self._session.id)

    @property
    def _is_in_place(self) -> bool:
        """Whether the session is stored, and is neither in the trash nor on its way there or back."""
        record = self._services.registry.records.get(self._session.id)
        return bool(record and not (record.deleted_at or record.unfinished))

    async def _read(self, record: Record) -> TreeStatus:
        workspace, created = record.workspace, record.created_at.timestamp()
        if not workspace.repo:
            return TreeStatus()
        self._config_stamp = None  # The person's global config has no stamp, and may have changed.
        await self.sync_if_moved()
        status = await read_status(self._session.git(), self._session.tree_git(), workspace, created)
        if workspace.has_private_refs:
            return status._replace(divergence=await self._sync(record, status.commit))
        return status

    async def _update_guard(self, record: Record) -> None:
        assert record.workspace.repo
        with _log_sync_error(record):
            found = os.stat(os.path.join(record.workspace.repo.git_dir, "config"))
            if (stamp := (found.st_ino, found.st_mtime_ns, found.st_size)) != self._config_stamp:
                await self._session.checkout().update_guard()
                self._config_stamp = stamp

    async def _try_sync(self, record: Record) -> bool:
        """Sync the session's branch, and return whether both sides are then in step."""
        with _log_sync_error(record):
            try:
                self._divergence = await self._session.checkout().sync_branch()
            except (GraithError, OSError) as error:
                failure = Divergence("failed", f"graith will try again, since {error}")
                if failure == self._divergence:  # Each attempt writes an index, which would start the next.
                    self._head_stamp = self._session.checkout().head_stamp()
                self._divergence = failure
                raise
        return not self._divergence

    async def _sync(self, record: Record, commit: str | None) -> Divergence | None:
        """Copy a private clone's new commits to the person's repository, and the person's to the clone.

        Return None if the two are then in step.
        """
        async with self._syncing:
            if not self._is_in_place:
                return None
            if self._is_in_step:
                self._synced_commit = commit
            if self._synced_commit != commit and await self._try_sync(record):
                self._synced_commit = commit
            with _log_sync_error(record):
                checkout = self._session.checkout()
                if (updates := await checkout.pending_updates()) and updates != self._delivered:
                    self._delivered = updates
                    await checkout.deliver_updates(updates)
            with _log_sync_error(record):
                await self._session.checkout().share_refs()
            return None if self._synced_commit == commit else self._divergence


async def refresh_statuses(statuses: list[GitStatus]) -> None:
    """Read git statuses again for a client's request, since the person may have edited files by hand.

    Up to `MAX_AWAITED` sessions are checked at once, with a short wait. If there are more, the stale ones are
    left to the poller, and the wait is only for those with no status yet, if they are few enough.
    """
    if len(statuses) > MAX_AWAITED:
        for status in statuses:
            if status.is_stale:
                status.check_soon()
        statuses = [status for status in statuses if not status.has_answered]
    if len(statuses) <= MAX_AWAITED:
        await asyncio.gather(*(status.check_briefly() for status in statuses))


@contextlib.contextmanager
def _log_sync_error(record: Record) -> Iterator[None]:
    try:
        yield
    except (GraithError, OSError) as error:
        log.warning("cannot sync a clone", extra={"session": record.id, "error": error})
