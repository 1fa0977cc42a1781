"""Stages edits to files in memory, and then writes them all together."""

import contextlib
import difflib
import errno
import os
import re
import stat
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from gr.agent.context.contents import fingerprint, read_bytes
from gr.agent.tools.base import ToolContext, ToolOutput
from gr.agent.workspace import real_path
from protocol.errors import GraithError
from protocol.files import replacing

BOM = "\ufeff"
CONTEXT_LINES = 2
MAX_DIFF_LINES = 5000  # difflib can take minutes to compare many more lines than this.

_NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass
class StagedFile:
    """A file's text before and after the staged edits. None means that the file does not exist.

    The text keeps the file's own line endings, and holds bytes that are not UTF-8 as surrogates.
    """

    before: str | None
    text: str | None
    bom: str = ""
    mode: int | None = None
    executable: bool | None = None  # None leaves the file's execute permission as it is.

    @property
    def newline(self) -> str:
        """The line ending that most of the file's lines had."""
        text = self.before or ""
        return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"

    def with_own_newlines(self, text: str) -> str:
        return re.sub(r"\r?\n", self.newline, text) if "\n" in (self.before or "") else text


class StagedChanges:
    """The edits that one tool call makes to any number of files, held in memory until `write`."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._files: dict[Path, StagedFile] = {}

    @property
    def paths(self) -> set[Path]:
        """The real paths of all the files that `open` has loaded, whether or not they were changed."""
        return set(self._files)

    def open(self, name: str, must_exist: bool = True, must_be_read: bool = False) -> StagedFile:
        """Return the in-memory copy of the file `name`. To edit the file, set the copy's `text`.

        Raise if the file has changed on disk since the model read it, or with `must_be_read`, if it has
        content that the model has not read.
        """
        if name.endswith("/"):
            raise GraithError("invalid", f"{name} names a folder, and no file")
        path = real_path(self._context.workspace.path(name))
        if path not in self._files:
            self._files[path] = self._load(path, name, must_be_read)
        if must_exist and self._files[path].text is None:
            raise GraithError("not_found", f"{name} does not exist")
        return self._files[path]

    def remove(self, name: str) -> None:
        # Edits follow a link, so this would delete the link's target.
        if self._context.workspace.path(name).is_symlink():
            raise GraithError("invalid", f"{name} is a symbolic link", "move or remove it with Bash")
        self.open(name).text = None

    def diff(self) -> str:
        return "\n".join(
            _diff(self._context.workspace.display_path(path), file) for path, file in self._changed().items()
        )

    def write(self) -> ToolOutput:
        """Write the edits to disk, delete the files that were removed, and return the tool call's output.

        Every file is written under a temporary name before any is replaced, so a full disk or a read-only
        folder changes none of them.
        """
        if not (changed := self._changed()):
            return ToolOutput("Nothing changed: the text is the same, and a file keeps its own line ends.")
        drafts, seen = dict[Path, Path](), dict[str, str]()
        with contextlib.ExitStack() as replacements:
            for path, file in changed.items():
                if file.text is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    drafts[path] = replacements.enter_context(replacing(path))
                    drafts[path].write_bytes(data := (file.bom + file.text).encode(errors="surrogateescape"))
                    drafts[path].chmod(_mode(file, drafts[path]))
                    seen |= fingerprint(path, data)
            if folder := next(filter(Path.is_dir, drafts), None):
                raise GraithError(
                    "invalid", f"nothing was changed; {folder} would be both a file and a folder"
                )
        for path in changed.keys() - drafts.keys():
            path.unlink()
        done = (
            f"{'Deleted' if file.text is None else 'Created' if file.before is None else 'Changed'}"
            f" {self._context.workspace.display_path(path)}"
            for path, file in changed.items()
        )
        return ToolOutput("\n".join(done), display=self.diff(), seen=seen, written=list(drafts))

    def _changed(self) -> dict[Path, StagedFile]:
        changed = {
            path: file
            for path, file in self._files.items()
            if file.text != file.before or file.executable is not None
        }
        for path, file in changed.items():
            added = set(file.text or "") - set(file.before or "")
            if _NOT_UTF8.search(file.before or "") and not "".join(added).isascii():
                cause = f"{path.name} is not UTF-8, so this would mix two encodings or lose characters"
                raise GraithError("invalid", cause, "edit only its ASCII parts, or convert it with iconv")
        return changed

    def _load(self, path: Path, name: str, must_be_read: bool) -> StagedFile:
        if not path.exists():
            return StagedFile(None, None)
        data = read_bytes(path)
        if not os.access(path, os.W_OK):  # A rename would replace a read-only file without complaint.
            raise PermissionError(errno.EACCES, "the file is read-only", name)
        [(key, digest)] = fingerprint(path, data).items()
        seen = self._context.conversation.seen.get(key)
        if seen not in (None, digest):
            raise GraithError("stale", f"{name} has changed since you read it", "read it again")
        if must_be_read and data and not seen:
            raise GraithError("unread", f"{name} exists, and you have not read it", "read it first")
        text, mode = data.decode(errors="surrogateescape"), stat.S_IMODE(path.stat().st_mode)
        return StagedFile(
            text.removeprefix(BOM), text.removeprefix(BOM), BOM if text.startswith(BOM) else "", mode
        )


def _mode(file: StagedFile, draft: Path) -> int:
    mode = stat.S_IMODE(draft.stat().st_mode) if file.mode is None else file.mode
    if file.executable is None:
        return mode
    return mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111


def _diff(name: str, file: StagedFile) -> str:
    before, after = (re.split(r"\r?\n", text) if text else [""] for text in (file.before, file.text))
    before, after = (lines if lines[-1] else lines[:-1] for lines in (before, after))
    head = [
        f"--- {'/dev/null' if file.before is None else name}",
        f"+++ {'/dev/null' if file.text is None else name}",
    ]
    same = _skippable_lines(before, after)
    before, after = before[same:], after[same:]
    if tail := _skippable_lines(before[::-1], after[::-1]):
        before, after = before[:-tail], after[:-tail]
    if min(len(before), len(after)) > MAX_DIFF_LINES:
        hunks = [
            f"@@ -1,{len(before)} +1,{len(after)} @@",
            *(f"-{x}" for x in before),
            *(f"+{x}" for x in after),
        ]
    else:
        hunks = [*difflib.unified_diff(before, after, lineterm="", n=CONTEXT_LINES)][2:]

    def renumbered(line: str) -> str:
        return (
            re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + same), line) if line.startswith("@@") else line
        )

    return "\n".join([*head, *map(renumbered, hunks)]).encode(errors="replace").decode()


def _skippable_lines(before: list[str], after: list[str]) -> int:
    """Count the leading lines that `before` and `after` share, less those that a diff needs as context."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
    return max(len([*same]) - CONTEXT_LINES, 0)
