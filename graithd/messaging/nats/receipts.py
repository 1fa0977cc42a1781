"""Tracks which messages to sessions on other machines have arrived there.

A sender keeps each such message as unconfirmed. The message names the previous one to the same host, so the
receiver knows which ranges of numbers it has received with none missing. These ranges are the receipts. The
receiver sends all of them each time, so a receipt that the server drops is made up for by the next.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from graithd.messaging.nats.wire import Ranges, RemoteMessage
from graithd.messaging.store import MessageStore, Statement

MAX_RANGES = 16
MAX_RECEIPT_BYTES = 400  # The most that one sender's ranges add to a batch.

# `store` is null while the message belongs to this machine's current store id.
_SCHEMA = (
    "CREATE TABLE taken (store TEXT PRIMARY KEY, ranges BLOB NOT NULL)",
    """CREATE TABLE unconfirmed (
        number INTEGER PRIMARY KEY, host TEXT NOT NULL, store TEXT, shipped INTEGER NOT NULL,
        since REAL NOT NULL, attempt INTEGER NOT NULL, letter BLOB NOT NULL
    )""",
)


class Unconfirmed(NamedTuple):
    message: RemoteMessage
    attempt: int


class Receipts:
    """Tracks which messages have arrived from other machines, and which sent ones await confirmation.

    A receipt is a list of the (first, last) ranges of message numbers that have arrived from one sender.
    """

    def __init__(self, messages: MessageStore) -> None:
        self.received: dict[str, Ranges] = {}  # The ranges received, by the sender's store id.
        self.changed = False  # Whether messages have arrived since the receipts were last sent.
        # This is held while a message is returned to its sender, so that it is returned only once.
        self.returning = asyncio.Lock()
        self._messages = messages
        self._latest: dict[str, int] = {}  # The number of the last message to each host.

    async def open(self) -> None:
        sql = self._messages.sql
        if not await sql("SELECT 1 FROM sqlite_master WHERE name = 'unconfirmed'"):
            await self._create_tables()
        self._latest = dict(await sql("SELECT host, max(number) FROM unconfirmed GROUP BY host"))

    async def _create_tables(self) -> None:
        """Create the tables for receipts, and fill them from what an earlier graith left in messages.sqlite.

        Whatever that graith had read counts as received, and whatever it had not sent counts as unconfirmed.
        """
        statements: list[Statement] = [(each, ()) for each in _SCHEMA]
        for store, number in await self._messages.sql("SELECT store, number FROM heard"):
            statements.append(self.save(store, [(0, number)]))
        for (data,) in await self._messages.sql("SELECT letter FROM outbox WHERE sent_at IS NULL"):
            statements += self.expect(msgspec.msgpack.decode(data, type=RemoteMessage))
        await self._messages.write([], statements)

    async def load_taken(self) -> None:
        rows = await self._messages.sql("SELECT * FROM taken")
        self.received = {store: msgspec.msgpack.decode(ranges, type=Ranges) for store, ranges in rows}

    def latest(self, host: str | None) -> int:
        return self._latest.get(host or "", 0)

    def expect(self, message: RemoteMessage, attempt: int = 1) -> list[Statement]:
        """Return the SQL statements that record an outgoing message as awaiting its host's confirmation.

        This also notes the message as the latest to that host. A message to a topic is never confirmed, and
        gets no statements.
        """
        if not message.host:
            return []
        self._latest[message.host] = message.number
        values = message.number, message.host, time.time(), attempt, msgspec.msgpack.encode(message)
        return [("INSERT INTO unconfirmed VALUES (?,?,NULL,0,?,?,?)", values)]

    @staticmethod
    def save(store: str, ranges: Ranges) -> Statement:
        return "REPLACE INTO taken VALUES (?,?)", (store, msgspec.msgpack.encode(ranges))

    @staticmethod
    def forget(number: int) -> Statement:
        return "DELETE FROM unconfirmed WHERE number = ?", [number]

    def pages(self, room: int) -> Iterator[dict[str, Ranges]]:
        """Yield the ranges of message numbers received from each sender, in parts that fit in `room` bytes.

        At least one part is yielded, even if it is empty.
        """
        items, size = [*self.received.items()], max(1, room // MAX_RECEIPT_BYTES)
        return (dict(items[at : at + size]) for at in range(0, len(items) or 1, size))

    async def settle(self, host: str, taken: dict[str, Ranges], own_store: str) -> list[int]:
        """Stop waiting for the messages that `host` confirms, and return the numbers of those that it missed.

        `taken` has the ranges of message numbers that `host` has received, by the sender's `Outbox.store_id`.
        `own_store` is this machine's current id.
        """
        query = "SELECT number, coalesce(store, ?) FROM unconfirmed WHERE host = ? ORDER BY number"
        confirmed, missed = [], []
        for number, store in await self._messages.sql(query, [own_store, host]):
            ranges = taken.get(store, [])
            if any(first <= number <= last for first, last in ranges):
                confirmed.append(self.forget(number))
            elif was_missed(ranges, number):
                missed.append(number)
        if confirmed:
            await self._messages.write([], confirmed)
        return missed

    async def older_than(self, cutoff: float, shipped: bool) -> list[int]:
        query = "SELECT number FROM unconfirmed WHERE since < ? AND shipped = ? ORDER BY number"
        return [number for (number,) in await self._messages.sql(query, [cutoff, shipped])]

    async def find(self, number: int) -> Unconfirmed | None:
        query = "SELECT letter, attempt FROM unconfirmed WHERE number = ?"
        for data, attempt in await self._messages.sql(query, [number]):
            return Unconfirmed(msgspec.msgpack.decode(data, type=RemoteMessage), attempt)
        return None


def with_message(ranges: Ranges, message: RemoteMessage) -> Ranges:
    """Return the (first, last) ranges of message numbers received from a sender, with `message` added.

    The last range is extended if the sender's previous message has arrived. Otherwise a new range begins, and
    only the latest `MAX_RANGES` are kept.
    """
    if ranges and message.previous <= ranges[-1][1]:
        return [*ranges[:-1], (ranges[-1][0], message.number)]
    return [*ranges, (message.number, message.number)][-MAX_RANGES:]


def was_missed(ranges: Ranges, number: int) -> bool:
    """Whether the message `number` will never reach a host, because a later message has reached it.

    `ranges` are the (first, last) message numbers that the host has confirmed, and must not include `number`.
    A list of `MAX_RANGES` may have lost its oldest ranges, so a number from before its first range does not
    count as missed.
    """
    return bool(ranges) and number < ranges[-1][1] and (len(ranges) < MAX_RANGES or number > ranges[0][0])
