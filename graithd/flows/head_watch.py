"""Passes a commit to the other side of a sandboxed worktree as soon as the agent or the person makes it.

It also notices a change to the repository's config, which the worktree's guard must follow.
Only Linux has such worktrees, so this uses inotify, and costs nothing while nobody commits.
"""

import asyncio
import logging
import os
import struct
import sys

from graithd.sandbox.kernel.libc import call
from graithd.state.fleet import Fleet

log = logging.getLogger(__name__)

SETTLE_DELAY = 0.1  # One git command changes several files.

# Git ends each change by renaming or removing a lock file.
_MOVED_TO, _DELETE, _OVERFLOW, _IGNORED, _ONLY_FOLDER = 0x80, 0x200, 0x4000, 0x8000, 0x100_0000
_EVENT = struct.Struct("iIII")


class HeadWatch:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._inotify: int | None = None
        self._sessions: dict[int, set[str]] = {}  # The ids of the sessions that each watch is for.
        self._due: set[str] = set()
        self._syncs: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        if sys.platform != "linux":
            return
        try:
            with self._fleet.registry.subscribe() as changes:
                changed = set(self._fleet.sessions)
                while True:
                    for session_id in changed:
                        self._watch(session_id)
                    changed = await changes.take()
        finally:
            for task in self._syncs.values():
                task.cancel()
            if self._inotify is not None:
                asyncio.get_running_loop().remove_reader(self._inotify)
                os.close(self._inotify)
            self._inotify, self._sessions = None, {}

    def _watch(self, session_id: str) -> None:
        """Watch a session's git folders. This is safe to repeat, and a watch ends with its folder."""
        session = self._fleet.sessions.get(session_id)
        if not session:
            for watchers in self._sessions.values():
                watchers.discard(session_id)
        if not session or not session.record.workspace.sandbox_git or not session.git_status.can_sync:
            return
        for folder in filter(os.path.isdir, session.checkout().watched_folders):
            try:
                events = _MOVED_TO | _DELETE | _ONLY_FOLDER
                watch = call("inotify_add_watch", self._open(), os.fsencode(folder), events)
            except OSError as error:  # Its commits are then synced with its git status, a little later.
                log.warning("cannot watch a git folder", extra={"session": session_id, "error": error})
                return
            if session_id not in self._sessions.setdefault(watch, set()):
                self._sessions[watch].add(session_id)
                self._sync_soon(session_id)

    def _open(self) -> int:
        if self._inotify is None:
            self._inotify = inotify = call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            asyncio.get_running_loop().add_reader(inotify, self._read_events, inotify)
        return self._inotify

    def _read_events(self, inotify: int) -> None:
        data, offset = os.read(inotify, 1 << 16), 0
        while offset < len(data):
            watch, mask, _, name_length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + name_length
            if mask & _OVERFLOW:
                for session_id in set().union(*self._sessions.values()):
                    self._sync_soon(session_id)
            elif mask & _IGNORED:
                self._sessions.pop(watch, None)
            else:
                for session_id in self._sessions.get(watch, ()):
                    self._sync_soon(session_id)

    def _sync_soon(self, session_id: str) -> None:
        self._due.add(session_id)
        if session_id not in self._syncs:
            self._syncs[session_id] = asyncio.create_task(self._sync(session_id))

    async def _sync(self, session_id: str) -> None:
        try:
            while session_id in self._due:
                await asyncio.sleep(SETTLE_DELAY)
                self._due.discard(session_id)
                session = self._fleet.sessions.get(session_id)
                if session and await session.git_status.sync_if_moved():
                    session.git_status.check_soon()
        finally:
            del self._syncs[session_id]
