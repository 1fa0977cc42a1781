"""Carries a worker's reports to its parent, as escape sequences in the worker's terminal output.

Terminals ignore the sequences. Only those who may read the session can learn its answer, and the reports
cross between sandboxes, which share no file.
"""

import base64
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gr.agent.history.entries import Spent

_REPORT_PREFIX = b"\x1b]7591;"
_SEQUENCE = re.compile(rb"\x1b\]75(?:91;(?P<report>[\w+/=]*)|01;state=(?P<status>[\w+/=:]*))\x1b\\")


class WorkerReport(msgspec.Struct, omit_defaults=True):
    """A worker's report of a cost, a tool call or its final answer. Only one field is set."""

    spent: Spent | None = None
    tool: str = ""
    answer: str = ""


class WorkerStatus(NamedTuple):
    """A worker's state, such as working or blocked, from an OSC 7501 escape sequence in its output."""

    state: str
    kind: str
    message: str


def send_report(report: WorkerReport) -> None:
    sys.stdout.buffer.write(_REPORT_PREFIX + base64.b64encode(msgspec.json.encode(report)) + b"\x1b\\")
    sys.stdout.buffer.flush()


class ReportReader:
    """Parses each `WorkerReport` and `WorkerStatus` out of a worker's terminal output.

    An escape sequence may be split between two chunks of output.
    """

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> Iterator[WorkerReport | WorkerStatus]:
        data = self._partial + data
        start = data.rfind(b"\x1b]")
        is_open = start >= 0 and b"\x1b\\" not in data[start:]
        if is_open:
            self._partial = data[start:]
        else:
            self._partial = b"\x1b" if data.endswith(b"\x1b") else b""
        for found in _SEQUENCE.finditer(data):
            if found["status"] is None:
                yield msgspec.json.decode(base64.b64decode(found["report"]), type=WorkerReport)
            else:
                state, *rest = found["status"].decode().split(":")
                fields = dict(field.partition("=")[::2] for field in rest)
                message = base64.b64decode(fields.get("msg", "")).decode(errors="replace")
                yield WorkerStatus(state, fields.get("kind", ""), message)
