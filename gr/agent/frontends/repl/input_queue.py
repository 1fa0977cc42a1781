"""The queue of what waits for the agent: typed lines, and notice of new inbox messages."""

import asyncio
import re
from collections import deque
from collections.abc import Collection
from typing import Literal, NamedTuple

from gr.agent.frontends.repl import commands

_COMMAND = re.compile(r"/([\w-]+)(?:\s.*)?", re.S)  # A path such as /etc/hosts is a prompt.


# An immediate command is a slash command that need not wait for the turn to end.
LineKind = Literal["prompt", "shell", "command", "immediate"]


class InputLine(NamedTuple):
    """A line that the person has submitted."""

    text: str
    kind: LineKind = "prompt"

    @classmethod
    def parse(cls, text: str, custom: Collection[str]) -> "InputLine":
        """Classify a typed line as a prompt, a `!` shell command or a built-in slash command.

        A slash command named in `custom` counts as a prompt, which the turn loop expands. An unknown slash
        command raises an error.
        """
        if (found := _COMMAND.fullmatch(text)) and (
            found[1] in commands.all_commands() or found[1] not in custom
        ):
            return cls(text, "immediate" if commands.find(found[1], custom).immediate else "command")
        return cls(text, "shell" if text.startswith("!") else "prompt")


class InputQueue:
    def __init__(self) -> None:
        self.lines: deque[InputLine] = deque()
        self._has_mail = False
        self._mail_wakes = False
        self._arrived = asyncio.Event()

    def __bool__(self) -> bool:
        return bool(self.lines or self._mail_wakes)

    def is_next(self, kind: LineKind) -> bool:
        return bool(self.lines) and self.lines[0].kind == kind

    async def wait(self) -> None:
        while not self:
            self._arrived.clear()
            await self._arrived.wait()

    def add(self, line: InputLine) -> None:
        self.lines.append(line)
        self._arrived.set()

    def note_mail(self) -> None:
        self._has_mail = self._mail_wakes = True
        self._arrived.set()

    def take_mail(self) -> bool:
        """Return whether inbox messages have arrived since the last call, without reading them."""
        had, self._has_mail, self._mail_wakes = self._has_mail, False, False
        return had

    def take_lines(self) -> list[InputLine]:
        """Remove and return the queued lines, and keep waiting inbox messages from starting a turn.

        Those messages reach the model in the next turn.
        """
        lines, self.lines, self._mail_wakes = list(self.lines), deque(), False
        return lines
