"""Checks a message before it is stored, and writes the note that returns an undelivered one."""

import contextlib

import msgspec

from graithd.messaging.store import MessageDraft
from protocol.errors import GraithError
from protocol.frames import MAX_PAYLOAD
from protocol.messages.messaging import check_body_size

MAX_LABEL = 128
MAX_NOTE_CHARS = 100_000
GRAITH = "graith"  # The sender of graith's own messages.


def checked_draft(draft: MessageDraft) -> MessageDraft:
    """Return a new message unchanged, or raise if its body, thread or reply-to is empty or too long.

    The thread and reply-to must also be printable.
    """
    body = draft.body
    if not body:
        raise GraithError("invalid", "the message is empty")
    check_body_size(len(body.encode()))
    # The body must also fit in one frame when it is read back, together with the stored message's other
    # fields.
    if len(body) > MAX_PAYLOAD // 8 and len(msgspec.json.encode(body)) > MAX_PAYLOAD - (16 << 10):
        raise GraithError("too_large", "the body is mostly control characters, and too large once escaped")
    for what, label in ("thread", draft.thread_id), ("reply-to", draft.reply_to):
        if label is not None:
            check_label(what, label)
    return draft


def check_label(what: str, label: str) -> None:
    if not (0 < len(label) <= MAX_LABEL and label.isprintable()):
        raise GraithError("invalid", f"a {what} is 1 to {MAX_LABEL} printable characters")


def undelivered_note(
    to: str, address: str, cause: str, body: str, thread_id: str | None, id: str
) -> MessageDraft:
    """Return a reply that says message `id` was not delivered, with as much of its body as fits."""
    note = MessageDraft(
        to, f"Not delivered to {address}: {cause}. It said: {body}", GRAITH, GRAITH, thread_id, id
    )
    with contextlib.suppress(GraithError):
        return checked_draft(note)
    note = note._replace(body=note.body[:MAX_NOTE_CHARS] + "…")
    with contextlib.suppress(GraithError):
        return checked_draft(note)
    return note._replace(thread_id=None)
