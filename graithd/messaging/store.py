"""Stores streams of messages (topics and inboxes), and how far each subscriber has read them."""

import asyncio
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiosqlite
import msgspec

from graithd.messaging.database import open_database
from protocol.config.schema import MessagesConfig
from protocol.errors import GraithError
from protocol.messages.messaging import Post, Posts, Published, Topic

COMMIT_ROWS = 100
PAGE_ROWS = 200
# A page this size still fits a frame once JSON has escaped each control character as six bytes.
PAGE_BYTES = 1 << 19

Statement = tuple[str, Sequence[object]]

_INSERT, _ROW = "INSERT INTO messages VALUES ", "(?,?,?,?,?,?,?,?,?)"
# Whether the subscriber has acknowledged the message `m` through the cursor of its thread.
_ACKED_IN_THREAD = """EXISTS (
    SELECT 1 FROM cursors c
    WHERE (c.subscriber, c.stream, c.thread_id) = (?, m.stream, m.thread_id) AND c.seq >= m.seq
)"""


class MessageQuery(NamedTuple):
    """A request for the messages of an inbox or topic whose sequence number is greater than `after`."""

    stream: str
    after: int
    thread_id: str | None = None
    unread_by: str | None = None


class MessageDraft(NamedTuple):
    """A message that has not been stored yet, and so has no sequence number."""

    stream: str
    body: str
    sender_id: str
    sender_name: str
    thread_id: str | None = None
    reply_to: str | None = None
    id: str | None = None  # This is set for a message that must have the same id on every machine.


class _QueuedWrite(NamedTuple):
    drafts: Sequence[MessageDraft]
    statements: Sequence[Statement]
    confirmed: asyncio.Future[list[Published]]


def new_id() -> str:
    return f"msg_{os.urandom(8).hex()}"


@dataclass
class _SeqRange:
    """The sequence numbers of the oldest and the newest message that an inbox or topic still has."""

    first: int = 1
    last: int = 0


