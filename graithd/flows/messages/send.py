"""Sends messages to inboxes and topics, and decides who may read which stream.

A stream is either a topic or an inbox. A subscriber is a session's id, or `HUMAN`.
"""

import asyncio
from datetime import UTC, datetime

from graithd.flows.messages.announce import announce
from graithd.messaging.drafts import GRAITH, MAX_LABEL, MAX_NOTE_CHARS, check_label, checked_draft
from graithd.messaging.reserved_names import reserved_name_like
from graithd.messaging.store import MessageDraft
from graithd.sessions.send_keys import wake_depth
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.session_view import inbox_of
from protocol.config.schema import HOST_NAME
from protocol.errors import GraithError
from protocol.messages.messaging import HUMAN, Delivery, Publish, Published, Send, Topic
from protocol.messages.watching import MessagePreview

PREVIEW_CHARS = 200
MAX_PREVIEWS = 50
_INBOX_PREFIX = inbox_of("")


def is_topic(stream: str) -> bool:
    return not stream.startswith(_INBOX_PREFIX)


def resolve_stream(fleet: Fleet, subscriber: str, stream: str | None) -> str:
    """Return the name under which a topic or an inbox is stored: `inbox:NAME` becomes `inbox:ID`.

    If `stream` is None, return the inbox of `subscriber`, which is a session's id or `HUMAN`.
    """
    if stream is None:
        return inbox_of(subscriber)
    check_label("topic", stream)
    owner = stream.removeprefix(_INBOX_PREFIX)
    if owner in (stream, HUMAN) or owner in fleet.registry.records:
        return stream
    return inbox_of(fleet.registry.find(owner).id)


def readable_stream(fleet: Fleet, subscriber: str, stream: str | None) -> str:
    """Return the stored name of a topic or an inbox, or raise `forbidden` if `subscriber` may not read it."""
    stream = resolve_stream(fleet, subscriber, stream)
    if not _may_read(subscriber, stream):
        raise GraithError("forbidden", "a session can read only its own inbox", "use `gr msg inbox`")
    return stream


def topics(fleet: Fleet, subscriber: str) -> list[Topic]:
    listed = [topic for topic in fleet.messages.topics(subscriber) if _may_read(subscriber, topic.name)]
    for topic in listed:
        if topic.name.startswith(_INBOX_PREFIX):
            topic.inbox_of = fleet.registry.name_of(topic.name.removeprefix(_INBOX_PREFIX))
    return listed


async def publish(fleet: Fleet, sender: str, request: Publish, confined: bool) -> Published:
    """Store a message in a topic or an inbox, and wake nobody.

    A topic's message also goes to other machines over NATS, unless the sender is in a sandbox (`confined`).
    """
    stream, outbox = resolve_stream(fleet, sender, request.stream), fleet.nats.outbox
    destination = outbox if outbox and is_topic(stream) and not confined else fleet.messages
    published = await destination.publish(_draft(fleet, sender, stream, request))
    emit_message_event(fleet, sender, stream, request.body, quiet=True)
    return published


async def send_to_host(fleet: Fleet, sender: str, request: Send) -> Delivery:
    """Put a message for HOST:session in the NATS outbox. Only that host will know if its agent was told."""
    address = str(request.session)
    host, _, session = address.partition(":")
    if not (HOST_NAME.fullmatch(host) and 0 < len(session) <= MAX_LABEL and ":" not in session):
        raise GraithError("invalid", f"{address[:MAX_LABEL]!r} is not of the form HOST:session")
    if not (outbox := fleet.nats.outbox):
        raise GraithError("no_host", f"no message reaches {host} from here", "that needs [messages.nats] url")
    depth = wake_depth(fleet, None if sender == HUMAN else sender)
    id = await outbox.send(_draft(fleet, sender, session, request), host, None if request.quiet else depth)
    emit_message_event(fleet, sender, inbox_of(address), request.body, request.quiet)
    return Delivery(id, address, "quiet" if request.quiet else "queued")


async def send(fleet: Fleet, sender: str, request: Send) -> list[Delivery]:
    """Put a message in each recipient's inbox, and announce it unless it is quiet."""
    recipients = _recipients(fleet, sender, request)
    drafts = [_draft(fleet, sender, inbox_of(recipient), request) for recipient in recipients]
    depth = wake_depth(fleet, None if sender == HUMAN else sender)

    async def deliver(recipient: str, draft: MessageDraft) -> Delivery:
        receipt, name = await fleet.messages.publish(draft), fleet.registry.name_of(recipient)
        emit_message_event(fleet, sender, draft.stream, request.body, request.quiet)
        if request.quiet:
            return Delivery(receipt.id, name, "quiet")
        session = fleet.sessions.get(recipient)
        return Delivery(receipt.id, name, "typed" if session and await announce(session, depth) else "queued")

    return await asyncio.gather(*map(deliver, recipients, drafts))


async def latest_previews(fleet: Fleet) -> list[MessagePreview]:
    """Return the sender, recipient and first characters of the latest messages in all topics and inboxes."""
    return [
        MessagePreview(
            datetime.fromtimestamp(at, UTC),
            sender,
            _addressee(fleet, stream),
            f"{body[:PREVIEW_CHARS]}…" if len(body) > PREVIEW_CHARS else body,
        )
        for at, sender, stream, body in await fleet.messages.latest(MAX_PREVIEWS, PREVIEW_CHARS + 1)
    ]


def _addressee(fleet: Fleet, stream: str) -> str:
    return (
        fleet.registry.name_of(stream.removeprefix(_INBOX_PREFIX))
        if stream.startswith(_INBOX_PREFIX)
        else f"#{stream}"
    )


def emit_message_event(fleet: Fleet, sender: str, stream: str, body: str, quiet: bool) -> None:
    to = _addressee(fleet, stream)
    fleet.event_log.emit(
        sender, "message", f"wrote to {to}", to=to, quiet=quiet, preview=body[:PREVIEW_CHARS]
    )


def _recipients(fleet: Fleet, sender: str, request: Send) -> list[str]:
    if request.session is not None:
        return [HUMAN if request.session == HUMAN else fleet.registry.find(request.session).id]
    if sender == HUMAN:
        raise GraithError(
            "no_session", "--children and --parent work only inside a session", "name the session"
        )
    record = fleet.registry.records[sender]
    if request.parent:
        if record.parent_id not in {other.id for other in fleet.registry.undeleted()}:
            raise GraithError(
                "not_found", f"{record.name} has no parent session", f"try `gr msg send {HUMAN}`"
            )
        return [str(record.parent_id)]
    if children := fleet.registry.descendants(sender):
        return [child.id for child in children]
    raise GraithError("not_found", f"{record.name} has started no sessions")


def _draft(fleet: Fleet, sender: str, stream: str, request: Publish | Send) -> MessageDraft:
    name = fleet.registry.name_of(sender)
    if reserved_name_like(name):  # A stored session can have such a name.
        name = sender
    return checked_draft(
        MessageDraft(stream, request.body, sender, name, request.thread_id, request.reply_to)
    )


def _may_read(subscriber: str, stream: str) -> bool:
    return subscriber == HUMAN or not stream.startswith(_INBOX_PREFIX) or stream == inbox_of(subscriber)


async def tell(session: LiveSession, body: str) -> None:
    """Send a session a message from graith itself, and announce it."""
    if not session.is_stored:  # It has been purged, and nobody would read or remove the message.
        return
    await session.services.messages.publish(
        MessageDraft(inbox_of(session.id), body[:MAX_NOTE_CHARS], GRAITH, GRAITH, None, None)
    )
    await announce(session, depth=0)
