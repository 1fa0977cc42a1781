"""Finds the local inbox for a message from NATS or a note of failed delivery, and tells the inbox's owner."""

import asyncio
import contextlib

from graithd.flows.messages import send
from graithd.flows.messages.announce import announce
from graithd.messaging.store import MessageDraft
from graithd.state.fleet import Fleet
from graithd.state.session_view import inbox_of
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN

InboundMessage = tuple[MessageDraft, int | None]  # The number is the wake depth. None wakes nobody.


class LocalInboxes:
    def __init__(self, fleet: Fleet) -> None:
        self.waking: set[asyncio.Task[bool]] = set()
        self._fleet = fleet

    def find(self, session: str) -> str | None:
        """Return the inbox of a session, given its name or id, or None if there is no such session."""
        with contextlib.suppress(GraithError):
            return inbox_of(HUMAN if session == HUMAN else self._fleet.registry.find(session).id)
        return None

    def for_bounce(self, sender: str) -> str:
        """Return the inbox for a note of failed delivery: the sender's, or the person's if that is gone."""
        return self.find(sender) or inbox_of(HUMAN)

    def announce_all(self, new: list[InboundMessage], old: list[InboundMessage]) -> None:
        """Emit an event for each `new` message, and start waking the recipients of both `new` and `old` ones.

        The `old` ones were stored before, perhaps by a daemon that died before it could wake anyone.
        """
        fleet, depths = self._fleet, dict[str, int]()
        for draft, depth in new:
            send.emit_message_event(fleet, draft.sender_name, draft.stream, draft.body, quiet=depth is None)
        for draft, depth in new + old:
            if depth is not None:
                depths[draft.stream] = min(depth, depths.get(draft.stream, depth))
        for session in fleet.undeleted() if depths else ():
            if (inbox := inbox_of(session.id)) in depths and fleet.messages.unread(session.id, inbox):
                # This is not awaited, so that an agent that has to be resumed does not hold up the others.
                self.waking.add(task := asyncio.create_task(announce(session, depths[inbox])))
                task.add_done_callback(self.waking.discard)
