"""Reports what the agent is doing to the terminal or the daemon, by OSC 7501 (Program Status Protocol)."""

import base64
from collections.abc import Callable
from typing import Literal

ProgramState = Literal["idle", "working", "done", "error", "clear"]


class ProgramStatusReporter:
    def __init__(self, write: Callable[[str], None]) -> None:
        self.state: ProgramState = "clear"
        self._write = write

    def report(self, state: ProgramState) -> None:
        self.state = state
        self._send(f"state={state}")

    def blocked(self, kind: Literal["permission", "question"], message: str) -> None:
        """Report that the agent waits for the person. This holds until the next call of `report`."""
        encoded = base64.b64encode(" ".join(message.split())[:100].encode(errors="replace")).decode()
        self._send(f"state=blocked:kind={kind}:msg={encoded}")

    def _send(self, fields: str) -> None:
        self._write(f"\x1b]7501;{fields}:app=graith\x1b\\")
