"""Gives back to their senders this machine's letters that cannot be delivered."""

import asyncio
import logging

from graithd.flows.messages.nats_inboxes import Inboxes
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


class Returns:
    def __init__(self, fleet: Fleet, outbox: Outbox) -> None:
        self.inboxes = Inboxes(fleet)
        self._fleet, self._outbox = fleet, outbox

    async def run(self) -> None:
        """Return the letters whose time is up. It needs no link, since having none is one of the causes."""
        retention = self._fleet.settings.config.messages.nats.retention
        await asyncio.sleep(min(INTERVAL, retention))  # Receipts may be waiting on the server.
        while True:
            kept_for = self._outbox.server_retention or retention
            pause = max(0.1, min(INTERVAL, *(limit / 4 or INTERVAL for limit in (retention, kept_for))))
            try:
                await self._return_overdue(retention, kept_for, pause)
            except GraithError as error:
                log.error("cannot return undelivered messages", extra={"error": error})
            await asyncio.sleep(pause)

    async def _return_overdue(self, retention: float, kept_for: float, receipt_time: float) -> None:
        receipts, clock = self._outbox.receipts, self._fleet.clock
        for number in await receipts.older_than(clock.cutoff(retention), False) if retention else ():
            problem = f" ({self._outbox.problem})" if self._outbox.problem else ""
            await self._return(number, f"it could not be sent for {exact_duration(retention)}{problem}")
        for number in (
            await receipts.older_than(clock.cutoff(kept_for + receipt_time), True) if kept_for else ()
        ):
            await self._return(number, f"that machine has not confirmed it in {exact_duration(kept_for)}")

    async def take_receipts(self, host: str, taken: dict[str, Ranges]) -> None:
        for number in await self._outbox.receipts.settle(host, taken, self._outbox.store_id):
            await self._return(
                number, f"the NATS server no longer had it for {host}, or {host} could not read it"
            )

    async def give_back(self, letter: RemoteMessage, objection: GraithError) -> None:
        """For a letter of the outbox that the server will not take."""
        if not letter.host:
            await self._to_sender(letter, str(objection))
        elif not await self._return(letter.number, str(objection), shorten=True):
            await self._outbox.withdraw(letter, [])  # It had arrived, and was only being sent again.

    async def _return(self, number: int, cause: str, shorten: bool = False) -> bool:
        """Whether the letter was still unconfirmed."""
        outbox = self._outbox
        async with outbox.receipts.returning:
            if not (found := await outbox.receipts.find(number)):
                return False
            letter, attempt = found
            if letter.sender_id != GRAITH or attempt >= MAX_NOTE_ATTEMPTS:
                await self._to_sender(letter, cause)
                return True
            # A note is all that tells its machine of a lost message, so it is sent again.
            body = letter.body[:SHORT_NOTE_CHARS] if shorten else letter.body
            note = MessageDraft(letter.to, body, GRAITH, GRAITH, letter.thread_id, letter.reply_to, letter.id)
            again = outbox.insert_statements(
                outbox.number_message(note, letter.host, letter.depth), attempt + 1
            )
            await outbox.withdraw(letter, [], again)
            return True

    async def _to_sender(self, letter: RemoteMessage, cause: str) -> None:
        note = note_for(letter, self.inboxes.for_note(letter.sender_id), cause)
        await self._outbox.withdraw(letter, [note])
        self.inboxes.tell([(note, note_depth(letter))], [])


def note_for(letter: RemoteMessage, to: str, cause: str) -> MessageDraft:
    address = f"{letter.host}:{letter.to}" if letter.host else f"#{letter.to} on other machines"
    return undelivered_note(to, address, cause, letter.body, letter.thread_id, letter.id)


def note_depth(letter: RemoteMessage) -> int:
    """A note counts as a wake, so that an agent that answers each by trying again meets `max_wakes`."""
    return min(letter.depth or 0, 1 << 32) + 1
