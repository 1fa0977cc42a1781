"""Distinguishes a key that answers a dialog from the first letter of text that was meant for the prompt."""

import asyncio
import time
from collections.abc import Callable

TYPING_PAUSE = 0.8
ANSWER_DELAY = 0.3  # A letter that is followed by another within this many seconds began a word.


class DialogHotkeys:
    def __init__(
        self, keys: str, answer: Callable[[str], None], write: Callable[[str], None], confirm: bool
    ) -> None:
        """Watch the typing for one of `keys`, which answer a dialog, and pass that key to `answer`.

        Other text goes to `write`. With `confirm`, as when there is a draft, Enter has to follow the key.
        """
        self.keys = keys
        self.confirm = confirm
        self.pending = ""
        self._answer = answer
        self._write = write
        self._typed_at = -TYPING_PAUSE
        self._timer: asyncio.TimerHandle | None = None

    def on_text(self, text: str) -> None:
        """Take a key or a paste either as the dialog's answer, or as text for the draft.

        One of `keys` that is typed alone answers after a short delay, or at Enter if `confirm` is set. Any
        other text goes into the draft, and turns `confirm` on.
        """
        self.cancel()
        alone = not self.pending and time.monotonic() - self._typed_at >= TYPING_PAUSE
        if alone and len(text) == 1 and text in self.keys:
            self.pending = text
            if not self.confirm:
                self._timer = asyncio.get_running_loop().call_later(ANSWER_DELAY, self.on_enter)
        else:
            self._write(self.pending + text)
            self.pending, self.confirm, self._typed_at = "", True, time.monotonic()

    def on_enter(self) -> None:
        if self.pending:
            self._answer(self.pending)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
