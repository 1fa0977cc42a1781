"""Defines what travels between machines, as MessagePack.

Field names are part of the format. Unknown fields are ignored, so that machines can run different versions.
"""

from typing import Annotated

import msgspec

from graithd.messaging.store import MessageDraft
from protocol.messages.messaging import Seq

VERSION = 1
BATCH_OVERHEAD = 256  # The most bytes that a batch and its headers add to its messages.

_Word = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-z_]{1,64}\Z")]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
Ranges = list[tuple[Seq, Seq]]  # The first and last message number of each range, in order.


class RemoteMessage(msgspec.Struct, omit_defaults=True):
    """A message on its way to a session or a topic on another machine."""

    number: Seq  # This is greater than the number of every earlier message from its machine.
    id: _Word
    to: _Name  # A session of `host`, or with no host a topic.
    body: str
    sender_id: _Word
    sender_name: _Name
    thread_id: str | None = None
    reply_to: str | None = None
    host: str | None = None
    depth: Seq | None = None  # How many agents in a row will have woken one another. None wakes nobody.
    previous: Seq = 0  # The number of the previous message to the same host.

    def to_draft(self, stream: str, origin: str) -> MessageDraft:
        """Return this message in the form for storing in the local inbox or topic `stream`.

        The sender's id and name get its host as a prefix, as in `origin:name`. No local id or name has a
        colon, so a remote sender cannot pass for a local one.
        """
        sender = f"{origin}:{self.sender_id}", f"{origin}:{self.sender_name}"
        return MessageDraft(stream, self.body, *sender, self.thread_id, self.reply_to, self.id)


class _BatchHeader(msgspec.Struct):
    version: int


class MessageBatch(_BatchHeader):
    """A batch of messages or receipts from one machine, which is one NATS message on the server."""

    id: _Word
    store: _Word  # The random id of the sender's database. It tells apart machines that have had one name.
    through: Seq  # With this batch, the server has been given every message up to that number.
    # These are encoded `RemoteMessage`s. They are decoded one by one, so that a bad one spoils no other.
    letters: list[msgspec.Raw]
    # The receipts: the messages that this machine has received, by their sender's store id.
    taken: dict[str, Ranges] = {}


class NewerBatchFormat(Exception):
    """Another machine has sent a `MessageBatch` in a format that is too new for this graith."""


def decode_batch(data: bytes) -> MessageBatch | None:
    """Decode a `MessageBatch`. Malformed data gives None, and a newer format raises `NewerBatchFormat`."""
    try:
        if msgspec.msgpack.decode(data, type=_BatchHeader).version > VERSION:
            raise NewerBatchFormat
        return msgspec.msgpack.decode(data, type=MessageBatch)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
