"""Takes in other machines' letters, each once, and gives back those that have nowhere to go."""

import asyncio
import contextlib
import logging
import time

import msgspec

from graithd.messaging.letters import Letter, Newer, Parcel, unpack
from graithd.messaging.link import Link
from graithd.messaging.outbox import Bookmark, Outbox
from graithd.messaging.store import Draft
from graithd.sessions import mail
from graithd.sessions.courier import announce
from graithd.sessions.fleet import Fleet
from graithd.sessions.mail import GRAITH, PREVIEW
from graithd.sessions.views import inbox_of
from protocol.config.schema import HOST_NAME
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN

log = logging.getLogger(__name__)

BOOKMARK_LAG = 5.0

_Mail = tuple[Draft, int | None]  # With its letter's depth.


class Arrivals:
    def __init__(self, fleet: Fleet, outbox: Outbox) -> None:
        self._fleet, self._outbox = fleet, outbox
        self._waking: set[asyncio.Task[bool]] = set()
        self._warned: set[str] = set()

    async def receive(self, link: Link, kept: Bookmark) -> None:
        """The bookmark lags, so that what a killed daemon had yet to wake an agent for is read again."""
        reached, ripe, due, newer = kept, kept, 0.0, set[str]()
        async for batch in link.arrivals(kept.seq + 1):
            if time.monotonic() > due and not self._waking:
                if (ripe := ripe if batch else reached) != kept:
                    await self._outbox.keep(kept := ripe)
                ripe, due = reached, time.monotonic() + BOOKMARK_LAG
            parcels = []
            for seq, host, data in batch:
                try:
                    parcel = unpack(data) if HOST_NAME.fullmatch(host) else None
                except Newer:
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

    async def _take_in(self, parcels: list[tuple[str, Parcel]]) -> None:
        outbox, heard = self._outbox, dict(self._outbox.heard)
        arrived: list[_Mail] = []
        seen_before: list[_Mail] = []
        returns: list[Letter] = []
        for host, parcel in parcels:
            heard.setdefault(origin := (host, parcel.store), 0)
            for letter in filter(None, map(_opened, parcel.letters)):
                if letter.host not in (None, outbox.host):
                    continue
                if is_new := letter.number > heard[origin]:
                    heard[origin] = letter.number
                if stream := self._inbox(letter.to) if letter.host else letter.to:
                    (arrived if is_new else seen_before).append((letter.draft(stream, host), letter.depth))
                elif is_new and letter.sender_id != GRAITH:
                    cause = f"{outbox.host} has no session named {letter.to!r}"
                    returns.append(
                        outbox.letter(_note(letter, letter.sender_id, cause), host, _deeper(letter))
                    )
        if marks := [outbox.mark(*origin, n) for origin, n in heard.items() if n != outbox.heard.get(origin)]:
            await outbox.write([draft for draft, _ in arrived], [*marks, *map(outbox.entry, returns)])
            outbox.heard |= heard
        self._tell(arrived, await self._still_unread(seen_before))

    async def _still_unread(self, old: list[_Mail]) -> list[_Mail]:
        """One that has been read must not wake an agent for others, which are quiet or over `max_wakes`."""
        ids = set[str]()
        for inbox in {draft.stream for draft, depth in old if depth is not None}:
            ids |= await self._fleet.messages.unread_ids(inbox.partition(":")[2], inbox)
        return [(draft, depth) for draft, depth in old if draft.id in ids]

    async def give_back(self, letter: Letter, objection: GraithError) -> None:
        """One of this machine's own."""
        inbox = self._inbox(letter.sender_id)
        notes = [_note(letter, inbox, str(objection))] if inbox else []
        await self._outbox.withdraw(letter, notes)
        self._tell([(note, _deeper(letter)) for note in notes], [])

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text)
            self._fleet.journal.emit(GRAITH, "undelivered", f"says: {text}")

    def _inbox(self, session: str) -> str | None:
        with contextlib.suppress(GraithError):
            return inbox_of(HUMAN if session == HUMAN else self._fleet.registry.find(session).id)
        return None

    def _tell(self, new: list[_Mail], old: list[_Mail]) -> None:
        fleet, depths = self._fleet, dict[str, int]()
        for draft, depth in new:
            mail.report(fleet, draft.sender_name, draft.stream, draft.body, quiet=depth is None)
        for draft, depth in new + old:
            if depth is not None:
                depths[draft.stream] = min(depth, depths.get(draft.stream, depth))
        for record in fleet.registry.live() if depths else ():
            if (inbox := inbox_of(record.id)) in depths and fleet.messages.unread(record.id, inbox):
                # Not awaited: an agent that has to be resumed first must not hold up the others' mail.
                self._waking.add(task := asyncio.create_task(announce(fleet, record, depths[inbox])))
                task.add_done_callback(self._waking.discard)


def _opened(data: msgspec.Raw) -> Letter | None:
    """It is held to all that a message of this machine's is."""
    try:
        letter = msgspec.msgpack.decode(data, type=Letter)
        mail.checked(letter.draft(letter.to, ""))
        if not letter.host:
            mail.check_label("topic", letter.to)
            if not mail.is_topic(letter.to):
                raise ValueError("an inbox is not a topic")
    except (ValueError, msgspec.DecodeError, GraithError) as error:
        log.warning("passed over a malformed message", extra={"error": error})
        return None
    return letter


def _note(letter: Letter, to: str, cause: str) -> Draft:
    address = f"{letter.host}:{letter.to}" if letter.host else f"#{letter.to} on other machines"
    body = f"Not delivered to {address}: {cause}. It began: {letter.body[:PREVIEW]}"
    return Draft(to, body, GRAITH, GRAITH, letter.thread_id, letter.id)


def _deeper(letter: Letter) -> int:
    """So that an agent that answers each note by trying again meets `max_wakes`."""
    return min(letter.depth or 0, 1 << 32) + 1
