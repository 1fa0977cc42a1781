"""Formats a language server's answers for the model, and leaves out files that the model may not read."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

from gr.agent.context.excerpts import truncate_line
from gr.agent.extensions.lsp.messages import (
    ERROR,
    SEVERITIES,
    SYMBOL_KINDS,
    Diagnostic,
    Location,
    Position,
    Symbol,
    path_of,
)
from gr.agent.extensions.lsp.source_text import SourceText
from gr.agent.permissions.policy import Access
from gr.agent.tools.base import ToolContext
from protocol.errors import GraithError

MAX_LINE_CHARS = 200
MAX_MESSAGE_CHARS = 500


class ResultFormatter:
    """Formats a language server's answer for the model. Make one for each answer, since it caches files."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self.refusal = functools.cache(self._refusal)
        self._source = functools.cache(self._read)

    def hides(self, location: Location) -> bool:
        """Whether a location is in a file that the model may not read."""
        return bool((path := path_of(location.uri)) and self.refusal(path))

    def locations(self, locations: Iterable[Location]) -> Iterator[str]:
        for each in sorted(set(locations), key=lambda each: (each.uri, each.range.start.line)):
            if not self.hides(each):
                yield ": ".join(filter(None, self._locate(each)))

    def symbols(self, symbols: list[Symbol]) -> Iterator[str]:
        for each in symbols:
            if each.location and not self.hides(each.location):
                yield f"{self._locate(each.location)[0]}: {SYMBOL_KINDS.get(each.kind, 'symbol')} {each.name}"

    def outline(self, path: Path, symbols: list[Symbol], depth: int = 0) -> Iterator[str]:
        def start(symbol: Symbol) -> Position:
            return (symbol.location.range if symbol.location else symbol.selection_range).start

        for each in sorted(symbols, key=lambda each: start(each).line):
            kind = SYMBOL_KINDS.get(each.kind, "symbol")
            yield f"{self._line(path, start(each))[0]}\t{'  ' * depth}{kind} {each.name}"
            # A function's local variables are only noise.
            if kind not in ("function", "method", "constructor"):
                yield from self.outline(path, each.children or [], depth + 1)

    def problems(self, path: Path, diagnostics: list[Diagnostic]) -> Iterator[str]:
        for each in sorted(diagnostics, key=lambda each: (each.severity or ERROR, each.range.start.line)):
            if severity := SEVERITIES.get(each.severity or ERROR):
                place = (
                    f"{self._context.workspace.display_path(path)}:{self._line(path, each.range.start)[0]}"
                )
                message = truncate_line(" ".join(each.message.split()), MAX_MESSAGE_CHARS)
                yield f"{place}: {severity}: {message}" + (f" [{each.code}]" if each.code else "")

    def _locate(self, location: Location) -> tuple[str, str]:
        if not (path := path_of(location.uri)):
            return truncate_line(location.uri, MAX_LINE_CHARS), ""
        number, text = self._line(path, location.range.start)
        return f"{self._context.workspace.display_path(path)}:{number}", truncate_line(text, MAX_LINE_CHARS)

    def _line(self, path: Path, position: Position) -> tuple[int, str]:
        source = self._source(path)
        return source.line_at(position) if source else (position.line + 1, "")

    def _refusal(self, path: Path) -> str:
        return self._context.policy.refusal("Read", Access("read", [path]))

    def _read(self, path: Path) -> SourceText | None:
        """Read a file so as to quote its lines. Return None if it cannot be read.

        A file outside the agent's folders also gives None, since reading it would need approval.
        """
        try:
            return SourceText.read(path) if self._context.workspace.contains(path) else None
        except (GraithError, OSError):
            return None
