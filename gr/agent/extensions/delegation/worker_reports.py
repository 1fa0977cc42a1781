"""A worker reports by an escape sequence that terminals ignore, and its parent reads that in its output.

So only those who may read the session learn its answer, and that holds across sandboxes, which share no file.
"""

import base64
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gr.agent.history.entries import Spent

_OURS = b"\x1b]7591;"
_SEQUENCE = re.compile(rb"\x1b\]75(?:91;(?P<report>[\w+/=]*)|01;state=(?P<status>[\w+/=:]*))\x1b\\")


class Report(msgspec.Struct, omit_defaults=True):
    """It has one of these."""

    spent: Spent | None = None
    tool: str = ""
    answer: str = ""


class Status(NamedTuple):
    """As the agent tells it to any terminal."""

    state: str
    kind: str
    message: str


def tell(report: Report) -> None:
    sys.stdout.buffer.write(_OURS + base64.b64encode(msgspec.json.encode(report)) + b"\x1b\\")
    sys.stdout.buffer.flush()


class Reader:
    """Output comes in pieces that may end anywhere."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> Iterator[Report | Status]:
        data = self._held + data
        begun = data.rfind(b"\x1b]")
        is_open = begun >= 0 and b"\x1b\\" not in data[begun:]
        self._held = data[begun:] if is_open else b"\x1b" * data.endswith(b"\x1b")
        for found in _SEQUENCE.finditer(data):
            if found["status"] is None:
                yield msgspec.json.decode(base64.b64decode(found["report"]), type=Report)
            else:
                state, *rest = found["status"].decode().split(":")
                fields = dict(field.partition("=")[::2] for field in rest)
                message = base64.b64decode(fields.get("msg", "")).decode(errors="replace")
                yield Status(state, fields.get("kind", ""), message)
