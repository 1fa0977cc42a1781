"""Who a message is from, and whose inboxes it goes to."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime

import msgspec

from graithd.flows.messages.announce import announce
from graithd.messaging.store import Draft, Query
from graithd.sessions.send_keys import wake_depth
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.state.session_view import inbox_of
from protocol.config.schema import HOST_NAME
from protocol.errors import GraithError
from protocol.frames import MAX_PAYLOAD
from protocol.messages.messaging import HUMAN, Delivery, Publish, Published, Send, Topic, check_body_size
from protocol.messages.watching import Brief

log = logging.getLogger(__name__)

MAX_LABEL = 128
PREVIEW = 200
LATEST = 50
MOST_TOLD = 100_000
GRAITH = "graith"
_INBOX = inbox_of("")


def is_topic(stream: str) -> bool:
    return not stream.startswith(_INBOX)


def resolve_stream(fleet: Fleet, subscriber: str, stream: str | None) -> str:
    """An inbox may be named after its session's name or id. No stream at all is one's own."""
    if stream is None:
        return inbox_of(subscriber)
    check_label("topic", stream)
    owner = stream.removeprefix(_INBOX)
    if owner in (stream, HUMAN) or owner in fleet.registry.records:
        return stream
    return inbox_of(fleet.registry.find(owner).id)


def readable_stream(fleet: Fleet, subscriber: str, stream: str | None) -> str:
    stream = resolve_stream(fleet, subscriber, stream)
    if not _may_read(subscriber, stream):
        raise GraithError("forbidden", "a session can read only its own inbox", "use `gr msg inbox`")
    return stream


def topics(fleet: Fleet, subscriber: str) -> list[Topic]:
    listed = [topic for topic in fleet.messages.topics(subscriber) if _may_read(subscriber, topic.name)]
    for topic in listed:
        if topic.name.startswith(_INBOX):
            topic.inbox_of = fleet.registry.name_of(topic.name.removeprefix(_INBOX))
    return listed


async def publish(fleet: Fleet, sender: str, request: Publish, confined: bool) -> Published:
    stream, outbox = resolve_stream(fleet, sender, request.stream), fleet.messages.outbox
    destination = outbox if outbox and is_topic(stream) and not confined else fleet.messages
    published = await destination.publish(_draft(fleet, sender, stream, request))
    report(fleet, sender, stream, request.body, quiet=True)
    return published


async def send_away(fleet: Fleet, sender: str, request: Send) -> Delivery:
    """To HOST:session. Only that host will know whether its agent was told."""
    address = str(request.session)
    host, _, session = address.partition(":")
    if not (HOST_NAME.fullmatch(host) and 0 < len(session) <= MAX_LABEL and ":" not in session):
        raise GraithError("invalid", f"{address[:MAX_LABEL]!r} is not of the form HOST:session")
    if not (outbox := fleet.messages.outbox):
        raise GraithError("no_host", f"no message reaches {host} from here", "that needs [messages.nats] url")
    depth = wake_depth(fleet, None if sender == HUMAN else sender)
    id = await outbox.send(_draft(fleet, sender, session, request), host, None if request.quiet else depth)
    report(fleet, sender, inbox_of(address), request.body, request.quiet)
    return Delivery(id, address, "quiet" if request.quiet else "queued")


async def send(fleet: Fleet, sender: str, request: Send) -> list[Delivery]:
    recipients = _recipients(fleet, sender, request)
    drafts = [_draft(fleet, sender, inbox_of(recipient), request) for recipient in recipients]
    depth = wake_depth(fleet, None if sender == HUMAN else sender)

    async def deliver(recipient: str, draft: Draft) -> Delivery:
        receipt, name = await fleet.messages.publish(draft), fleet.registry.name_of(recipient)
        report(fleet, sender, draft.stream, request.body, request.quiet)
        if request.quiet:
            return Delivery(receipt.id, name, "quiet")
        record = fleet.registry.records.get(recipient)
        return Delivery(
            receipt.id, name, "typed" if record and await announce(fleet, record, depth) else "queued"
        )

    return await asyncio.gather(*map(deliver, recipients, drafts))


async def latest(fleet: Fleet) -> list[Brief]:
    return [
        Brief(
            datetime.fromtimestamp(at, UTC),
            sender,
            _addressee(fleet, stream),
            body[:PREVIEW] + "…" * (len(body) > PREVIEW),
        )
        for at, sender, stream, body in await fleet.messages.latest(LATEST, PREVIEW + 1)
    ]


def _addressee(fleet: Fleet, stream: str) -> str:
    return fleet.registry.name_of(stream.removeprefix(_INBOX)) if stream.startswith(_INBOX) else f"#{stream}"


def report(fleet: Fleet, sender: str, stream: str, body: str, quiet: bool) -> None:
    to = _addressee(fleet, stream)
    fleet.journal.emit(sender, "message", f"wrote to {to}", to=to, quiet=quiet, preview=body[:PREVIEW])


def _recipients(fleet: Fleet, sender: str, request: Send) -> list[str]:
    if request.session is not None:
        return [HUMAN if request.session == HUMAN else fleet.registry.find(request.session).id]
    if sender == HUMAN:
        raise GraithError(
            "no_session", "--children and --parent work only inside a session", "name the session"
        )
    record = fleet.registry.records[sender]
    if request.parent:
        if record.parent_id not in {other.id for other in fleet.registry.live()}:
            raise GraithError(
                "not_found", f"{record.name} has no parent session", f"try `gr msg send {HUMAN}`"
            )
        return [str(record.parent_id)]
    if children := fleet.registry.descendants(sender):
        return [child.id for child in children]
    raise GraithError("not_found", f"{record.name} has started no sessions")


def _draft(fleet: Fleet, sender: str, stream: str, request: Publish | Send) -> Draft:
    name = fleet.registry.name_of(sender)
    return checked(Draft(stream, request.body, sender, name, request.thread_id, request.reply_to))


def checked(draft: Draft) -> Draft:
    body = draft.body
    if not body:
        raise GraithError("invalid", "the message is empty")
    check_body_size(len(body.encode()))
    # It has to fit a frame on its way out too, beside the fields that it gains here.
    if len(body) > MAX_PAYLOAD // 8 and len(msgspec.json.encode(body)) > MAX_PAYLOAD - (16 << 10):
        raise GraithError("too_large", "the body is mostly control characters, and too large once escaped")
    for what, label in ("thread", draft.thread_id), ("reply-to", draft.reply_to):
        if label is not None:
            check_label(what, label)
    return draft


def check_label(what: str, label: str) -> None:
    if not (0 < len(label) <= MAX_LABEL and label.isprintable()):
        raise GraithError("invalid", f"a {what} is 1 to {MAX_LABEL} printable characters")


def _may_read(subscriber: str, stream: str) -> bool:
    return subscriber == HUMAN or not stream.startswith(_INBOX) or stream == inbox_of(subscriber)


async def tell(fleet: Fleet, record: Record, body: str) -> None:
    """A message of graith's own."""
    await fleet.messages.publish(Draft(inbox_of(record.id), body[:MOST_TOLD], GRAITH, GRAITH, None, None))
    await announce(fleet, record, depth=0)


