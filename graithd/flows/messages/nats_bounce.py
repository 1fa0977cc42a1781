"""Bounces this machine's undeliverable NATS messages: each sender gets a note that says why."""

import asyncio
import logging

from graithd.flows.messages.nats_inboxes import LocalInboxes
from graithd.messaging.drafts import GRAITH, undelivered_note
from graithd.messaging.nats.outbox import Outbox
from graithd.messaging.nats.wire import Ranges, RemoteMessage
from graithd.messaging.store import MessageDraft
from graithd.state.fleet import Fleet
from protocol.durations import exact_duration
from protocol.errors import GraithError

log = logging.getLogger(__name__)

INTERVAL = 60.0
MAX_NOTE_ATTEMPTS = 10
SHORT_NOTE_CHARS = 500


class Bouncer:
    def __init__(self, fleet: Fleet, outbox: Outbox) -> None:
        self.inboxes = LocalInboxes(fleet)
        self._fleet, self._outbox = fleet, outbox

    async def run(self) -> None:
        """Tell the senders of messages that have waited too long to be sent or confirmed, until cancelled.

        Each such message leaves the outbox. This runs without a NATS connection too, since having none is one
        reason for a bounce.
        """
        retention = self._fleet.settings.config.messages.nats.retention
        await asyncio.sleep(min(INTERVAL, retention))  # Receipts may be waiting on the server.
        while True:
            server_retention = self._outbox.server_retention or retention
            pause = max(
                0.1, min(INTERVAL, *(limit / 4 or INTERVAL for limit in (retention, server_retention)))
            )
            try:
                await self._bounce_overdue(retention, server_retention, pause)
            except GraithError as error:
                log.error("cannot return undelivered messages", extra={"error": error})
            await asyncio.sleep(pause)

    async def _bounce_overdue(self, retention: float, server_retention: float, receipt_time: float) -> None:
        receipts, clock = self._outbox.receipts, self._fleet.clock
        for number in await receipts.older_than(clock.cutoff(retention), shipped=False) if retention else ():
            problem = f" ({self._outbox.problem})" if self._outbox.problem else ""
            await self._bounce(number, f"it could not be sent for {exact_duration(retention)}{problem}")
        for number in (
            await receipts.older_than(clock.cutoff(server_retention + receipt_time), shipped=True)
            if server_retention
            else ()
        ):
            await self._bounce(
                number, f"that machine has not confirmed it in {exact_duration(server_retention)}"
            )

    async def apply_receipts(self, host: str, taken: dict[str, Ranges]) -> None:
        """Record which messages `host` has received, and bounce those that it has missed."""
        for number in await self._outbox.receipts.settle(host, taken, self._outbox.store_id):
            await self._bounce(
                number, f"the NATS server no longer had it for {host}, or {host} could not read it"
            )

    async def bounce_refused(self, message: RemoteMessage, refusal: GraithError) -> None:
        """Take a message that cannot be sent out of the outbox, and give its sender `refusal` as the reason.

        The sender is told nothing if the message had arrived already, and was only being sent again.
        """
        if not message.host:
            await self._notify_sender(message, str(refusal))
        elif not await self._bounce(message.number, str(refusal), shorten=True):
            # The message had arrived, and was only being sent again.
            await self._outbox.withdraw(message, [])

    async def _bounce(self, number: int, cause: str, shorten: bool = False) -> bool:
        """Take a message out of the outbox, and tell its sender that `cause` kept it from being delivered.

        Return False, and do nothing, if the message with this number no longer waits to be confirmed. A note
        of graith's own is queued again instead, up to `MAX_NOTE_ATTEMPTS` times, and `shorten` cuts its text.
        """
        outbox = self._outbox
        async with outbox.receipts.returning:
            if not (found := await outbox.receipts.find(number)):
                return False
            message, attempt = found
            if message.sender_id != GRAITH or attempt >= MAX_NOTE_ATTEMPTS:
                await self._notify_sender(message, cause)
                return True
            # This is itself a bounce note, and nothing else tells the other machine of its lost message. It
            # is therefore sent again.
            body = message.body[:SHORT_NOTE_CHARS] if shorten else message.body
            note = MessageDraft(
                message.to, body, GRAITH, GRAITH, message.thread_id, message.reply_to, message.id
            )
            again = outbox.insert_statements(
                outbox.number_message(note, message.host, message.depth), attempt + 1
            )
            await outbox.withdraw(message, [], again)
            return True

    async def _notify_sender(self, message: RemoteMessage, cause: str) -> None:
        note = bounce_note(message, self.inboxes.for_bounce(message.sender_id), cause)
        await self._outbox.withdraw(message, [note])
        self.inboxes.announce_all([(note, note_depth(message))], [])


def bounce_note(message: RemoteMessage, to: str, cause: str) -> MessageDraft:
    """Return the note that tells a sender why its message was not delivered."""
    address = f"{message.host}:{message.to}" if message.host else f"#{message.to} on other machines"
    return undelivered_note(to, address, cause, message.body, message.thread_id, message.id)


def note_depth(message: RemoteMessage) -> int:
    """Return how many wakes in a row to count for the note which says that `message` was not delivered.

    A note counts as a wake, so that an agent that answers each note by trying again reaches `max_wakes`.
    """
    return min(message.depth or 0, 1 << 32) + 1
