"""Streams of messages, and how far each subscriber has read them."""

import asyncio
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import aiosqlite
import msgspec

from graithd.messaging.database import open_database
from protocol.config.schema import Messages
from protocol.errors import GraithError
from protocol.messages.messaging import Post, Posts, Published, Topic

COMMIT_ROWS = 100
PAGE_ROWS = 200
PAGE_BYTES = 1 << 19  # Escaped as JSON, with six bytes for a control character, it still fits a frame.

# As many rows as fit a page, and always one. Each ends with the number of rows that were looked at.
_PAGE = f"""
SELECT messages.*, candidates FROM messages JOIN (
    SELECT row, count(*) OVER () AS candidates,
        row_number() OVER running AS place, sum(size) OVER running AS total
    FROM (
        SELECT rowid AS row, seq, length(CAST(body AS BLOB)) + 1024 AS size
        FROM messages WHERE {{where}} ORDER BY seq LIMIT {PAGE_ROWS + 1}
    )
    WINDOW running AS (ORDER BY seq)
) ON messages.rowid = row
WHERE place = 1 OR (total <= {PAGE_BYTES} AND place <= {PAGE_ROWS}) ORDER BY seq
"""


class Draft(NamedTuple):
    stream: str
    body: str
    sender_id: str
    sender_name: str
    thread_id: str | None = None
    reply_to: str | None = None


@dataclass
class _Span:
    first: int = 1
    last: int = 0