def undelivered_note(to: str, address: str, cause: str, body: str, thread_id: str | None, id: str) -> Draft:
    """A reply to the message `id` that holds its body, or as much of it as one message can."""
    note = Draft(to, f"Not delivered to {address}: {cause}. It said: {body}", GRAITH, GRAITH, thread_id, id)
    with contextlib.suppress(GraithError):
        return checked(note)
    note = note._replace(body=note.body[:MOST_TOLD] + "…")
    with contextlib.suppress(GraithError):
        return checked(note)
    return note._replace(thread_id=None)


async def return_unread(fleet: Fleet, record: Record) -> None:
    """Send back to other machines what a deleted session has not read. A full disk must not stop a delete."""
    store, inbox = fleet.messages, inbox_of(record.id)
    if not (outbox := store.outbox):
        return
    try:
        # graith's own cursor in the inbox says how far this has been done.
        after = max(store.cursor(record.id, inbox), store.cursor(GRAITH, inbox))
        while posts := (await store.read(Query(inbox, after, unread_by=record.id))).posts:
            for post in posts:
                host, _, sender = post.sender_id.partition(":")
                if sender and sender != GRAITH:
                    address, cause = f"{outbox.host}:{record.name}", "it was deleted before it read this"
                    note = undelivered_note(sender, address, cause, post.body, post.thread_id, post.id)
                    await outbox.write([], outbox.entries(outbox.letter(note, host, 1)))
            await store.ack(GRAITH, inbox, after := posts[-1].seq, None)
    except GraithError as error:
        log.error("cannot return unread messages", extra={"session": record.name, "error": error})
