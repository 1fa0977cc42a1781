"""Keeps each session's git status. Only sessions that have done something are looked at again."""

import asyncio
import contextlib
import time

from graithd.sessions.registry import Changes, Registry
from graithd.workspaces.git import GitRunner
from graithd.workspaces.status import TreeStatus, read_status
from protocol.errors import GraithError

PAUSE = 1.0
REST_FACTOR = 9  # So git has at most a tenth of a core, however large the repositories are.
FEW = 8
PATIENCE = 0.5
STALE = 60.0


class TreeWatch:
    def __init__(self, registry: Registry, git: GitRunner) -> None:
        self._registry = registry
        self._git = git
        self.runners: dict[str, GitRunner] = {}  # With the agent's environment, which has its git filters.
        self._statuses: dict[str, TreeStatus] = {}
        self._checked: dict[str, float] = {}
        self._due = Changes()
        self._checks: set[asyncio.Task[None]] = set()

    def status(self, session_id: str) -> TreeStatus:
        return self._statuses.get(session_id, TreeStatus())

    def check_soon(self, session_id: str) -> None:
        self._due.add(session_id)

    async def freshen(self, session_ids: list[str]) -> None:
        """Somebody is asking, and may have edited files by hand. A few trees are worth a short wait."""
        if len(session_ids) > FEW:
            for session_id in session_ids:
                if time.monotonic() - self._checked.get(session_id, -STALE) >= STALE:
                    self.check_soon(session_id)
        elif checks := {asyncio.create_task(self._check(session_id)) for session_id in session_ids}:
            self._checks = {check for check in self._checks if not check.done()} | checks
            await asyncio.wait(checks, timeout=PATIENCE)

    async def run(self) -> None:
        while True:
            due = await self._due.take()
            await asyncio.sleep(PAUSE)
            for session_id in due:
                started = time.monotonic()
                await self._check(session_id)
                await asyncio.sleep(min(time.monotonic() - started, 1) * REST_FACTOR)

    async def _check(self, session_id: str) -> None:
        record = self._registry.records.get(session_id)
        if not record or record.deleted_at or record.unfinished or record.status == "creating":
            return
        started = self._checked[session_id] = time.monotonic()
        with contextlib.suppress(GraithError, OSError):
            status = await read_status(self.runners.get(session_id, self._git), record.workspace)
            overtaken = self._checked[session_id] != started and session_id in self._statuses
            if not overtaken and status != self.status(session_id):
                self._statuses[session_id] = status
                self._registry.changed(session_id)
