"""What one machine asks of another, beyond what it asks of its own daemon."""

import msgspec

from protocol.messages import Message, Request

# `gr daemon stdio` prints this and a `Greeting`, on one line. What came before was the login shell's.
GREETING = b"\0graith stdio "


class Greeting(msgspec.Struct):
    home: str
    running: bool  # Frames follow only if its daemon is.


class Machine(Message):
    free_bytes: int
    has_folder: bool


class GetMachine(Request[Machine]):
    folder: str | None = None
