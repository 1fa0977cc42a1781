"""Textual's terminal driver, for a screen that opens and closes in the middle of somebody's typing."""

import codecs
import os
import re
import select

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver

TICK = 0.02
QUIET_TICKS = 25

# A late answer to a query, which Textual would take for keys.
_ANSWER = re.compile(r"\x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\)")


class Driver(LinuxDriver):
    """It begins with keys that were read already. Textual's own also polls, and takes 0.2 s to stop."""

    def start_application_mode(self) -> None:
        self._stopping, self._stop = os.pipe()
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def run_input_thread(self) -> None:
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("replace").decode
        data, quiet = getattr(self._app, "typed_ahead", b""), 0
        while True:
            text = _ANSWER.sub("", decode(data))
            for event in [*(parser.feed(text) if text else ()), *parser.tick()]:
                self.process_message(event)
            quiet = 0 if data else quiet + 1  # Only the time that passes tells Esc from a sequence.
            ready = select.select(
                [self.fileno, self._stopping], [], [], TICK if quiet < QUIET_TICKS else None
            )[0]
            if self._stopping in ready:
                return
            data = os.read(self.fileno, 4096) if ready else b""
            if ready and not data:
                self._app.call_later(self._app.exit)
                return

    def _query_in_band_window_resize(self) -> None:
        """With it comes a mouse that reports pixels, which Textual leaves on."""

    def disable_input(self) -> None:
        os.write(self._stop, b".")
        super().disable_input()

    def close(self) -> None:
        super().close()
        os.close(self._stopping)
        os.close(self._stop)
