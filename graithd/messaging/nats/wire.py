"""What travels between machines, as MessagePack. Unknown fields are ignored, so that versions can differ."""

from typing import Annotated

import msgspec

from graithd.messaging.store import Draft
from protocol.messages.messaging import Seq

VERSION = 1
BATCH_OVERHEAD = 256  # Bytes, at most, that a parcel and its headers add to its letters.

_Word = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-z_]{1,64}\Z")]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
Ranges = list[tuple[Seq, Seq]]  # Of letters' numbers, each with its first and its last, in order.


class Letter(msgspec.Struct, omit_defaults=True):
    number: Seq  # Greater than that of every earlier letter of its machine.
    id: _Word
    to: _Name  # A session of `host`, or with no host a topic.
    body: str
    sender_id: _Word
    sender_name: _Name
    thread_id: str | None = None
    reply_to: str | None = None
    host: str | None = None
    depth: Seq | None = None  # How many agents in a row will have woken one another. None wakes nobody.
    previous: Seq = 0  # The number of the letter before it to the same host.

    def draft(self, stream: str, origin: str) -> Draft:
        """No id or name of this machine's has a colon, so the sender cannot pass for one of them."""
        sender = f"{origin}:{self.sender_id}", f"{origin}:{self.sender_name}"
        return Draft(stream, self.body, *sender, self.thread_id, self.reply_to, self.id)


class _BatchHeader(msgspec.Struct):
    version: int


class Parcel(_BatchHeader):
    """One message on the server. A greeting has no letters: it carries its machine's receipts."""

    id: _Word
    store: _Word  # Tells apart two machines that have had one name.
    through: Seq  # With this, the server has been given every letter up to that number.
    letters: list[msgspec.Raw]  # Decoded one by one, so that a bad one spoils no other.
    taken: dict[str, Ranges] = {}  # By the sender's store, the letters to this machine that it has taken in.


class Newer(Exception):
    pass


def unpack(data: bytes) -> Parcel | None:
    """None if it is not a parcel."""
    try:
        if msgspec.msgpack.decode(data, type=_BatchHeader).version > VERSION:
            raise Newer
        return msgspec.msgpack.decode(data, type=Parcel)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