class MessageStore:
    """The inboxes and topics ("streams") in messages.sqlite, and how far each subscriber has read each.

    Each stream's range of sequence numbers and each read position is also kept in memory, where it changes
    only after the database has.
    """

    def __init__(self, database: aiosqlite.Connection) -> None:
        self.retention = MessagesConfig()
        self.on_change: Callable[[str], None] = lambda stream: None
        self._database = database
        self._ranges: dict[str, _SeqRange] = {}
        self._cursors: dict[tuple[str, str, str], int] = {}
        # These are the messages past a stream's cursor that were acknowledged through their thread.
        self._acked_ahead: dict[tuple[str, str], list[int]] = {}
        self._queue: list[_QueuedWrite] = []
        # While a transaction is open, this is an event that is set when it ends.
        self._transaction: asyncio.Event | None = None
        self._writer: asyncio.Task[None] | None = None
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    @classmethod
    async def open(cls, path: Path) -> Self:
        store = cls(await open_database(path))
        try:
            store._ranges = {
                name: _SeqRange(*span) for name, *span in await store.sql("SELECT * FROM streams")
            }
            store._cursors = {tuple(row[:3]): row[3] for row in await store.sql("SELECT * FROM cursors")}
            for subscriber, stream in {key[:2] for key in store._cursors if key[2]}:
                await store._count_thread_acks(subscriber, stream)
        except GraithError:
            await store.close()
            raise
        return store

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._database.close()

    async def publish(self, draft: MessageDraft) -> Published:
        return (await self.write([draft]))[0]

    def write(
        self, drafts: Sequence[MessageDraft], statements: Sequence[Statement] = ()
    ) -> asyncio.Future[list[Published]]:
        """Queue new messages and SQL statements for one transaction, and return a future for its commit.

        All the writes that arrive during one commit share the next transaction.
        """
        self._queue.append(write := _QueuedWrite(drafts, statements, asyncio.Future()))
        self._writer = self._writer or asyncio.create_task(self._drain_queue())
        return write.confirmed

    async def _drain_queue(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:COMMIT_ROWS], self._queue[COMMIT_ROWS:]
            drafts = [draft for write in batch for draft in write.drafts]
            try:
                receipts = iter(await self._commit(drafts, [x for write in batch for x in write.statements]))
            except Exception as error:
                for write in batch:
                    if not write.confirmed.cancelled():
                        write.confirmed.set_exception(error)
            else:
                for write in batch:
                    own = [*islice(receipts, len(write.drafts))]
                    if not write.confirmed.cancelled():
                        write.confirmed.set_result(own)
        self._writer = None

    async def _commit(self, drafts: list[MessageDraft], statements: list[Statement]) -> list[Published]:
        now = time.time()
        lasts = {draft.stream: self.last_seq(draft.stream) for draft in drafts}
        receipts: list[Published] = []
        rows: list[Sequence[object]] = []
        for draft in drafts:
            lasts[draft.stream] += 1
            receipts.append(Published(draft.id or new_id(), lasts[draft.stream], draft.stream))
            rows.append((receipts[-1].id, receipts[-1].seq, *draft[:-1], now))
        if statements:
            await self._transact([*((_INSERT + _ROW, row) for row in rows), *statements])
        elif rows:
            await self.sql(_INSERT + ",".join([_ROW] * len(rows)), [value for row in rows for value in row])
        for stream, last in lasts.items():
            self._ranges.setdefault(stream, _SeqRange()).last = last
            self.on_change(stream)
            for arrived in self._waiting.get(stream, ()):
                arrived.set()
        return receipts

    async def _transact(self, statements: list[Statement]) -> None:
        self._transaction = ended = asyncio.Event()
        try:
            await self._database.execute_fetchall("BEGIN IMMEDIATE")
            for statement, alike in groupby(statements, key=lambda each: each[0]):
                await self._database.executemany(statement, [values for _, values in alike])
            await self._database.commit()
        except sqlite3.Error as error:
            await self._database.rollback()
            raise GraithError("io", f"the message store failed: {error}") from None
        finally:
            self._transaction = None
            ended.set()

    @property
    def streams(self) -> list[str]:
        return list(self._ranges)

    def last_seq(self, stream: str) -> int:
        return self._ranges.get(stream, _SeqRange()).last

    def cursor(self, subscriber: str, stream: str, thread_id: str | None = None) -> int:
        """Return the sequence number up to which a subscriber has read an inbox or topic, or a thread in it.

        A thread has a position of its own, so marking it as read leaves the other messages unread.
        """
        return max(self._cursors.get((subscriber, stream, thread), 0) for thread in ("", thread_id or ""))

    def unread(self, subscriber: str, stream: str) -> int:
        behind = max(self.cursor(subscriber, stream), self._expired(stream))
        ahead = sum(seq > behind for seq in self._acked_ahead.get((subscriber, stream), ()))
        return self.last_seq(stream) - behind - ahead

    async def unread_ids(self, subscriber: str, stream: str) -> set[str]:
        query = f"SELECT id FROM messages m WHERE stream = ? AND seq > ? AND NOT {_ACKED_IN_THREAD}"
        return {id for (id,) in await self.sql(query, [stream, self.cursor(subscriber, stream), subscriber])}

    async def _count_thread_acks(self, subscriber: str, stream: str) -> None:
        threaded = "SELECT seq FROM messages m WHERE stream = ? AND seq > ? AND thread_id IS NOT NULL"
        values = [stream, self.cursor(subscriber, stream), subscriber]
        self._acked_ahead[subscriber, stream] = [
            seq for (seq,) in await self.sql(f"{threaded} AND {_ACKED_IN_THREAD}", values)
        ]

    def topics(self, subscriber: str) -> list[Topic]:
        return [
            Topic(name, span.last - self._expired(name), self.unread(subscriber, name))
            for name, span in sorted(self._ranges.items())
        ]

    async def read(self, query: MessageQuery) -> Posts:
        """Return the first messages that match the query, as many as fit in one reply to a client."""
        stream = query.stream
        # The read stops at `last_seq`, because a row is visible a moment before its commit has been counted.
        conditions: dict[str, object] = {
            "stream = ?": stream,
            "seq > ?": max(query.after, self._expired(stream)),
            "seq <= ?": self.last_seq(stream),
        }
        if query.thread_id:
            conditions["thread_id = ?"] = query.thread_id
        if query.unread_by:
            conditions[f"NOT {_ACKED_IN_THREAD}"] = query.unread_by
        rows, values = (
            f"FROM messages m WHERE {' AND '.join(conditions)} ORDER BY seq LIMIT",
            [*conditions.values()],
        )
        sizes = await self.sql(f"SELECT length(CAST(body AS BLOB)) + 1024 {rows} {PAGE_ROWS + 1}", values)
        fitting = sum(total <= PAGE_BYTES for total in accumulate(size for (size,) in sizes[:PAGE_ROWS]))
        found = await self.sql(f"SELECT * {rows} {fitting or 1}", values) if sizes else []
        posts = [dict(zip(Post.__struct_fields__, row, strict=False)) for row in found]
        return Posts(msgspec.convert(posts, list[Post], strict=False), more=len(sizes) > len(posts))

    async def latest(self, count: int, length: int) -> list[tuple[float, str, str, str]]:
        """Return the newest `count` messages of all inboxes and topics, oldest first.

        Each is (time, sender's name, inbox or topic, the first `length` characters of the body).
        """
        columns = "created_at, sender_name, stream, substr(body, 1, ?)"
        rows = await self.sql(f"SELECT {columns} FROM messages ORDER BY rowid DESC LIMIT ?", [length, count])
        return rows[::-1]

    async def wait(self, query: MessageQuery) -> Posts:
        """Wait until a message matches the query, and return the first page of such messages."""
        arrived, waiting = asyncio.Event(), self._waiting[query.stream]
        waiting.add(arrived)
        try:
            while not (page := await self.read(query)).posts:
                await arrived.wait()
                arrived.clear()
            return page
        finally:
            waiting.remove(arrived)
            if not waiting:
                del self._waiting[query.stream]

    async def ack(self, subscriber: str, stream: str, seq: int | None, thread_id: str | None) -> None:
        """Mark an inbox or topic, or one thread in it, as read through `seq`, or wholly if that is None."""
        seq = self.last_seq(stream) if seq is None else min(seq, self.last_seq(stream))
        if seq > self.cursor(subscriber, stream, thread_id):
            key = (subscriber, stream, thread_id or "")
            upsert = "ON CONFLICT (subscriber, stream, thread_id) DO UPDATE SET seq = max(seq, excluded.seq)"
            await self.sql(f"INSERT INTO cursors VALUES (?,?,?,?) {upsert}", [*key, seq])
            self._cursors[key] = max(seq, self._cursors.get(key, 0))
            if thread_id:
                await self._count_thread_acks(subscriber, stream)
            self.on_change(stream)

    async def prune(self, cutoff: float) -> None:
        """Delete each inbox's and topic's oldest messages, beyond the config's `max_per_stream`.

        If the config has a `max_age`, also delete those from before the time `cutoff`. Sequence numbers are
        never reused.
        """
        for stream, span in list(self._ranges.items()):
            through = self._expired(stream)
            if self.retention.max_age:
                last = span.last
                query = "SELECT seq FROM messages WHERE stream = ? AND created_at >= ? ORDER BY seq LIMIT 1"
                kept = await self.sql(query, [stream, cutoff])
                through = max(through, kept[0][0] - 1 if kept else last)
            if through >= span.first:
                await self.sql("DELETE FROM messages WHERE stream = ? AND seq <= ?", [stream, through])
                span.first = max(span.first, through + 1)
                self.on_change(stream)

    async def forget(self, subscriber: str, inbox: str) -> None:
        """Delete a subscriber's inbox, and the record of how far it has read each topic."""
        await self.sql("DELETE FROM messages WHERE stream = ?", [inbox])
        await self.sql("DELETE FROM streams WHERE name = ?", [inbox])
        await self.sql("DELETE FROM cursors WHERE subscriber = ? OR stream = ?", [subscriber, inbox])
        self._ranges.pop(inbox, None)
        self._cursors = {k: seq for k, seq in self._cursors.items() if k[0] != subscriber and k[1] != inbox}
        self._acked_ahead = {
            k: seqs for k, seqs in self._acked_ahead.items() if k[0] != subscriber and k[1] != inbox
        }

    def _expired(self, stream: str) -> int:
        """Return the last sequence number in `stream` that is deleted, or is beyond `max_per_stream`."""
        span, cap = self._ranges.get(stream, _SeqRange()), self.retention.max_per_stream
        return max(span.first - 1, span.last - cap if cap else 0)

    async def sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        while self._transaction:  # Otherwise this statement would become part of that transaction.
            await self._transaction.wait()
        try:
            return list(await self._database.execute_fetchall(statement, values))
        except sqlite3.Error as error:
            raise GraithError("io", f"the message store failed: {error}") from None
