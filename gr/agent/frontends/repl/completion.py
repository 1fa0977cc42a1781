"""Completes slash commands, their arguments and @files, and stores the history of prompts."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from gr.agent import outside
from gr.agent.data_dir import agent_home
from gr.agent.workspace import listed_files
from protocol.agent_data import open_to_append
from protocol.errors import GraithError
from protocol.messages.builtin import AddToHistory

MAX_COMPLETIONS = 50
MAX_FILES = 200_000
LISTING_TTL = 5.0


class PromptCompleter(Completer):
    def __init__(
        self, folder: Path, commands: Callable[[], dict[str, str]], arguments: Callable[[str], Iterable[str]]
    ) -> None:
        self._folder = folder
        self._commands = commands
        self._arguments = arguments
        self._listing = -LISTING_TTL, list[str]()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        if re.fullmatch(r"/[\w-]*", text):
            for name, summary in self._commands().items():
                if f"/{name}".startswith(text):
                    yield Completion(f"/{name}", -len(text), display_meta=summary)
        elif found := re.search(r"(?<!\S)@(\S*)\Z", text[-300:]):
            for name in self._matching_files(found[1].lower()):
                yield Completion(f'@"{name}"' if " " in name else f"@{name}", -len(found[0]), name)
        elif found := re.fullmatch(r"/([\w-]+) (\S*)", text):
            yield from (
                Completion(each, -len(found[2])) for each in self._arguments(found[1]) if found[2] in each
            )

    def _matching_files(self, part: str) -> list[str]:
        if time.monotonic() - self._listing[0] > LISTING_TTL:
            names = [name for name in islice(listed_files(self._folder), MAX_FILES) if name.isprintable()]
            self._listing = time.monotonic(), names
        found = [name for name in self._listing[1] if part in name.lower()]
        found.sort(key=lambda name: (f"/{part}" not in f"/{name.lower()}", name.startswith("."), len(name)))
        return found[:MAX_COMPLETIONS]


class PrivateHistory(FileHistory):
    """The history of prompts, in a file that only the person can read.

    The sandboxed sessions of a repository have one history between them, which the daemon keeps.
    """

    def __init__(self) -> None:
        super().__init__(agent_home() / "history")

    def load_history_strings(self) -> Iterator[str]:
        files = outside.read_files("history") if outside.is_sandboxed() else []
        for line in (line for file in files for line in reversed(file.text.splitlines())):
            with contextlib.suppress(ValueError):  # The oldest line may be cut.
                yield str(json.loads(line))
        yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        string = string.encode(errors="replace").decode()
        with contextlib.suppress(GraithError):
            if outside.is_sandboxed() and outside.request_if_up(AddToHistory(string)):
                return
        open_to_append(agent_home() / "history").close()
        super().store_string(string)