class MessageStore:
    """The spans and cursors are also kept in memory, where they change only after the database has."""

    def __init__(self, database: aiosqlite.Connection) -> None:
        self.retention = Messages()
        self.on_change: Callable[[str], None] = lambda stream: None
        self._database = database
        self._spans: dict[str, _Span] = {}
        self._cursors: dict[tuple[str, str, str], int] = {}
        self._queue: list[tuple[Draft, asyncio.Future[Published]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    @classmethod
    async def open(cls, path: Path) -> Self:
        store = cls(await open_database(path))
        try:
            store._spans = {name: _Span(*span) for name, *span in await store._sql("SELECT * FROM streams")}
            store._cursors = {tuple(row[:3]): row[3] for row in await store._sql("SELECT * FROM cursors")}
        except GraithError:
            await store.close()
            raise
        return store

    async def close(self) -> None:
        if self._writer:
            await self._writer
        await self._database.close()

    def publish(self, draft: Draft) -> asyncio.Future[Published]:
        """Done once the message is on disk. Whatever arrives during one commit shares the next."""
        confirmed: asyncio.Future[Published] = asyncio.Future()
        self._queue.append((draft, confirmed))
        self._writer = self._writer or asyncio.create_task(self._write())
        return confirmed

    async def _write(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:COMMIT_ROWS], self._queue[COMMIT_ROWS:]
            try:
                receipts = await self._commit([draft for draft, _ in batch])
            except GraithError as error:
                for _, confirmed in batch:
                    confirmed.set_exception(error)
            else:
                for (_, confirmed), receipt in zip(batch, receipts, strict=True):
                    confirmed.set_result(receipt)
        self._writer = None

    async def _commit(self, drafts: list[Draft]) -> list[Published]:
        now = time.time()
        lasts = {draft.stream: self.last_seq(draft.stream) for draft in drafts}
        receipts: list[Published] = []
        values: list[object] = []
        for draft in drafts:
            lasts[draft.stream] += 1
            receipts.append(Published(f"msg_{os.urandom(8).hex()}", lasts[draft.stream], draft.stream))
            values += [receipts[-1].id, receipts[-1].seq, *draft, now]
        await self._sql(
            "INSERT INTO messages VALUES " + ",".join(["(?,?,?,?,?,?,?,?,?)"] * len(drafts)), values
        )
        for stream, last in lasts.items():
            self._spans.setdefault(stream, _Span()).last = last
            self.on_change(stream)
            for arrived in self._waiting.get(stream, ()):
                arrived.set()
        return receipts

    def last_seq(self, stream: str) -> int:
        return self._spans.get(stream, _Span()).last

    def cursor(self, subscriber: str, stream: str, thread_id: str | None = None) -> int:
        """A thread has a cursor of its own, so acknowledging it leaves the rest of the stream unread."""
        return max(self._cursors.get((subscriber, stream, thread), 0) for thread in ("", thread_id or ""))

    def unread(self, subscriber: str, stream: str) -> int:
        return self.last_seq(stream) - max(self.cursor(subscriber, stream), self._expired(stream))

    def topics(self, subscriber: str) -> list[Topic]:
        return [
            Topic(name, span.last - self._expired(name), self.unread(subscriber, name))
            for name, span in sorted(self._spans.items())
        ]

    async def read(self, stream: str, after: int, thread_id: str | None) -> Posts:
        where = "stream = ? AND seq > ? AND seq <= ?" + (" AND thread_id = ?" if thread_id else "")
        # Not past `last_seq`: a row is visible a moment before its commit has been counted.
        bounds = [
            stream,
            max(after, self._expired(stream)),
            self.last_seq(stream),
            *filter(None, [thread_id]),
        ]
        # One statement, since an open cursor would keep a commit on this connection from finishing.
        rows = await self._sql(_PAGE.format(where=where), bounds)
        posts = [
            msgspec.convert(dict(zip(Post.__struct_fields__, row, strict=False)), Post, strict=False)
            for row in rows
        ]
        return Posts(posts, more=bool(rows) and rows[-1][-1] > len(rows))

    async def wait(self, stream: str, after: int, thread_id: str | None) -> Posts:
        """Like `read`, but not before there is something to return."""
        arrived = asyncio.Event()
        self._waiting[stream].add(arrived)
        try:
            while not (page := await self.read(stream, after, thread_id)).posts:
                await arrived.wait()
                arrived.clear()
            return page
        finally:
            self._waiting[stream].remove(arrived)
            if not self._waiting[stream]:
                del self._waiting[stream]

    async def ack(self, subscriber: str, stream: str, seq: int | None, thread_id: str | None) -> None:
        seq = self.last_seq(stream) if seq is None else min(seq, self.last_seq(stream))
        if seq > self.cursor(subscriber, stream, thread_id):
            key = (subscriber, stream, thread_id or "")
            upsert = "ON CONFLICT (subscriber, stream, thread_id) DO UPDATE SET seq = max(seq, excluded.seq)"
            await self._sql(f"INSERT INTO cursors VALUES (?,?,?,?) {upsert}", [*key, seq])
            self._cursors[key] = max(seq, self._cursors.get(key, 0))
            self.on_change(stream)

    async def prune(self) -> None:
        """Apply `retention`. Numbers are never reused, so cursors stay right."""
        for stream, span in list(self._spans.items()):
            through = self._expired(stream)
            if self.retention.max_age:
                last = span.last
                young = "SELECT seq FROM messages WHERE stream = ? AND created_at >= ? ORDER BY seq LIMIT 1"
                kept = await self._sql(young, [stream, time.time() - self.retention.max_age])
                through = max(through, kept[0][0] - 1 if kept else last)
            if through >= span.first:
                await self._sql("DELETE FROM messages WHERE stream = ? AND seq <= ?", [stream, through])
                span.first = max(span.first, through + 1)
                self.on_change(stream)

    async def forget(self, subscriber: str, inbox: str) -> None:
        await self._sql("DELETE FROM messages WHERE stream = ?", [inbox])
        await self._sql("DELETE FROM streams WHERE name = ?", [inbox])
        await self._sql("DELETE FROM cursors WHERE subscriber = ? OR stream = ?", [subscriber, inbox])
        self._spans.pop(inbox, None)
        self._cursors = {k: seq for k, seq in self._cursors.items() if k[0] != subscriber and k[1] != inbox}

    def _expired(self, stream: str) -> int:
        """The last message that is gone, or over the cap and about to be."""
        span, cap = self._spans.get(stream, _Span()), self.retention.max_per_stream
        return max(span.first - 1, span.last - cap if cap else 0)

    async def _sql(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        try:
            return list(await self._database.execute_fetchall(statement, values))
        except sqlite3.Error as error:
            raise GraithError("io", f"the message store failed: {error}") from None
