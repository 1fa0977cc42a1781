"""The Glob and Grep tools, which find files by name and by content."""

import os
import re
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from gr.agent.context.contents import as_text, read_bytes
from gr.agent.context.excerpts import truncate_line
from gr.agent.globs import glob_to_regex, split_glob
from gr.agent.permissions.policy import Access
from gr.agent.threads import in_thread
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from gr.agent.workspace import listed_files, real_path
from protocol.errors import GraithError
from protocol.text import counted

MAX_MATCH_LENGTH = 300
SEARCH_TIMEOUT = 30.0


class _Search(Tool):
    effect = "read"

    pattern: str
    path: Annotated[str, about("The folder to look in.")] = "."

    @property
    def file_glob(self) -> str:
        """The glob that a file's path must match to be listed or searched."""
        raise NotImplementedError

    @property
    def subject(self) -> str:
        return self.pattern if self.path == "." else f"{self.pattern} in {self.path}"

    def access(self, context: ToolContext) -> Access:
        return Access("read", [self._start(context)[0]])

    def _start(self, context: ToolContext) -> tuple[Path, str]:
        """Return the folder to search, and the glob relative to it.

        A glob may itself begin with folders, and those may repeat the `path` argument.
        """
        fixed, rest = split_glob(os.path.expanduser(self.file_glob))
        if not fixed or fixed.startswith("!") or "," in fixed:
            return context.workspace.path(self.path), self.file_glob
        inside, alone = context.workspace.path(os.path.join(self.path, fixed)), context.workspace.path(fixed)
        return inside if inside.exists() or not alone.exists() else alone, f"./{rest or '**'}"

    def _files(self, context: ToolContext) -> Iterator[str]:
        """Yield the matching files, except for secrets, denied files and links out of the workspace."""
        start, glob = self._start(context)
        if not (start := real_path(start)).is_dir():
            context.workspace.path(self.path).stat()
            yield from [str(start)] if start.exists() else []
            return
        unwanted, glob = glob.startswith("!"), glob.removeprefix("!") or "*"
        if glob.endswith("/"):
            glob += "**"
        # The braces let commas separate several globs.
        choices = glob_to_regex(f"{{{glob.removeprefix('./')}}}")
        matches = re.compile(choices if "/" in glob else f"(?:.*/)?{choices}", re.S).fullmatch
        named = (name for name in listed_files(start) if bool(matches(name)) != unwanted)
        for path in (os.path.join(start, name) for name in named):
            leads_out = os.path.islink(path) and not context.workspace.contains(Path(path))
            if not (leads_out or context.policy.conceals(path)):
                yield path


class Glob(_Search):
    """List the files that match a pattern such as src/**/*.py, less those that git ignores. A pattern with no
    slash matches at any depth."""

    shown_as = "search"
    denied_with = ()  # It shows the names of files, and nothing that is in them.

    @property
    def file_glob(self) -> str:
        return self.pattern

    async def run(self, context: ToolContext) -> ToolOutput:
        found = await in_thread(lambda: sorted(map(context.workspace.display_path, self._files(context))))
        return ToolOutput("\n".join(found) or "No files match.", display=counted(len(found), "file"))


class Grep(_Search):
    """Search a folder or a file for a regular expression, less what git ignores."""

    shown_as = "search"

    glob: Annotated[str, about("Only files that match, such as *.{ts,tsx}.")] = "*"
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    ignore_case: bool = False
    context: Annotated[int, Meta(ge=0, le=50), about("Lines around each match.")] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000), about("Matches, or files.")] = 200

    synonyms = {
        "-i": "ignore_case",
        "head_limit": "limit",
        "-n": None,
        **dict.fromkeys(["-A", "-B", "-C"], "context"),
    }

    @property
    def file_glob(self) -> str:
        return self.glob

    async def run(self, context: ToolContext) -> ToolOutput:
        return await in_thread(lambda: self._search(context))

    def _search(self, context: ToolContext) -> ToolOutput:
        matcher, rows, count, note = _Matcher(self.pattern, self.ignore_case), list[str](), 0, []
        max_hits = 1 if self.output_mode == "files_with_matches" else None
        try:
            for path in self._files(context):
                if hits := dict(islice(matcher.hits(text := _text_of(path)), max_hits)):
                    room = self.limit - count
                    count += len(hits) if self.output_mode == "content" else 1
                    if room:
                        rows += self._rows(context.workspace.display_path(path), text, hits, room)
                if count > self.limit:
                    note = [f"[Only the first {self.limit} are shown. Narrow the search, or raise limit.]"]
                    break
        except TimeoutError:
            note = [
                f"[The search was stopped after {SEARCH_TIMEOUT:g} s. Narrow it, or simplify the pattern.]"
            ]
        return ToolOutput("\n".join(rows + note) or "No matches.", display=f"{min(count, self.limit)} found")

    def _rows(self, name: str, text: str, hits: dict[int, int], room: int) -> list[str]:
        if self.output_mode != "content":
            return [f"{name}:{len(hits)}" if self.output_mode == "count" else name]
        lines, rows = text.removesuffix("\n").split("\n"), []
        shown = {
            near for hit in islice(hits, room) for near in range(hit - self.context, hit + self.context + 1)
        }
        for index in sorted(shown.intersection(range(len(lines)))):
            skipped = max(hits.get(index, 0) - MAX_MATCH_LENGTH // 2, 0)
            line = f"[…]{lines[index][skipped:]}" if skipped else lines[index]
            rows.append(
                (":" if index in hits else "-").join(
                    [name, str(index + 1), truncate_line(line, MAX_MATCH_LENGTH)]
                )
            )
        return rows


class _Matcher:
    def __init__(self, pattern: str, ignore_case: bool) -> None:
        import regex  # Unlike `re`, this module takes a time limit, and lets other threads run.

        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
        except regex.error as error:
            raise GraithError("invalid", f"the pattern is not a regular expression ({error})") from None
        self._crosses_lines = bool(re.search(r"\n|(?<!\^)\\n|\(\?s", pattern))
        self._deadline = time.monotonic() + SEARCH_TIMEOUT

    def hits(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the line index and the column of the first match that begins on each line."""
        index = start = 0
        while start < len(text) and (found := self._search(text, start, len(text))):
            index += text.count("\n", start, found[0])
            start = text.rfind("\n", 0, found[0]) + 1
            end = stop if (stop := text.find("\n", found[0])) >= 0 else len(text)
            # `\s` and `[^x]` match newlines too, but only a pattern that names a newline may span lines.
            if start < len(text) and (
                found[1] <= end or self._crosses_lines or self._search(text, start, end)
            ):
                yield index, found[0] - start
            index, start = index + 1, end + 1

    def _search(self, text: str, start: int, end: int) -> tuple[int, int] | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        found = self._pattern.search(text, start, end, timeout=left)
        return found.span() if found else None


def _text_of(path: str) -> str:
    try:
        return as_text(path, read_bytes(path))
    except (GraithError, OSError):
        return ""
