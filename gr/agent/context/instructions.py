"""Loads instruction files (AGENTS.md and CLAUDE.md) for the system prompt and for subfolders."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gr.agent.data_dir import config_folder
from gr.agent.workspace import AgentWorkspace, real_path

MAX_INSTRUCTION_BYTES = 32 << 10
MAX_INCLUDE_BYTES = 40_000
MAX_INCLUDE_DEPTH = 10

_OVERRIDE = "AGENTS.override.md"
_NAMES = "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(?:.*?\n)??---[ \t]*(?:\n|\Z)", re.S)
_FENCE_OR_INCLUDE = re.compile(r"^```.*?^```|^@include +([^\n]+?) *$", re.M | re.S)


class Instructions:
    """Finds the AGENTS.md and CLAUDE.md files that apply, and remembers which the model has been shown.

    `for_system_prompt` has the text of the person's own files, and of those from the top of the repository
    down to the working folder.
    """

    def __init__(self, workspace: AgentWorkspace, concealed: Callable[[str], bool], enabled: bool) -> None:
        self._workspace = workspace
        self._concealed = concealed
        self._enabled = enabled
        self._shown: set[tuple[Path, str]] = set()  # Each entry is a folder, and a text that applies to it.
        self.files: list[Path] = []
        personal = [config_folder(), Path.home() / ".claude"]
        found = [each for folder in personal for each in self._found_in(folder, folder, trusted=True)]
        self.for_system_prompt = self._format_unseen([*found, *self._found_down_to(workspace.folder)])
        self._in_system_prompt = set(self._shown)

    def new_for(self, paths: list[Path]) -> str:
        """Return the text of the instruction files that apply to `paths`, and that the model has not seen.

        They count as seen from now on, so the caller must show them. A file that has changed is new again.
        """
        folders = [path if path.is_dir() else path.parent for path in map(real_path, paths)]
        return self._format_unseen([each for folder in folders for each in self._found_down_to(folder)])

    def forget_nested(self) -> None:
        """Treat the instruction files that are not in the system prompt as unseen by the model.

        Call this after a compaction, which removes their text from the conversation.
        """
        self._shown = set(self._in_system_prompt)

    def _found_down_to(self, folder: Path) -> Iterator[tuple[Path, str]]:
        root = self._workspace.root
        for each in reversed([folder, *folder.parents]):
            if each.is_relative_to(root):
                yield from self._found_in(each, root, trusted=False)

    def _found_in(self, folder: Path, boundary: Path, trusted: bool) -> Iterator[tuple[Path, str]]:
        """Yield the path and the text of each instruction file, such as AGENTS.md, in one folder.

        The person's own (`trusted`) files may be links into their dotfiles. Any other is skipped if it is a
        link that leads out of `boundary`.
        """
        for name in [_OVERRIDE] if os.path.isfile(folder / _OVERRIDE) else _NAMES:
            path = folder / name
            if self._enabled and self._is_usable(path, Path("/") if trusted else boundary):
                with contextlib.suppress(PermissionError):  # A sandbox may forbid reading it.
                    yield path, self._expanded(path, boundary, [real_path(path)])

    def _is_usable(self, path: Path, boundary: Path) -> bool:
        inside = real_path(path).is_relative_to(real_path(boundary)) and ".git" not in real_path(path).parts
        return (
            inside
            and os.path.isfile(path)
            and os.access(path, os.R_OK)
            and not self._concealed(str(real_path(path)))
        )

    def _expanded(self, path: Path, boundary: Path, chain: list[Path]) -> str:
        """Read a file without its front matter, and replace each `@include` line with the file it names."""
        room = 2 * MAX_INSTRUCTION_BYTES  # This bounds files that include one another many times over.

        def include(found: re.Match[str]) -> str:
            nonlocal room
            if not found[1]:
                return found[0]
            target = path.parent / os.path.expanduser(found[1].replace("\0", ""))
            if not self._is_usable(target, boundary):
                return f"<!-- {found[1]} is not included: it is missing, secret or out of bounds -->"
            if real_path(target) in chain or len(chain) > MAX_INCLUDE_DEPTH:
                return f"<!-- {found[1]} is not included: it includes itself, or is nested too deeply -->"
            if target.stat().st_size > MAX_INCLUDE_BYTES or room < 0:
                return f"<!-- {found[1]} is not included: it is too large -->"
            room -= len(text := self._expanded(target, boundary, [*chain, real_path(target)]))
            return text

        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _FENCE_OR_INCLUDE.sub(
                include, _FRONT_MATTER.sub("", file.read(2 * MAX_INSTRUCTION_BYTES))
            ).strip()

    def _format_unseen(self, found: list[tuple[Path, str]]) -> str:
        """Join the instruction files that the model has not seen into one text, and record them as seen.

        What exceeds `MAX_INSTRUCTION_BYTES` in all is cut off.
        """
        blocks, room = [], MAX_INSTRUCTION_BYTES
        for path, text in found:
            folder = path.parent.parent if path.parent.name == ".claude" else path.parent
            if not text or any((each, text) in self._shown for each in [folder, *folder.parents]):
                continue
            self._shown.add((folder, text))
            self.files = list(dict.fromkeys([*self.files, path]))
            if len(data := text.encode()) > room:
                text = (
                    data[: max(room, 0)].decode(errors="ignore") + "\n(Cut off. Read the file for the rest.)"
                )
            blocks.append(f"Instructions from: {path}\n{text.lstrip()}")
            room -= len(data)
        return "\n\n".join(blocks)
