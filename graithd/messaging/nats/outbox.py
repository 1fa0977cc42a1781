"""Stores the messages that this machine has for other machines, and how far it has read theirs.

Both are written in one transaction with the local messages that they concern. The tables are additions to
messages.sqlite that a graith without NATS support can ignore, so the file's version stays the same.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, Self

import msgspec

from graithd.messaging.nats.receipts import Receipts
from graithd.messaging.nats.wire import RemoteMessage
from graithd.messaging.store import MessageDraft, MessageStore, Statement, new_id
from protocol.errors import GraithError
from protocol.messages.messaging import Published

if TYPE_CHECKING:
    from graithd.messaging.nats.connection import NatsConnection

MAX_BATCH_MESSAGES = 200

_SCHEMA = (
    "TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, sent_at REAL, letter BLOB)",
    "INDEX IF NOT EXISTS unsent ON outbox (sent_at)",
    "TABLE IF NOT EXISTS heard (host TEXT, store TEXT, number INTEGER NOT NULL, PRIMARY KEY (host, store))",
    "TABLE IF NOT EXISTS link (fleet TEXT, host TEXT, store TEXT, seq INTEGER, parcel TEXT)",
)


class Bookmark(NamedTuple):
    """The position in the NATS server's stream up to which this machine has handled all that arrived.

    Losing it does no harm, except that the stream is read again.
    """

    seq: int
    batch_id: str


class Outbox:
    """The outgoing messages in messages.sqlite, and this machine's state in the exchange with others."""

    store_id: str

    def __init__(self, messages: MessageStore, last: int) -> None:
        self.host = ""
        self.connection: NatsConnection | None = None
        self.problem = ""  # Why there is no connection to the server.
        self.server_retention = 0.0  # How long the server keeps messages, as of the last connection.
        self.receipts = Receipts(messages)
        self.has_work = asyncio.Event()  # This is set when there may be something new to send.
        # This holds the number of the last message received from each (host, store id).
        self.last_received: dict[tuple[str, str], int] = {}
        self._messages = messages
        self._last_number = last

    @classmethod
    async def open(cls, messages: MessageStore) -> Self:
        await messages.write([], [(f"CREATE {each}", ()) for each in _SCHEMA])
        [(last,)] = await messages.sql("SELECT max(seq) FROM sqlite_sequence WHERE name = 'outbox'")
        outbox = cls(messages, last or 0)
        await outbox.receipts.open()
        return outbox

    async def publish(self, draft: MessageDraft) -> Published:
        """Store a message in a topic here, and queue it for the same topic on every other machine."""
        draft = draft._replace(id=new_id())
        return (await self.write([draft], self.insert_statements(self.number_message(draft))))[0]

    async def send(self, draft: MessageDraft, host: str, depth: int | None) -> str:
        """Queue a message for the session named `draft.stream` on `host`, and return the message's id."""
        if error := await self.send_error(self.number_message(draft, host, depth)):
            raise error
        # The message is numbered again, since other messages may have been written during the await.
        message = self.number_message(draft, host, depth)
        await self.write([], self.insert_statements(message))
        return message.id

    def number_message(
        self, draft: MessageDraft, host: str | None = None, depth: int | None = None
    ) -> RemoteMessage:
        """Return a new message as a `RemoteMessage`, with this machine's next outgoing message number.

        Store the result before the next await, so that messages are stored in the order of their numbers.
        """
        # Numbers follow the clock, so that a file that is restored from a backup uses no number twice.
        self._last_number = max(self._last_number + 1, time.time_ns() // 1000)
        return RemoteMessage(
            self._last_number, draft.id or new_id(), *draft[:-1], host, depth, self.receipts.latest(host)
        )

    def insert_statements(self, message: RemoteMessage, attempt: int = 1) -> list[Statement]:
        """Return the SQL statements that add a message to the outbox.

        This also notes the message as the latest to its host, which the next message names as its `previous`.
        So call it before the next `number_message`.
        """
        insert = "INSERT INTO outbox VALUES (?, NULL, ?)", (message.number, msgspec.msgpack.encode(message))
        return [insert, *self.receipts.expect(message, attempt)]

    @staticmethod
    def received_statement(host: str, store: str, number: int) -> Statement:
        """Return the SQL statement that records the number of the last message received from a host.

        `store` is the random id under which that host's database sends. Each id numbers its messages apart.
        """
        return "REPLACE INTO heard VALUES (?,?,?)", (host, store, number)

    def write(
        self, drafts: Sequence[MessageDraft], statements: Sequence[Statement]
    ) -> asyncio.Future[list[Published]]:
        written = self._messages.write(drafts, statements)
        written.add_done_callback(lambda _: self.has_work.set())
        return written

    async def send_error(self, message: RemoteMessage) -> GraithError | None:
        """Return an error if a message is too large for the NATS server, or its host has never joined.

        Without a connection neither can be known, and the result is None.
        """
        if not (link := self.connection):
            return None
        if len(msgspec.msgpack.encode(message)) > link.max_batch_bytes:
            cause = f"the message is over the {link.max_batch_bytes} bytes that the NATS server takes"
            return GraithError("too_large", cause, "raise its max_payload")
        known = {host for host, _ in self.last_received}
        if message.host and message.host not in known and await link.is_unknown_host(message.host):
            hint = f"the machines are {', '.join(sorted(known | {self.host})[:20])}"
            return GraithError("no_host", f"no machine has joined as {message.host}", hint)
        return None

    async def messages_after(self, number: int, room: int) -> list[tuple[bytes, bool]]:
        """Return as many encoded outgoing messages after `number` as fit in `room` bytes.

        Each comes with whether it was sent before. If even the first does not fit, it is returned alone.
        """
        rows = "FROM outbox WHERE number > ? ORDER BY number LIMIT ?"
        sizes = await self._messages.sql(f"SELECT length(letter) {rows}", [number, MAX_BATCH_MESSAGES])
        fitting = sum(total <= room for total in accumulate(size for (size,) in sizes))
        query = f"SELECT letter, sent_at IS NOT NULL {rows}"
        return await self._messages.sql(query, [number, fitting or 1]) if sizes else []

    async def mark_sent(self, through: int, after: int | None = None) -> None:
        """Record that the NATS server has every outgoing message up to the number `through`.

        Messages with a number above `after` have only just been sent, or sent again, so the wait for their
        receipts is timed from now.
        """
        sent = "UPDATE outbox SET sent_at = ? WHERE sent_at IS NULL AND number <= ?"
        waiting = "store IS NULL AND number <= ? AND (NOT shipped OR number > ?)"
        shipped = f"UPDATE unconfirmed SET shipped = 1, since = ? WHERE {waiting}"
        now = time.time()
        await self._messages.write([], [(sent, (now, through)), (shipped, (now, through, after))])

    async def withdraw(
        self, message: RemoteMessage, notes: list[MessageDraft], instead: Sequence[Statement] = ()
    ) -> None:
        """Remove a message from the outbox, and stop waiting for its receipt.

        The same transaction stores the local messages `notes`, and runs the SQL statements `instead`.
        """
        delete = "DELETE FROM outbox WHERE number = ?", [message.number]
        await self.write(notes, [delete, self.receipts.forget(message.number), *instead])

    async def prune(self, cutoff: float) -> None:
        """Delete the messages that were sent before `cutoff`, except those that still await a receipt.

        Sent messages are kept until then so that they can be sent again if the server loses them.
        """
        old = "sent_at < ? AND number NOT IN (SELECT number FROM unconfirmed)"
        await self._messages.sql(f"DELETE FROM outbox WHERE {old}", [cutoff])

    async def join(self, link: "NatsConnection") -> Bookmark:
        """Load this machine's saved state for a new NATS connection, and return how far it had read.

        Pending writes are awaited first. If the fleet's or the host's name in the config has changed, this
        machine starts afresh as a new sender, with a new `store_id`.
        """
        await self._messages.write([])
        [(fleet, host, store, *bookmark)] = await self._messages.sql("SELECT * FROM link") or [("", "", "")]
        if (fleet, host) != (link.fleet, link.host):
            # The last batch under the old name may have reached the server without that being recorded here.
            if fleet == link.fleet and await self._has_message(
                through := await link.last_message_number(host, store)
            ):
                await self.mark_sent(through)
            if host:  # The stored receipts were for messages to the old name.
                await self._messages.sql("DELETE FROM taken")
            return await self._take_new_store_id(link)
        self.store_id = store
        await self.receipts.load_taken()
        self.last_received = {
            (host, store): n for host, store, n in await self._messages.sql("SELECT * FROM heard")
        }
        return Bookmark(*bookmark)

    async def resume(self, link: "NatsConnection") -> int:
        """Return the outbox number of the last message that the NATS server has from this machine.

        The messages up to it are marked as sent. If a copy of this database has been sending under the same
        `store_id`, this machine takes a new `store_id` instead, and the result is 0.
        """
        through = await link.last_message_number(link.host, self.store_id)
        [(unsent,)] = await self._messages.sql("SELECT min(number) FROM outbox WHERE sent_at IS NULL")
        if unsent and unsent <= through and not await self._has_message(through):
            await self._take_new_store_id(link)  # A copy of this file has been sending.
            return 0
        self._last_number = max(self._last_number, through)
        await self.mark_sent(through)
        return through

    async def _has_message(self, number: int) -> bool:
        return bool(await self._messages.sql("SELECT 1 FROM outbox WHERE number = ?", [number]))

    async def _take_new_store_id(self, link: "NatsConnection") -> Bookmark:
        """Store a new random `store_id`, so that other machines take this one for a new sender.

        Under the old id they could mistake new messages for ones that they have had. The messages that were
        sent already are deleted from the outbox.
        """
        statements: list[Statement] = [
            ("REPLACE INTO heard SELECT host, store, ? FROM link", [self._last_number]),
            ("UPDATE unconfirmed SET store = (SELECT store FROM link) WHERE shipped AND store IS NULL", ()),
            ("DELETE FROM outbox WHERE sent_at IS NOT NULL", ()),
            ("DELETE FROM link", ()),
            ("INSERT INTO link VALUES (?,?,?,0,'')", (link.fleet, link.host, os.urandom(8).hex())),
        ]
        await self._messages.write([], statements)
        return await self.join(link)

    async def save_bookmark(self, bookmark: Bookmark) -> None:
        """Store how far this machine has read the NATS server's stream."""
        await self._messages.sql("UPDATE link SET seq = ?, parcel = ?", bookmark)
