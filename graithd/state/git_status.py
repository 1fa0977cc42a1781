"""Keeps each session's git status. Only sessions that have done something are looked at again."""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from graithd.state.records import Record
from graithd.state.registry import Changes, Registry
from graithd.structs import replace
from graithd.workspaces.clone import Clone
from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.relink import moved_to
from graithd.workspaces.status import TreeStatus, read_status
from protocol.errors import GraithError

log = logging.getLogger(__name__)

PAUSE = 1.0
REST_FACTOR = 9  # So git has at most a tenth of a core, however large the repositories are.
FEW = 8
FRESHEN_TIMEOUT = 3.0
SLOW_FRESHEN_TIMEOUT = 0.5  # For a tree whose last answer took longer than that.
STALE = 60.0
SLOW = 5.0  # The others do not wait for a tree that takes longer.


class TreeWatch:
    def __init__(
        self,
        registry: Registry,
        git_for: Callable[[Record], GitRunner],
        tree_git_for: Callable[[Record], GitRunner],
        clone_of: Callable[[Record, bool], Clone],
        before_check: Callable[[Record], None],
    ) -> None:
        self._registry = registry
        self._git_for = git_for
        self._tree_git_for = tree_git_for
        self._clone_of = clone_of  # With whether it may be written to.
        self._before_check = before_check
        self._synced: dict[str, str | None] = {}  # The commit that each clone was at.
        self._delivered: dict[str, list[str]] = {}
        self._syncing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._statuses: dict[str, TreeStatus] = {}
        self._checked: dict[str, float] = {}
        self._as_of: dict[str, float] = {}  # When the check began that each status is from.
        self._slow: set[str] = set()
        self._due = Changes()
        self.looked_at = Changes()  # For the radar.
        self._checks: set[asyncio.Task[None]] = set()

    def status(self, session_id: str) -> TreeStatus:
        return self._statuses.get(session_id, TreeStatus())

    def check_soon(self, session_id: str) -> None:
        self._due.add(session_id)

    def forget(self, session_id: str) -> None:
        """Drop what is known of a deleted session, which says nothing about it once it is restored."""
        for known in self._synced, self._delivered, self._statuses, self._checked, self._as_of:
            known.pop(session_id, None)
        self._slow.discard(session_id)
        self.looked_at.add(session_id)

    async def follow_move(self, record: Record) -> Record:
        """Return the record with its worktree's new path, if `git worktree move` has given it one."""
        if not (path := moved_to(workspace := record.workspace)):
            return record
        made_at = workspace.moved_from or workspace.path
        is_back = path == os.path.realpath(made_at)
        workspace = replace(workspace, path=path, moved_from=None if is_back else made_at)
        await self._registry.observe(record.id, workspace=workspace)
        return replace(record, workspace=workspace)

    async def freshen(self, session_ids: list[str]) -> None:
        """Somebody is asking, and may have edited files by hand. A few trees are worth a short wait."""
        if len(session_ids) > FEW:
            for session_id in session_ids:
                if time.monotonic() - self._checked.get(session_id, -STALE) >= STALE:
                    self.check_soon(session_id)
            session_ids = [each for each in session_ids if each not in self._as_of]  # Never answered.
        if len(session_ids) <= FEW:
            await asyncio.gather(*map(self._freshen, session_ids))

    async def _freshen(self, session_id: str) -> None:
        timeout = SLOW_FRESHEN_TIMEOUT if session_id in self._slow else FRESHEN_TIMEOUT
        _, late = await asyncio.wait([self._start_check(session_id)], timeout=timeout)
        if late:
            self._slow.add(session_id)

    async def run(self) -> None:
        while True:
            due = await self._due.take()
            await asyncio.sleep(PAUSE)
            for session_id in due:
                started = time.monotonic()
                await asyncio.wait([self._start_check(session_id)], timeout=SLOW)
                await asyncio.sleep(min(time.monotonic() - started, 1) * REST_FACTOR)

    def _start_check(self, session_id: str) -> asyncio.Task[None]:
        self._checks.add(task := asyncio.create_task(self.check(session_id)))
        task.add_done_callback(self._checks.discard)
        return task

    async def check(self, session_id: str) -> None:
        record = self._registry.records.get(session_id)
        if not record or record.deleted_at or record.unfinished or record.status == "creating":
            return
        started = self._checked[session_id] = time.monotonic()
        self._before_check(record)
        try:
            status = await self._read(await self.follow_move(record))
        except (GraithError, OSError) as error:
            status = TreeStatus(error=error.cause if isinstance(error, GitError) else str(error))
        if time.monotonic() - started < FRESHEN_TIMEOUT:
            self._slow.discard(session_id)
        current = self._registry.records.get(session_id)
        if (
            current
            and not (current.deleted_at or current.unfinished)
            and started >= self._as_of.get(session_id, 0)
        ):
            self._as_of[session_id] = started
            if status != self.status(session_id):
                self._statuses[session_id] = status
                self._registry.changed(session_id)
        self.looked_at.add(session_id)

    async def _read(self, record: Record) -> TreeStatus:
        workspace, created = record.workspace, record.created_at.timestamp()
        if not workspace.repo:
            return TreeStatus()
        status = await read_status(self._git_for(record), self._tree_git_for(record), workspace, created)
        if workspace.own_clone:
            return status._replace(diverged=not await self._sync(record, status.commit))
        return status

    async def _sync(self, record: Record, commit: str | None) -> bool:
        """Both ways. Whether the user's branch has all of the clone's."""
        async with self._syncing[record.id]:
            current = self._registry.records.get(record.id)
            if not current or current.unfinished or current.deleted_at:
                return True
            with _logged(record):
                if self._synced.get(record.id) != commit and await self._clone_of(record, False).sync():
                    self._synced[record.id] = commit
            with _logged(record):
                clone = self._clone_of(record, True)
                if (news := await clone.news()) and news != self._delivered.get(record.id):
                    self._delivered[record.id] = news
                    await clone.deliver(news)
            return self._synced.get(record.id) == commit


@contextlib.contextmanager
def _logged(record: Record) -> Iterator[None]:
    try:
        yield
    except GraithError as error:
        log.warning("cannot sync a clone", extra={"session": record.id, "error": error})
