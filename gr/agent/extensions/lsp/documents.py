"""Keeps a language server's view of the files in step with the disk, and collects their diagnostics."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from gr.agent.extensions.lsp.messages import Diagnostic, PublishedDiagnostics, parse_as, path_of
from gr.agent.extensions.lsp.source_text import SourceText
from gr.agent.threads import in_thread
from gr.agent.workspace import listed_files, real_path
from protocol.errors import GraithError

MAX_OPEN = 50
MAX_WATCHED = 100_000
MAX_OPENED_ON_CHANGE = 20
REPUBLISH_TIMEOUT = 4.0
SETTLE_SECONDS = 0.4  # Some servers publish what is wrong with the syntax first, and with the types later.

_PROJECT_FILES = ".toml", ".json", ".mod", ".cfg", ".ini", ".yaml"
_CREATED, _CHANGED, _DELETED = 1, 2, 3


@dataclass
class OpenDocument:
    """A file that is open in the server, and the diagnostics that the server has published for it."""

    source: SourceText
    version: int = 1
    sent_at: float = field(default_factory=time.monotonic)
    published_at: float = 0
    diagnostics: list[Diagnostic] = field(default_factory=list)
    is_diagnosed: bool = False  # This is true if `diagnostics` describes the current text.
    # This is cleared whenever the text is sent again.
    has_published: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for_diagnostics(self, timeout: float) -> list[Diagnostic] | None:
        """Wait for the language server's diagnostics of the file's current text. Return None if none come.

        Some servers publish nothing if the diagnostics are the same as before, so the wait is shorter when
        that is likely.
        """
        if self.is_diagnosed or (self.published_at and not self.diagnostics):
            timeout = min(timeout, REPUBLISH_TIMEOUT)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.has_published.wait(), self.sent_at + timeout - time.monotonic())
        while (
            left := min(self.published_at, self.sent_at + timeout) + SETTLE_SECONDS - time.monotonic()
        ) > 0:
            await asyncio.sleep(left)
        return self.diagnostics if self.is_diagnosed else None


class DocumentSync:
    """Tracks which files are open in one server, and notifies the server of changes on disk."""

    def __init__(self, folder: Path, languages: dict[str, str], notify: Callable[[str, Any], None]) -> None:
        self._folder = folder
        self._languages = languages
        self._notify = notify
        self._open: dict[Path, OpenDocument] = {}  # The most recently used file comes last.
        self._stamps: dict[str, tuple[int, int]] | None = None
        self._changed_at = 0.0  # The time at which any file was last seen to change.

    def __getitem__(self, path: Path) -> OpenDocument:
        return self._open[path]

    def is_project_file(self, path: Path) -> bool:
        """Whether the last `sync` found this source or config file in the working folder.

        Files that git ignores, such as installed packages, do not count.
        """
        return os.path.relpath(path, self._folder) in (self._stamps or {})

    def files_containing(self, word: str) -> Iterator[Path]:
        """Yield the project's files that this language server handles and that contain the whole `word`."""
        uses = re.compile(rf"(?<![\w$]){re.escape(word)}(?![\w$])")
        for path in filter(self._is_served, map(self._folder.joinpath, self._stamps or {})):
            with contextlib.suppress(GraithError, OSError):
                if word in (text := SourceText.read(path).text) and uses.search(text):
                    yield path

    async def sync(self, paths: Collection[Path]) -> None:
        """Open `paths` in the language server, and tell it which files have changed since the last call.

        This also opens some of the changed files, and closes the least recently used beyond `MAX_OPEN`.
        """
        stamps = await in_thread(self._scan)
        before, self._stamps = stamps if self._stamps is None else self._stamps, stamps
        changed = {self._folder / name: name for name, _ in sorted(before.items() ^ stamps.items())}
        if changes := [
            {"uri": path.as_uri(), "type": _change_type(name in before, name in stamps)}
            for path, name in changed.items()
        ]:
            self._changed_at = time.monotonic()
            self._notify("workspace/didChangeWatchedFiles", {"changes": changes})
        # Open the changed files: a server is slow to read them itself, and gives stale answers meanwhile.
        for path in islice(filter(self._is_served, changed), MAX_OPENED_ON_CHANGE):
            with contextlib.suppress(GraithError, OSError):
                self._send(path)
        others = [path for path in self._open if path not in paths]
        self._close(others[:-MAX_OPEN])
        for path in others[-MAX_OPEN:]:
            try:
                self._send(path)
            except (GraithError, OSError):
                self._close([path])
        for path in paths:
            self._send(path)
            self._open[path] = self._open.pop(path)

    def refresh(self, path: Path) -> None:
        """Send an open file to the language server again, if any file has changed since it was last sent.

        The server then diagnoses it anew, which matters if it depends on the changed file.
        """
        if self._open[path].sent_at < self._changed_at:
            self._resend(path)

    def on_published(self, params: Any) -> None:
        published = parse_as(params, PublishedDiagnostics)
        document = self._open.get(path_of(published.uri) or Path())
        if document and published.version in (None, document.version):
            document.diagnostics, document.published_at = published.diagnostics, time.monotonic()
            document.is_diagnosed = True
            document.has_published.set()

    def _is_served(self, path: Path) -> bool:
        return path.suffix.lower() in self._languages and real_path(path) == path

    def _send(self, path: Path) -> None:
        source, document = SourceText.read(path), self._open.get(path)
        if not document:
            self._open[path] = OpenDocument(source)
            item = {"uri": path.as_uri(), "languageId": self._languages.get(path.suffix.lower(), "")}
            self._notify(
                "textDocument/didOpen", {"textDocument": item | {"version": 1, "text": source.valid_text}}
            )
        elif document.source.text != source.text:
            document.source, document.is_diagnosed, self._changed_at = source, False, time.monotonic()
            self._resend(path)

    def _resend(self, path: Path) -> None:
        document, identifier = self._open[path], {"uri": path.as_uri()}
        document.version += 1
        document.sent_at = time.monotonic()
        document.has_published.clear()
        change = {"contentChanges": [{"text": document.source.valid_text}]}
        self._notify(
            "textDocument/didChange", {"textDocument": identifier | {"version": document.version}} | change
        )
        self._notify("textDocument/didSave", {"textDocument": identifier})

    def _close(self, paths: Iterable[Path]) -> None:
        for path in paths:
            del self._open[path]
            self._notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})

    def _scan(self) -> dict[str, tuple[int, int]]:
        stamps, watched = {}, (*self._languages, *_PROJECT_FILES)
        for name in islice(listed_files(self._folder), MAX_WATCHED):
            if name.lower().endswith(watched):
                with contextlib.suppress(OSError):
                    found = os.stat(self._folder / name)
                    stamps[name] = found.st_ctime_ns, found.st_size
        return stamps


def _change_type(was_there: bool, is_there: bool) -> int:
    return _CHANGED if was_there and is_there else _CREATED if is_there else _DELETED
