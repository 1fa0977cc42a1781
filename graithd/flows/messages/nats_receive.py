"""Stores each message from another machine exactly once, and bounces those that have no recipient."""

import asyncio
import logging
import time

import msgspec

from graithd.flows.messages import send
from graithd.flows.messages.nats_bounce import Bouncer, bounce_note, note_depth
from graithd.flows.messages.nats_inboxes import InboundMessage
from graithd.messaging.drafts import GRAITH, check_label, checked_draft
from graithd.messaging.nats.connection import NatsConnection
from graithd.messaging.nats.outbox import Bookmark, Outbox
from graithd.messaging.nats.receipts import with_message
from graithd.messaging.nats.wire import MessageBatch, NewerBatchFormat, Ranges, RemoteMessage, decode_batch
from graithd.messaging.store import Statement
from graithd.state.fleet import Fleet
from protocol.config.schema import HOST_NAME
from protocol.errors import GraithError

log = logging.getLogger(__name__)

BOOKMARK_LAG = 5.0


class NatsReceiver:
    def __init__(self, fleet: Fleet, outbox: Outbox, bouncer: Bouncer) -> None:
        self._fleet, self._outbox, self._bouncer, self._inboxes = fleet, outbox, bouncer, bouncer.inboxes
        self._warned: set[str] = set()

    async def receive(self, connection: NatsConnection, saved: Bookmark) -> None:
        """Read and store other machines' messages from the NATS server, starting after the position `saved`.

        The position is saved some seconds late. If the daemon is killed before it has woken an agent, the
        next daemon then reads that message again.
        """
        reached, next_to_save, due, newer_hosts = saved, saved, 0.0, set[str]()
        async for fetched in connection.receive_batches(saved.seq + 1):
            if time.monotonic() > due and not self._inboxes.waking:
                if (next_to_save := next_to_save if fetched else reached) != saved:
                    await self._outbox.save_bookmark(saved := next_to_save)
                next_to_save, due = reached, time.monotonic() + BOOKMARK_LAG
            batches = []
            for seq, host, data in fetched:
                try:
                    batch = decode_batch(data) if HOST_NAME.fullmatch(host) else None
                except NewerBatchFormat:
                    # All that this host sends from here on waits on the server, in order.
                    newer_hosts.add(host)
                    self.warn(f"messages from {host} wait until graith is upgraded on this machine")
                    continue
                if not batch:
                    log.warning("passed over what is not a graith's message", extra={"seq": seq})
                    continue
                reached = reached if newer_hosts else Bookmark(seq, batch.id)
                if host not in newer_hosts and batch.store != self._outbox.store_id:
                    batches.append((host, batch))
            await asyncio.shield(self._store_batches(batches))

    async def _store_batches(self, batches: list[tuple[str, MessageBatch]]) -> None:
        """Store and announce the new messages in batches from other machines, and record that they arrived.

        The sender of a refused message is sent a note. A batch also says which of this machine's messages its
        host has received, and those that it has missed are returned to their senders.
        """
        outbox, last_received = self._outbox, dict(self._outbox.last_received)
        arrived: list[InboundMessage] = []
        seen_before: list[InboundMessage] = []
        notes: list[Statement] = []
        taken: dict[str, Ranges] = {}
        for host, batch in batches:
            last_received.setdefault(origin := (host, batch.store), 0)
            for message in filter(None, map(_decoded, batch.letters)):
                if message.host not in (None, outbox.host):
                    continue
                if is_new := message.number > last_received[origin]:
                    last_received[origin] = message.number
                if is_new and message.host:
                    ranges = taken.get(batch.store) or outbox.receipts.received.get(batch.store, [])
                    taken[batch.store] = with_message(ranges, message)
                try:
                    draft = message.to_draft(self._stream_for(message), host)
                    (arrived if is_new else seen_before).append((draft, message.depth))
                except GraithError as error:
                    log.warning("refused a message", extra={"host": host, "error": error})
                    if is_new and message.sender_id != GRAITH:
                        note = bounce_note(message, message.sender_id, error.message)
                        notes += outbox.insert_statements(
                            outbox.number_message(note, host, note_depth(message))
                        )
        if progress := [
            outbox.received_statement(*origin, n)
            for origin, n in last_received.items()
            if n != outbox.last_received.get(origin)
        ]:
            receipts = [outbox.receipts.save(*each) for each in taken.items()]
            await outbox.write([draft for draft, _ in arrived], [*progress, *receipts, *notes])
            outbox.last_received |= last_received
        if taken:
            outbox.receipts.received |= taken
            outbox.receipts.changed = True
            outbox.has_work.set()
        self._inboxes.announce_all(arrived, await self._still_unread(seen_before))
        for host, batch in batches:
            if batch.taken:
                await self._bouncer.apply_receipts(host, batch.taken)

    def _stream_for(self, message: RemoteMessage) -> str:
        """Return the local inbox or topic for another machine's message, or raise the reason to refuse it.

        A remote message has to pass the same checks as a local one.
        """
        try:
            checked_draft(message.to_draft(message.to, ""))
            if not message.host:
                check_label("topic", message.to)
                if not send.is_topic(message.to):
                    raise GraithError("invalid", "an inbox is not a topic")
                return message.to
        except GraithError as error:
            raise GraithError(error.code, f"{self._outbox.host} refuses it ({error.message})") from None
        if message.sender_id == GRAITH:
            return self._inboxes.for_bounce(message.to)
        if inbox := self._inboxes.find(message.to):
            return inbox
        raise GraithError("not_found", f"{self._outbox.host} has no session named {message.to!r}")

    async def _still_unread(self, old: list[InboundMessage]) -> list[InboundMessage]:
        """Of the messages that have arrived twice, return those that their recipients have not read.

        A message that has been read must not wake an agent for other unread ones, which may be quiet or over
        `max_wakes`.
        """
        ids = set[str]()
        for inbox in {draft.stream for draft, depth in old if depth is not None}:
            ids |= await self._fleet.messages.unread_ids(inbox.partition(":")[2], inbox)
        return [(draft, depth) for draft, depth in old if draft.id in ids]

    def warn(self, text: str) -> None:
        """Log a warning and notify the person of it, once for each text."""
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text)
            self._fleet.event_log.emit(GRAITH, "undelivered", f"says: {text}")


def _decoded(data: msgspec.Raw) -> RemoteMessage | None:
    """Decode another machine's message, or return None if it is malformed.

    A malformed one is never confirmed, so that machine tells its sender that it was not delivered.
    """
    try:
        return msgspec.msgpack.decode(data, type=RemoteMessage)
    except (ValueError, msgspec.DecodeError) as error:
        log.warning("passed over a malformed message", extra={"error": error})
        return None
