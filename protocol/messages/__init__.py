"""Control messages. A message's class is its payload, and the class name in snake_case its type."""

from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from protocol.errors import GraithError, ProtocolError, received_error
from protocol.frames import CONTROL, MAX_PAYLOAD, frame

# Holds the types of the modules imported so far, so a command pays only for the area that it uses.
MESSAGE_TYPES: dict[str, type["Message"]] = {}


class Message(msgspec.Struct):
    type_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.type_name = "".join(f"_{c.lower()}" if c.isupper() else c for c in cls.__name__)[1:]
        MESSAGE_TYPES[cls.type_name] = cls


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply]):
    """Answered by any number of `Notice`s, then by one `Reply` or `Error`."""


class Done(Message):
    pass


class Notice(Message):
    """Something to tell the person while a request runs."""

    text: str
    level: str = "warning"  # or "info", or "progress", which the next notice replaces


class Error(Message):
    code: str
    message: str
    hint: str = ""

    @classmethod
    def of(cls, error: GraithError) -> "Error":
        return cls(error.code, error.message, error.hint)

    def exception(self) -> GraithError:
        return received_error(self.code, self.message, self.hint)


class Unknown(Message):
    """Stands for a type that only a newer peer knows."""

    name: str


class Handshake(Message):
    version: int
    token: str = ""
    # An agent of another machine. Its ssh makes it the person, so this only prevents accidents.
    visitor: bool = False


class HandshakeOk(Message):
    version: int
    daemon_version: str
    config_path: str
    session_id: str | None = None
    wants_environment: bool = False  # Schedules are waiting for the person's.
    takes_orders: bool = False  # An older daemon would ignore `Create.order`.
    hosts: list[str] = []  # Those that the caller can use.


class HandshakeErr(Error):
    version: int = 0


class _Envelope(msgspec.Struct):
    type: str
    payload: msgspec.Raw = msgspec.Raw(b"{}")


_encode_json = msgspec.json.Encoder().encode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def encode(message: Message) -> bytes:
    """The whole frame."""
    envelope: dict[str, Any] = {"type": message.type_name, "payload": message}
    try:
        payload = _encode_json(envelope)
    except UnicodeEncodeError as error:
        raise GraithError("invalid", f"{error.object[:80]!a} is not UTF-8 text") from None
    if len(payload) > MAX_PAYLOAD:
        raise GraithError("too_large", f"{len(payload)} bytes are over a frame's limit of {MAX_PAYLOAD}")
    return frame(CONTROL, payload)


def decode(payload: bytes) -> Message:
    try:
        envelope = _decode_envelope(payload)
        kind = MESSAGE_TYPES.get(envelope.type)
        return msgspec.json.decode(envelope.payload, type=kind) if kind else Unknown(envelope.type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"bad control message: {error}") from None
