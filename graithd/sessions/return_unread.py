"""Returns to their senders the messages from other machines that a deleted session had not read."""

import logging

from graithd.messaging.drafts import GRAITH, undelivered_note
from graithd.messaging.store import MessageQuery
from graithd.state.live_session import LiveSession
from graithd.state.session_view import inbox_of
from protocol.errors import GraithError

log = logging.getLogger(__name__)


async def return_unread(session: LiveSession) -> None:
    """Send each message from another machine that a deleted session had not read back to its sender.

    A failure to queue these replies is only logged, since a full disk must not stop a delete.
    """
    record = session.record
    store, inbox = session.services.messages, inbox_of(record.id)
    if not (outbox := session.services.nats.outbox):
        return
    try:
        # graith's own cursor in the inbox marks the messages that have been returned already.
        after = max(store.cursor(record.id, inbox), store.cursor(GRAITH, inbox))
        while posts := (await store.read(MessageQuery(inbox, after, unread_by=record.id))).posts:
            for post in posts:
                host, _, sender = post.sender_id.partition(":")
                if sender and sender != GRAITH:
                    address, cause = f"{outbox.host}:{record.name}", "it was deleted before it read this"
                    note = undelivered_note(sender, address, cause, post.body, post.thread_id, post.id)
                    await outbox.write([], outbox.insert_statements(outbox.number_message(note, host, 1)))
            await store.ack(GRAITH, inbox, after := posts[-1].seq, None)
    except GraithError as error:
        log.error("cannot return unread messages", extra={"session": record.name, "error": error})
