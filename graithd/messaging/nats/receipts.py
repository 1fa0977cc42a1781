"""Which letters to sessions have reached their machines.

A sender keeps each such letter as unconfirmed. It names the one before it to the same host, so the receiver
knows the ranges of numbers that it has taken with none missing. The receiver repeats those ranges in every
greeting, so a receipt that the server drops is made up for by the next.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from graithd.messaging.nats.wire import Letter, Ranges
from graithd.messaging.store import MessageStore, Statement

MAX_RANGES = 16
MAX_RECEIPT_BYTES = 400  # What one sender's ranges add to a parcel.

# `store` is null while the letter belongs to this machine's current store id.
_SCHEMA = (
    "CREATE TABLE taken (store TEXT PRIMARY KEY, ranges BLOB NOT NULL)",
    """CREATE TABLE unconfirmed (
        number INTEGER PRIMARY KEY, host TEXT NOT NULL, store TEXT, shipped INTEGER NOT NULL,
        since REAL NOT NULL, attempt INTEGER NOT NULL, letter BLOB NOT NULL
    )""",
)


class Unconfirmed(NamedTuple):
    letter: Letter
    attempt: int


class Receipts:
    def __init__(self, messages: MessageStore) -> None:
        self.taken: dict[str, Ranges] = {}  # By the sender's store id.
        self.changed = False  # Letters have been taken since the last greeting.
        self.returning = asyncio.Lock()  # Held while a letter is given back, so that it comes back once.
        self._messages = messages
        self._latest: dict[str, int] = {}  # By host, the number of the last letter to it.

    async def open(self) -> None:
        sql = self._messages.sql
        if not await sql("SELECT 1 FROM sqlite_master WHERE name = 'unconfirmed'"):
            await self._create_tables()
        self._latest = dict(await sql("SELECT host, max(number) FROM unconfirmed GROUP BY host"))

    async def _create_tables(self) -> None:
        """What a graith without receipts has read counts as taken, and what it has not sent is followed."""
        statements: list[Statement] = [(each, ()) for each in _SCHEMA]
        for store, number in await self._messages.sql("SELECT store, number FROM heard"):
            statements.append(self.save(store, [(0, number)]))
        for (data,) in await self._messages.sql("SELECT letter FROM outbox WHERE sent_at IS NULL"):
            statements += self.expect(msgspec.msgpack.decode(data, type=Letter))
        await self._messages.write([], statements)

    async def load_taken(self) -> None:
        rows = await self._messages.sql("SELECT * FROM taken")
        self.taken = {store: msgspec.msgpack.decode(ranges, type=Ranges) for store, ranges in rows}

    def latest(self, host: str | None) -> int:
        return self._latest.get(host or "", 0)

    def expect(self, letter: Letter, attempt: int = 1) -> list[Statement]:
        if not letter.host:
            return []
        self._latest[letter.host] = letter.number
        values = letter.number, letter.host, time.time(), attempt, msgspec.msgpack.encode(letter)
        return [("INSERT INTO unconfirmed VALUES (?,?,NULL,0,?,?,?)", values)]

    @staticmethod
    def save(store: str, ranges: Ranges) -> Statement:
        return "REPLACE INTO taken VALUES (?,?)", (store, msgspec.msgpack.encode(ranges))

    @staticmethod
    def forget(number: int) -> Statement:
        return "DELETE FROM unconfirmed WHERE number = ?", [number]

    def pages(self, room: int) -> Iterator[dict[str, Ranges]]:
        """All that was taken, in parts that each fit a parcel. There is always one."""
        items, size = [*self.taken.items()], max(1, room // MAX_RECEIPT_BYTES)
        return (dict(items[at : at + size]) for at in range(0, len(items) or 1, size))

    async def settle(self, host: str, taken: dict[str, Ranges], own_store: str) -> list[int]:
        """Forget the letters that `host` has. Returns the numbers of those that it has passed without."""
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
            return Unconfirmed(msgspec.msgpack.decode(data, type=Letter), attempt)
        return None


def with_letter(ranges: Ranges, letter: Letter) -> Ranges:
    if ranges and letter.previous <= ranges[-1][1]:
        return [*ranges[:-1], (ranges[-1][0], letter.number)]
    return [*ranges, (letter.number, letter.number)][-MAX_RANGES:]


def was_missed(ranges: Ranges, number: int) -> bool:
    """Whether a letter in none of the ranges will never be taken. A full list may have lost its range."""
    return bool(ranges) and number < ranges[-1][1] and (len(ranges) < MAX_RANGES or number > ranges[0][0])
