"""Read, Glob and Grep."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from gr.agent.context.contents import as_image, as_text, fingerprint, read_bytes
from gr.agent.permissions.policy import Access
from gr.agent.permissions.rules import glob_to_regex
from gr.agent.threads import in_thread
from gr.agent.tools.base import Bench, Output, Tool, about
from gr.agent.workspace import listed_files, real
from protocol.errors import GraithError
from protocol.text import counted

LONGEST_LINE = 2000
LONGEST_MATCH = 300
SEARCH_TIME = 30.0


class Read(Tool):
    """Read a text file, with line numbers, or look at an image."""

    file_path: str
    offset: Annotated[int, Meta(ge=0), about("The first line.")] = 1
    limit: Annotated[int, Meta(ge=1)] = 2000

    @property
    def subject(self) -> str:
        return self.file_path

    def access(self, bench: Bench) -> Access:
        return Access("read", [bench.workspace.path(self.file_path)])

    async def run(self, bench: Bench) -> Output:
        path = bench.workspace.path(self.file_path)
        data = await in_thread(lambda: read_bytes(path))
        if image := as_image(path, data):
            return Output(f"The image {self.file_path}:", display=image.media_type, images=[image])
        lines, first = as_text(path, data).removesuffix("\n").split("\n") if data else [], max(self.offset, 1)
        rows, room = list[str](), bench.outputs.page
        for number, line in enumerate(lines[first - 1 : first - 1 + self.limit], first):
            row = f"{number}\t{_cut(line, LONGEST_LINE)}"
            if (room := room - len(row) - 1) < 0 and rows:
                break
            rows.append(row)
        display = counted(len(rows), "line")
        if not rows or first + len(rows) <= len(lines):
            more = f" Go on with offset {first + len(rows)}." if rows else ""
            rows.append(f"[The file has {counted(len(lines), 'line')}.{more}]")
        return Output("\n".join(rows), display=display, seen=fingerprint(path, data))


class Glob(Tool):
    """List the files that match a pattern such as src/**/*.py, less those that git ignores. A pattern with no
    slash matches at any depth."""

    pattern: str
    path: Annotated[str, about("The folder to look in.")] = "."

    @property
    def subject(self) -> str:
        return self.pattern if self.path == "." else f"{self.pattern} in {self.path}"

    def access(self, bench: Bench) -> Access:
        return Access("read", [self._start(bench)[0]])

    async def run(self, bench: Bench) -> Output:
        found = await in_thread(lambda: sorted(_files(bench, *self._start(bench))))
        names = "\n".join(bench.workspace.show(Path(path)) for path in found)
        return Output(names or "No files match.", display=counted(len(found), "file"))

    def _start(self, bench: Bench) -> tuple[Path, str]:
        """A pattern may itself begin with the folder, even an absolute one."""
        fixed = re.sub(r"[^/]*(?:[*?{\[].*)?$", "", self.pattern, count=1, flags=re.S)
        if not fixed.startswith(("/", "~", "../")):
            return bench.workspace.path(self.path), self.pattern
        return bench.workspace.path(
            os.path.join(self.path, os.path.expanduser(fixed))
        ), f"./{self.pattern[len(fixed) :]}"


class Grep(Tool):
    """Search the text of files for a regular expression, less those that git ignores."""

    pattern: str
    path: Annotated[str, about("A folder or a file.")] = "."
    glob: Annotated[str, about("Only files that match, such as *.{ts,tsx}.")] = "*"
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    ignore_case: bool = False
    context: Annotated[int, Meta(ge=0, le=50), about("Lines around each match.")] = 0
    limit: Annotated[int, Meta(ge=1, le=10_000), about("Matches, or files.")] = 200

    @property
    def subject(self) -> str:
        return self.pattern if self.path == "." else f"{self.pattern} in {self.path}"

    def access(self, bench: Bench) -> Access:
        return Access("read", [bench.workspace.path(self.path)])

    async def run(self, bench: Bench) -> Output:
        return await in_thread(lambda: self._search(bench))

    def _search(self, bench: Bench) -> Output:
        rows, count, note = list[str](), 0, []
        try:
            for path, lines, hits in self._hits(bench):
                name, room = bench.workspace.show(Path(path)), self.limit - count
                count += len(hits) if self.output_mode == "content" else 1
                rows += self._rows(name, lines, hits, room) if room else []
                if count > self.limit:
                    note = [f"[Only the first {self.limit} are shown. Narrow the search, or raise limit.]"]
                    break
        except TimeoutError:
            note = [f"[The search was stopped after {SEARCH_TIME:g} s. Narrow it, or simplify the pattern.]"]
        return Output("\n".join(rows + note) or "No matches.", display=f"{min(count, self.limit)} found")

    def _hits(self, bench: Bench) -> Iterator[tuple[str, list[str], list[int]]]:
        import regex  # Unlike `re`, it can be given a time limit, and lets other threads run.

        try:
            pattern = regex.compile(self.pattern, regex.MULTILINE | (regex.IGNORECASE * self.ignore_case))
        except regex.error as error:
            raise GraithError("invalid", f"the pattern is not a regular expression ({error})") from None
        deadline = time.monotonic() + SEARCH_TIME

        def matches(text: str) -> bool:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            return bool(pattern.search(text, timeout=left, concurrent=len(text) > 1000 or None))

        for path in _files(bench, bench.workspace.path(self.path), self.glob):
            text = ""
            with contextlib.suppress(GraithError, OSError):
                text = as_text(Path(path), read_bytes(Path(path)))
            if text and matches(text):
                lines = text.removesuffix("\n").split("\n")
                if hits := [index for index, line in enumerate(lines) if matches(line)]:
                    yield path, lines, hits

    def _rows(self, name: str, lines: list[str], hits: list[int], room: int) -> list[str]:
        if self.output_mode != "content":
            return [f"{name}:{len(hits)}" if self.output_mode == "count" else name]
        matching = set(hits)
        shown = {near for hit in hits[:room] for near in range(hit - self.context, hit + self.context + 1)}
        return [
            (":" if index in matching else "-").join(
                [name, str(index + 1), _cut(lines[index], LONGEST_MATCH)]
            )
            for index in sorted(shown)
            if 0 <= index < len(lines)
        ]


def _files(bench: Bench, start: Path, glob: str) -> Iterator[str]:
    start = real(start)
    if not start.is_dir():
        start.stat()
        yield str(start)
        return
    wanted = re.compile(glob_to_regex(glob.removeprefix("./") if "/" in glob else f"**/{glob}"), re.S)
    for name in filter(wanted.fullmatch, listed_files(start)):
        path = os.path.join(start, name)
        leads_out = os.path.islink(path) and not bench.workspace.holds(Path(path))
        if not (leads_out or bench.policy.conceals(path)):
            yield path


def _cut(line: str, longest: int) -> str:
    return line if len(line) <= longest else f"{line[:longest]}[… {len(line) - longest} more characters]"
