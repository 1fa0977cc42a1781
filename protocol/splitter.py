"""Cuts output only between whole escape sequences and characters."""

import re

# Clipboard writes and inline images can be long. Whatever is longer still is dropped.
MAX_STRING_BYTES = 8 << 20
MAX_CONTROL_BYTES = 4 << 10

_OPEN_STRING = rb"\x1b(?:\][^\x07\x18\x1a\x1b]*+|[PX^_][^\x18\x1a\x1b]*+)"
_OPEN_SEQUENCE = re.compile(
    _OPEN_STRING + rb"\x1b?\Z|\x1b(?:\[[^@-~\x18\x1a\x1b]*+|[\x00-\x17\x19\x1c-/]*+)\Z"
)
_OPEN_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_STRING_ENDERS = dict.fromkeys([b"P", b"X", b"^", b"_"], re.compile(rb"[\x18\x1a\x1b]"))
_STRING_ENDERS[b"]"] = re.compile(rb"[\x07\x18\x1a\x1b]")
_IGNORED = {b"]": b"\x1b]99999;", b"[": b"\x1b[??"}


class Splitter:
    """Holds back an unfinished escape sequence or character at the end of each piece of output.

    A viewer can therefore join, and the status bar can be drawn, after any chunk.
    """

    def __init__(self) -> None:
        self.held = bytearray()

    def feed(self, data: bytes) -> bytes:
        if held := self.held:
            kind = bytes(held[1:2]) if held[0] == 0x1B else b""
            ender = _STRING_ENDERS.get(kind)
            still_open = ender and held[-1] != 0x1B and not ender.search(data)
            if len(held) > (MAX_STRING_BYTES if ender else MAX_CONTROL_BYTES):
                last_escape = b"\x1b" if held[-1] == 0x1B else b""
                # The rest of the overlong sequence goes on as a sequence that no terminal acts on.
                held[:] = _IGNORED.get(kind, b"\x1bX" if ender else b"") + last_escape
            held += data
            if still_open:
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
