"""The control messages between clients and the daemon, and their encoding.

A message's fields are its payload, and its class name in snake_case is its type on the wire. Renaming a class
or a field therefore changes the protocol.
"""

import contextlib
import functools
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from protocol.errors import GraithError, ProtocolError, received_error
from protocol.frames import CONTROL, MAX_PAYLOAD, frame
from protocol.messages.fields import RoutedId, Verbatim

# The message classes imported so far, by type. A command imports only the modules that it uses, and `decode`
# imports the rest if it meets a type that is missing here.
MESSAGE_TYPES: dict[str, type["Message"]] = {}


class Message(msgspec.Struct):
    type_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.type_name = "".join(f"_{c.lower()}" if c.isupper() else c for c in cls.__name__)[1:]
        if (other := MESSAGE_TYPES.setdefault(cls.type_name, cls)) is not cls:
            raise TypeError(f"{other.__module__} already has a message named {cls.__name__}")


Reply = TypeVar("Reply", bound=Message)


class Request(Message, Generic[Reply]):
    """A message that the daemon answers with any number of `Notice`s, and then one `Reply` or `Error`."""


class Done(Message):
    """The reply to a request that has no result, and the end of a stream of events."""


class Notice(Message):
    """A warning, a remark or a progress line to show to the person while a request runs."""

    text: Verbatim
    level: Verbatim = "warning"  # "warning", "info" or "progress". The next notice replaces a progress line.


class Error(Message):
    code: Verbatim
    message: Verbatim
    hint: Verbatim = ""

    @classmethod
    def of(cls, error: GraithError) -> "Error":
        return cls(error.code, error.message, error.hint)

    def exception(self) -> GraithError:
        return received_error(self.code, self.message, self.hint)


class Unknown(Message):
    """A placeholder for a message whose type only a newer peer knows."""

    name: Verbatim


class Handshake(Message):
    version: int
    token: Verbatim = ""
    # True if the caller is an agent on another machine. Its ssh login gives it the person's authority, so
    # this only prevents accidents.
    visitor: bool = False


class HandshakeOk(Message):
    version: int
    daemon_version: Verbatim
    config_path: Verbatim
    session_id: RoutedId | None = None
    wants_environment: bool = False  # True if schedules are waiting for the person's environment variables.
    hosts: list[Verbatim] = []  # The other hosts that the caller may use.


class HandshakeErr(Error):
    version: int = 0


class _Envelope(msgspec.Struct):
    type: str
    payload: msgspec.Raw = msgspec.Raw(b"{}")


_encode_json = msgspec.json.Encoder().encode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def encode(message: Message) -> bytes:
    """Return `message` as a complete control frame."""
    envelope: dict[str, Any] = {"type": message.type_name, "payload": message}
    try:
        payload = _encode_json(envelope)
    except UnicodeEncodeError as error:
        raise GraithError("invalid", f"{error.object[:80]!a} is not UTF-8 text") from None
    if len(payload) > MAX_PAYLOAD:
        raise GraithError("too_large", f"{len(payload)} bytes are over a frame's limit of {MAX_PAYLOAD}")
    return frame(CONTROL, payload)


@functools.cache
def import_all_messages() -> None:
    """Import every module of this package, so that `MESSAGE_TYPES` is complete."""
    import importlib
    import pkgutil

    for module in pkgutil.iter_modules(__path__):
        # After an upgrade, the files on disk may need newer code than this process has loaded.
        with contextlib.suppress(ImportError):
            importlib.import_module(f"{__name__}.{module.name}")


def decode(payload: bytes) -> Message:
    """Parse a control frame's payload. A type that this version does not define becomes `Unknown`."""
    try:
        envelope = _decode_envelope(payload)
        if envelope.type not in MESSAGE_TYPES:
            import_all_messages()
        kind = MESSAGE_TYPES.get(envelope.type)
        return msgspec.json.decode(envelope.payload, type=kind) if kind else Unknown(envelope.type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"bad control message: {error}") from None
