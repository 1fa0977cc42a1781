"""Converts between the model's line numbers, offsets in a file's text, and a language server's positions."""

import bisect
import functools
import re
from pathlib import Path

from gr.agent.context.contents import read_bytes
from gr.agent.extensions.lsp.messages import Position, TextEdit
from protocol.errors import GraithError


class SourceText:
    """A file's text as the edit tools hold it: without a BOM, and with its own line ends."""

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def read(cls, path: Path) -> "SourceText":
        return cls(read_bytes(path).decode("utf-8-sig", "surrogateescape"))

    @property
    def valid_text(self) -> str:
        """The text with undecodable bytes replaced, so that it can be sent as JSON."""
        return re.sub("[\udc80-\udcff]", "\ufffd", self.text)

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        """The offset in the text at which each line starts, as the Language Server Protocol counts lines.

        Unlike the Read tool, the protocol also ends a line at a lone CR.
        """
        return [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", self.text))]

    def find(self, name: str, line: int) -> Position:
        """Return the position of the first use of `name` on a line, or raise an error if the line lacks it.

        For the name `a.b`, that is the position of `b`.
        """
        before = r"(?<![\w$])" if _is_word(name[0]) else ""
        after = r"(?![\w$])" if _is_word(name[-1]) else ""
        uses, start, lines = re.compile(before + re.escape(name) + after), 0, dict[int, int]()
        for number, text in enumerate(self.text.split("\n"), 1):
            if found := uses.search(text):
                lines[number] = start + found.start()
            start += len(text) + 1
        if not lines:
            raise GraithError("not_found", f"{name} is not in the file")
        if line not in lines:
            nearest = sorted(sorted(lines, key=lambda number: abs(number - line))[:5])
            hint = f"the nearest lines that have it are {', '.join(map(str, nearest))}"
            raise GraithError("not_found", f"{name} is not on line {line}", hint)
        last = re.search(r"(?:\.|::|->)(?=[\w$]+\Z)", name)
        return self.position(lines[line] + (last.end() if last else 0))

    def position(self, offset: int) -> Position:
        line = bisect.bisect_right(self._line_starts, offset) - 1
        return Position(line, len(_utf16(self.text[self._line_starts[line] : offset])) // 2)

    def offset(self, position: Position) -> int:
        """Convert a language server's line and column to an offset in the text.

        A position past the end of its line, or of the file, gives the offset of that end.
        """
        if (line := max(position.line, 0)) >= len(self._line_starts):
            return len(self.text)
        start, end = [*self._line_starts[line : line + 2], len(self.text)][:2]
        units = _utf16(self.text[start:end].rstrip("\r\n"))[: 2 * max(position.character, 0)]
        return start + len(units.decode("utf-16-le", "surrogatepass"))

    def word_at(self, position: Position) -> str:
        found = re.compile(r"[\w$]+").match(self.text, self.offset(position))
        return found[0] if found else ""

    def line_at(self, position: Position) -> tuple[int, str]:
        """Return the number and the text of the line at a position, numbered as the Read tool does."""
        offset = self.offset(position)
        start, end = self.text.rfind("\n", 0, offset) + 1, self.text.find("\n", offset)
        return self.text.count("\n", 0, offset) + 1, self.text[start : end if end >= 0 else None].strip()

    def edited(self, edits: list[TextEdit]) -> str:
        spans = [
            (self.offset(each.range.start), self.offset(each.range.end), each.new_text) for each in edits
        ]
        pieces, done = list[str](), 0
        for start, end, text in sorted(spans, key=lambda span: span[:2]):
            if not done <= start <= end:
                raise GraithError("language_server", "the server's edits overlap, so none was made")
            pieces += self.text[done:start], text
            done = end
        return "".join(pieces) + self.text[done:]


def _is_word(character: str) -> bool:
    return character.isalnum() or character in "_$"


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")
