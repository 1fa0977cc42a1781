"""Cuts output only between whole escape sequences and characters."""

import re

# Clipboard writes and inline images can be long. Whatever is longer still is dropped.
LONGEST_SEQUENCE = 8 << 20

_OPEN_STRING = rb"\x1b(?:\][^\x07\x18\x1a\x1b]*+|[PX^_][^\x18\x1a\x1b]*+)"
_OPEN_SEQUENCE = re.compile(
    _OPEN_STRING + rb"\x1b?\Z|\x1b(?:\[[^@-~\x18\x1a\x1b]*+|[\x00-\x17\x19\x1c-/]*+)\Z"
)
_OPEN_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_ENDS_STRING = re.compile(rb"[\x07\x18\x1a\x1b]")


class Splitter:
    """With the rest held back, a viewer can join and the bar can be drawn after any chunk."""

    def __init__(self) -> None:
        self.held = bytearray()

    def feed(self, data: bytes) -> bytes:
        if held := self.held:
            inside_string = len(held) > 1 and held[1] in b"]PX^_" and held[-1] != 0x1B
            held += data
            if len(held) > LONGEST_SEQUENCE:
                held.clear()
                return b""
            if inside_string and not _ENDS_STRING.search(data):
                return b""
            data = bytes(held)
            held.clear()
        # Any ESC ends what came before it, so only the last one matters, unless it may begin a string's ST.
        escape = data.rfind(b"\x1b", 0, -1)
        found = _OPEN_SEQUENCE.search(data, escape if escape >= 0 else len(data) - 1)
        if not found and data[-1:] >= b"\x80":
            found = _OPEN_CHARACTER.search(data, len(data) - 3)
        if not found:
            return data
        held += found[0]
        return data[: found.start()]
