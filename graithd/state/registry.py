"""Owns the stored session records, and tells subscribers which sessions have changed."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Unpack

from graithd.state.records import Record, RecordChanges
from graithd.state.state_file import read_state, write_state
from graithd.structs import replace
from protocol.config.load import did_you_mean
from protocol.errors import GraithError

log = logging.getLogger(__name__)


class ChangedSessions:
    """The ids of the sessions that have changed since one subscriber last looked.

    It is a set, so it stays small however far the subscriber lags.
    """

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._has_ids = asyncio.Event()

    def add(self, session_id: str) -> None:
        self._ids.add(session_id)
        self._has_ids.set()

    async def take(self) -> set[str]:
        await self._has_ids.wait()
        self._has_ids.clear()
        ids, self._ids = self._ids, set()
        return ids


class Registry:
    """The session records in memory, and the only writer of state.json."""

    def __init__(self, path: Path) -> None:
        self.records = {record.id: record for record in read_state(path)}
        # Whoever keeps something by session id adds a function here, which gets the id of a removed record.
        self.on_remove: list[Callable[[str], None]] = []
        self._path = path
        self._writing = asyncio.Lock()
        self._unsaved = False
        self._subscribers: set[ChangedSessions] = set()

    def undeleted(self) -> list[Record]:
        """Return the records of the sessions that are not deleted, oldest first."""
        return [record for record in self.records.values() if not record.deleted_at]

    def deleted(self) -> list[Record]:
        """Return the records of the deleted sessions, the most recently deleted first."""
        deleted = [record for record in self.records.values() if record.deleted_at]
        return sorted(deleted, key=lambda record: record.deleted_at or record.created_at, reverse=True)

    def find(self, name_or_id: str) -> Record:
        """Return the record of a session that is not deleted, or raise `not_found` with a hint."""
        live = self.undeleted()
        if record := _match(live, name_or_id):
            return record
        if deleted := _match(self.deleted(), name_or_id):
            name_or_id, hint = deleted.name, "it was deleted, and `gr restore` brings it back"
        elif members := [record.name for record in live if record.group == name_or_id]:
            hint = f"it is a fan-out; name one of its sessions: {', '.join(members)}"
        else:
            hint = did_you_mean(name_or_id, (record.name for record in live)) or "`gr list` shows them"
        raise GraithError("not_found", f"no session is named {name_or_id!r}", hint)

    def name_of(self, session_id: str) -> str:
        return record.name if (record := self.records.get(session_id)) else session_id

    def find_deleted(self, name_or_id: str) -> Record:
        if record := _match(self.deleted(), name_or_id):
            return record
        raise GraithError(
            "not_found", f"no deleted session is named {name_or_id!r}", "see `gr list --deleted`"
        )

    def descendants(self, session_id: str) -> list[Record]:
        """Return the undeleted sessions that a session started, directly or not, with parents first.

        The children of a deleted descendant are included.
        """
        family = {session_id}
        for record in self.records.values():  # A child is always younger than its parent.
            if record.parent_id in family:
                family.add(record.id)
        return [record for record in self.undeleted() if record.id in family and record.id != session_id]

    def check_name_is_free(self, name: str, for_id: str = "") -> None:
        for other in self.records.values():
            holds_name = not other.deleted_at or other.unfinished == "restore"
            if other.id != for_id and (name == other.id or (name == other.name and holds_name)):
                raise GraithError(
                    "name_in_use", f"a session named {name!r} exists already", "choose another name"
                )

    async def add(self, record: Record) -> None:
        async with self._writing:
            self.check_name_is_free(record.name)
            await self._write(self.records | {record.id: record})
            self.records[record.id] = record
        self.changed(record.id)

    async def update(self, session_id: str, **changes: Unpack[RecordChanges]) -> Record:
        """Change fields of a session's record once they are on disk. A failed write raises."""
        async with self._writing:
            if "name" in changes:
                self.check_name_is_free(changes["name"], session_id)
            await self._write(self.records | {session_id: replace(self.records[session_id], **changes)})
            return self._apply(session_id, changes)

    async def observe(self, session_id: str, **changes: Unpack[RecordChanges]) -> None:
        """Change fields of a session's record at once, and then try to save them.

        This is for what has happened already, such as an exit, so a failed write is only logged.
        """
        self._apply(session_id, changes)
        self._unsaved = True
        await self.flush()

    async def flush(self) -> None:
        """Write state.json if `observe` has unsaved changes. A failed write is only logged."""
        async with self._writing:
            if self._unsaved:
                self._unsaved = False
                try:
                    await self._write(self.records)
                except GraithError as error:
                    self._unsaved = True
                    log.error(error.message)

    async def remove(self, session_id: str) -> None:
        async with self._writing:
            await self._write({key: record for key, record in self.records.items() if key != session_id})
            del self.records[session_id]
        for forget in self.on_remove:
            forget(session_id)
        self.changed(session_id)

    def changed(self, session_id: str) -> None:
        """Tell subscribers that a session has changed, in its record or in anything else that is shown."""
        for subscriber in self._subscribers:
            subscriber.add(session_id)

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[ChangedSessions]:
        changes = ChangedSessions()
        self._subscribers.add(changes)
        try:
            yield changes
        finally:
            self._subscribers.remove(changes)

    def _apply(self, session_id: str, changes: RecordChanges) -> Record:
        record = self.records[session_id] = replace(self.records[session_id], **changes)
        self.changed(session_id)
        return record

    async def _write(self, records: dict[str, Record]) -> None:
        await asyncio.to_thread(write_state, self._path, list(records.values()))


def _match(records: list[Record], name_or_id: str) -> Record | None:
    return next((record for record in records if name_or_id in (record.id, record.name)), None)
