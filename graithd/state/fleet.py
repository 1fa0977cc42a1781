"""Defines `Fleet`, the root of the daemon's state: the shared services, and a `LiveSession` per session."""

import asyncio
import contextlib

from graithd.state.agent_records import AgentRecords
from graithd.state.builtin_data import keep_conversations
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.state.services import Services
from graithd.workspaces.workspace import remove_tree


class Fleet(Services):
    """The shared services, and a `LiveSession` for each stored record.

    An operation on several sessions takes the fleet, and an operation on one takes its `LiveSession`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sessions = {record.id: LiveSession(self, record) for record in self.registry.records.values()}
        for session in self.sessions.values():
            session.parent = self.sessions.get(session.record.parent_id or "")

    def find(self, name_or_id: str) -> LiveSession:
        """Return a session that is not deleted, or raise `not_found`."""
        return self.sessions[self.registry.find(name_or_id).id]

    def find_deleted(self, name_or_id: str) -> LiveSession:
        return self.sessions[self.registry.find_deleted(name_or_id).id]

    def undeleted(self) -> list[LiveSession]:
        """Return the sessions that are not deleted, oldest first."""
        return [self.sessions[record.id] for record in self.registry.undeleted()]

    def running(self) -> list[LiveSession]:
        """Return the sessions whose agent has a process."""
        return [session for session in self.sessions.values() if session.launch]

    def descendants(self, session: LiveSession) -> list[LiveSession]:
        """Return the undeleted sessions that `session` started, directly or not, with parents first."""
        return [self.sessions[record.id] for record in self.registry.descendants(session.id)]

    async def add(self, session: LiveSession, record: Record) -> None:
        """Store the first record of a new session, which makes the session known to everything else."""
        await self.registry.add(record)
        self.sessions[session.id] = session
        session.parent = self.sessions.get(record.parent_id or "")

    async def collect_from_sandbox(self, session: LiveSession) -> None:
        """Keep the renewed tokens, notes and transcripts of a session whose agent has ended."""
        if session.record.sandbox:
            self.shared_files.stop_sharing(session.id)
            with contextlib.suppress(OSError):
                await asyncio.to_thread(AgentRecords(session.sandbox.home).collect)

    async def remove(self, session: LiveSession) -> None:
        """Remove a session's record, and all that the daemon keeps for it on disk and in memory."""
        await asyncio.to_thread(keep_conversations, session)
        await self.shared_files.forget(session.id)
        await self.collect_from_sandbox(session)
        for folder in self.paths.output, self.paths.tmp, self.paths.sandboxes:
            await asyncio.to_thread(remove_tree, folder / session.id)
        await self.registry.remove(session.id)
        del self.sessions[session.id]
        session.close()
