"""Encodes and decodes frames, without doing I/O. A frame is `[channel:1][length:4][payload]`, big-endian."""

import struct

from protocol.errors import ProtocolError

CONTROL = 0
DATA = 1
MAX_PAYLOAD = 4 << 20

_HEADER = struct.Struct(">BI")


def frame(channel: int, payload: bytes) -> bytes:
    return _HEADER.pack(channel, len(payload)) + payload


def data_frames(data: bytes) -> bytes:
    """Encode terminal bytes of any length, in as many frames as they need."""
    if len(data) <= MAX_PAYLOAD:
        return frame(DATA, data)
    return b"".join(frame(DATA, data[at : at + MAX_PAYLOAD]) for at in range(0, len(data), MAX_PAYLOAD))


class FrameDecoder:
    """Turns a byte stream, cut anywhere, into `(channel, payload)` pairs."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> list[tuple[int, bytes]]:
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            channel, length = _HEADER.unpack_from(buffer)
            if channel > DATA:
                raise ProtocolError(f"unknown channel {channel}")
            if length > MAX_PAYLOAD:
                raise ProtocolError(f"a frame of {length} bytes is over the limit of {MAX_PAYLOAD}")
            end = _HEADER.size + length
            if len(buffer) < end:
                break
            frames.append((channel, bytes(buffer[_HEADER.size : end])))
            del buffer[:end]
        return frames
