"""A Textual terminal driver that loses no keys when a screen opens or closes."""

import asyncio
import os
import re
import select

from textual.drivers.linux_driver import LinuxDriver

from gr.tui.key_buffer import KeyBuffer

# These ask for mouse motion, focus events, mode reports and kitty keys, which could arrive after the screen
# has closed.
_SUPPRESSED_SEQUENCES = re.compile(r"\x1b\[(?:\?(?:1003|1004|1015)h|\?\d+\$p|>\d+u)")


class KeyBufferDriver(LinuxDriver):
    """A driver that puts input into the app's `KeyBuffer` without parsing it.

    Textual's own driver takes 0.2 s to stop, and drops the input that has not been handled.
    """

    def start_application_mode(self) -> None:
        self._stopping, self._stop = os.pipe()
        self._app_loop = asyncio.get_running_loop()
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def write(self, data: str) -> None:
        if not _SUPPRESSED_SEQUENCES.fullmatch(data):
            super().write(data)

    def run_input_thread(self) -> None:
        keyboard: KeyBuffer = getattr(self._app, "keyboard")  # noqa: B009
        while self._stopping not in select.select([self.fileno, self._stopping], [], [])[0]:
            if not (data := os.read(self.fileno, 1 << 16)):
                self._app.call_later(self._app.exit)
                return
            keyboard.unread.extend(data)
            self._app_loop.call_soon_threadsafe(keyboard.arrived.set)

    def disable_input(self) -> None:
        self._disable_mouse_support()
        os.write(self._stop, b".")
        if self._key_thread:
            self._key_thread.join()

    def close(self) -> None:
        super().close()
        os.close(self._stopping)
        os.close(self._stop)
