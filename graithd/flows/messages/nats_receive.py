"""Takes in other machines' letters, each once, and gives back those that have nowhere to go."""

import asyncio
import logging
import time

import msgspec

from graithd.flows.messages import send
from graithd.flows.messages.nats_bounce import Returns, note_depth, note_for
from graithd.flows.messages.nats_inboxes import Mail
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


class Arrivals:
    def __init__(self, fleet: Fleet, outbox: Outbox, returns: Returns) -> None:
        self._fleet, self._outbox, self._returns, self._inboxes = fleet, outbox, returns, returns.inboxes
        self._warned: set[str] = set()

    async def receive(self, link: NatsConnection, kept: Bookmark) -> None:
        """The bookmark lags, so that what a killed daemon had yet to wake an agent for is read again."""
        reached, ripe, due, newer = kept, kept, 0.0, set[str]()
        async for batch in link.receive_batches(kept.seq + 1):
            if time.monotonic() > due and not self._inboxes.waking:
                if (ripe := ripe if batch else reached) != kept:
                    await self._outbox.save_bookmark(kept := ripe)
                ripe, due = reached, time.monotonic() + BOOKMARK_LAG
            parcels = []
            for seq, host, data in batch:
                try:
                    parcel = decode_batch(data) if HOST_NAME.fullmatch(host) else None
                except NewerBatchFormat:
                    newer.add(host)  # All that it sends from here on waits on the server, in order.
                    self.warn(f"messages from {host} wait until graith is upgraded on this machine")
                    continue
                if not parcel:
                    log.warning("passed over what is not a graith's message", extra={"seq": seq})
                    continue
                reached = reached if newer else Bookmark(seq, parcel.id)
                if host not in newer and parcel.store != self._outbox.store_id:
                    parcels.append((host, parcel))
            await asyncio.shield(self._take_in(parcels))

    async def _take_in(self, parcels: list[tuple[str, MessageBatch]]) -> None:
        outbox, heard = self._outbox, dict(self._outbox.last_received)
        arrived: list[Mail] = []
        seen_before: list[Mail] = []
        notes: list[Statement] = []
        taken: dict[str, Ranges] = {}
        for host, parcel in parcels:
            heard.setdefault(origin := (host, parcel.store), 0)
            for letter in filter(None, map(_decoded, parcel.letters)):
                if letter.host not in (None, outbox.host):
                    continue
                if is_new := letter.number > heard[origin]:
                    heard[origin] = letter.number
                if is_new and letter.host:
                    ranges = taken.get(parcel.store) or outbox.receipts.received.get(parcel.store, [])
                    taken[parcel.store] = with_message(ranges, letter)
                try:
                    draft = letter.to_draft(self._stream_for(letter), host)
                    (arrived if is_new else seen_before).append((draft, letter.depth))
                except GraithError as error:
                    log.warning("refused a message", extra={"host": host, "error": error})
                    if is_new and letter.sender_id != GRAITH:
                        note = note_for(letter, letter.sender_id, error.message)
                        notes += outbox.insert_statements(
                            outbox.number_message(note, host, note_depth(letter))
                        )
        if marks := [
            outbox.received_statement(*origin, n)
            for origin, n in heard.items()
            if n != outbox.last_received.get(origin)
        ]:
            receipts = [outbox.receipts.save(*each) for each in taken.items()]
            await outbox.write([draft for draft, _ in arrived], [*marks, *receipts, *notes])
            outbox.last_received |= heard
        if taken:
            outbox.receipts.received |= taken
            outbox.receipts.changed = True
            outbox.has_work.set()
        self._inboxes.tell(arrived, await self._still_unread(seen_before))
        for host, parcel in parcels:
            if parcel.taken:
                await self._returns.take_receipts(host, parcel.taken)

    def _stream_for(self, letter: RemoteMessage) -> str:
        """Raises why it cannot be taken in. It is held to all that a message of this machine's is."""
        try:
            checked_draft(letter.to_draft(letter.to, ""))
            if not letter.host:
                check_label("topic", letter.to)
                if not send.is_topic(letter.to):
                    raise GraithError("invalid", "an inbox is not a topic")
                return letter.to
        except GraithError as error:
            raise GraithError(error.code, f"{self._outbox.host} refuses it ({error.message})") from None
        if letter.sender_id == GRAITH:
            return self._inboxes.for_note(letter.to)
        if inbox := self._inboxes.find(letter.to):
            return inbox
        raise GraithError("not_found", f"{self._outbox.host} has no session named {letter.to!r}")

    async def _still_unread(self, old: list[Mail]) -> list[Mail]:
        """One that has been read must not wake an agent for others, which are quiet or over `max_wakes`."""
        ids = set[str]()
        for inbox in {draft.stream for draft, depth in old if depth is not None}:
            ids |= await self._fleet.messages.unread_ids(inbox.partition(":")[2], inbox)
        return [(draft, depth) for draft, depth in old if draft.id in ids]

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text)
            self._fleet.event_log.emit(GRAITH, "undelivered", f"says: {text}")


def _decoded(data: msgspec.Raw) -> RemoteMessage | None:
    """One that cannot be read gets no receipt, and so goes back to its sender."""
    try:
        return msgspec.msgpack.decode(data, type=RemoteMessage)
    except (ValueError, msgspec.DecodeError) as error:
        log.warning("passed over a malformed message", extra={"error": error})
        return None
