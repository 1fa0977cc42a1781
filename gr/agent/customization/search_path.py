"""Finds skills, commands, named agents and output styles on their search paths.

If two have the same name, the one that is nearer to the working folder wins.
"""

import functools
import os
import re
from collections.abc import Callable, Container, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.customization.named_agents import BUILTIN_AGENTS, NamedAgent
from gr.agent.customization.plugins import PLUGIN_ROOT_VARIABLE, Plugin, find_plugins
from gr.agent.data_dir import config_folder
from gr.agent.options import AgentOptions
from gr.agent.workspace import AgentWorkspace, real_path
from protocol.config.load import did_you_mean
from protocol.errors import GraithError
from protocol.paths import tilde

MAX_FILES_PER_GLOB = 500  # This limit is for each glob in each folder.
SKILL_FILE = "SKILL.md"

_NESTED = ["*.md", "*/*.md", "*/*/*.md"]
_STYLES = {
    "default": "",
    "concise": "Answer in as few words as will do, with no preamble and no summary of what you did.",
    "explanatory": "As you work, explain why you chose each approach, and what is worth knowing of the code.",
}
_Item = TypeVar("_Item")


class SearchFolder(NamedTuple):
    """A folder in which to look for skills, commands, named agents or output styles."""

    folder: Path
    # A file that links out of this path is left out. For a folder in a repository, it is the repository.
    boundary: Path = Path("/")
    plugin: Plugin | None = None


class Customizations:
    """The skills, commands, named agents, output styles and plugins that are available to a run.

    Nothing is read until it is asked for. A faulty file is left out, with a warning.
    """

    def __init__(
        self,
        options: AgentOptions,
        workspace: AgentWorkspace,
        concealed: Callable[[str], bool],
        warn: Callable[[str], None],
        import_tools: Callable[[], None],
    ) -> None:
        self._import_tools = import_tools
        self._options = options
        self._workspace = workspace
        self._concealed = concealed
        self._warn = warn

    @functools.cached_property
    def plugins(self) -> list[Plugin]:
        return [] if self._options.bare else find_plugins(self._options.settings.plugins, self._warn)

    @functools.cached_property
    def skills(self) -> dict[str, MarkdownFile]:
        named = [] if self._options.bare else self._options.settings.skill_dirs
        search_path = [
            *self._search_path("skills"),
            *(SearchFolder(self._workspace.path(name)) for name in named),
        ]
        return self._load_all(search_path, [f"*/{SKILL_FILE}", "*.md"], lambda file: file)

    @functools.cached_property
    def commands(self) -> dict[str, MarkdownFile]:
        return self._load_all(self._search_path("commands"), _NESTED, lambda file: file, by_file=True)

    @property
    def slash_commands(self) -> dict[str, MarkdownFile]:
        """The commands and skills that the person can run as /NAME."""
        skills = {name: x for name, x in self.skills.items() if x.flag("user-invocable", True)}
        return self.commands | skills

    @functools.cached_property
    def named_agents(self) -> dict[str, NamedAgent]:
        self._import_tools()  # Whether a named agent may write depends on what its tools have declared.
        own = {each.name: each for each in BUILTIN_AGENTS}
        return own | self._load_all(self._search_path("agents"), _NESTED, NamedAgent.of)

    @functools.cached_property
    def styles(self) -> dict[str, MarkdownFile]:
        own = {name: MarkdownFile(name, body, {}) for name, body in _STYLES.items()}
        return own | self._load_all(self._search_path("output-styles"), ["*.md"], lambda file: file)

    def _search_path(self, kind: str) -> list[SearchFolder]:
        """Return the folders to search for one kind of file, such as "skills".

        The project's folders come first, then the person's, and then the plugins'.
        """
        if self._options.bare:
            return []
        folder, root = self._workspace.folder, self._workspace.root
        levels = [each for each in [folder, *folder.parents] if each.is_relative_to(root)]
        own = [config_folder(), Path.home() / ".agents", Path.home() / ".claude"]
        projects = [level / name for level in levels for name in (".graith", ".agents", ".claude")]
        key = "outputStyles" if kind == "output-styles" else kind
        return [
            *(SearchFolder(each / kind, root) for each in projects if each not in own),
            *(SearchFolder(each / kind) for each in own),
            *(
                SearchFolder(place, plugin=each)
                for each in self.plugins
                for place in each.paths_for(key, kind)
            ),
        ]

    def _load_all(
        self,
        search_path: list[SearchFolder],
        patterns: list[str],
        make: Callable[[MarkdownFile], _Item],
        by_file: bool = False,
    ) -> dict[str, _Item]:
        """Load the Markdown files that match `patterns`, and return what `make` builds from each, by name.

        If a file's name is taken, it is kept as GROUP:NAME, where GROUP is its plugin or subfolder. A file
        that has neither is dropped. With `by_file`, a `name` in the front matter is ignored.
        """
        found: dict[str, _Item] = {}
        seen: set[Path] = set()
        for search_folder in search_path:
            for path in _files(search_folder.folder, patterns):
                if path in seen:
                    continue
                seen.add(path)
                try:
                    file = self._load(path, search_folder, by_file)
                    if file.name in found and file.group:
                        file.name = f"{file.group}:{file.name}"
                    found.setdefault(file.name, make(file))
                except (GraithError, OSError, ValueError) as error:
                    self._warn(f"{tilde(path)} is left out: {error}")
        return found

    def _load(self, path: Path, search_folder: SearchFolder, by_file: bool) -> MarkdownFile:
        target = real_path(path)
        if (
            not target.is_relative_to(search_folder.boundary)
            or ".git" in target.parts
            or self._concealed(str(target))
        ):
            raise GraithError(
                "forbidden", "it leads out of the repository, or to a file that may not be read"
            )
        place = path.parent if path.name == SKILL_FILE else path.with_suffix("")
        file = MarkdownFile.read(_as_name(place.name), path)
        # A `name` with spaces or punctuation is only a title.
        if not by_file and _as_name(name := file.text("name")) == name:
            file.name = name or file.name
        folders = {"CLAUDE_SKILL_DIR": target.parent, "CLAUDE_PROJECT_DIR": self._workspace.root}
        if plugin := search_folder.plugin:
            file.group = _as_name(plugin.name)
            folders[PLUGIN_ROOT_VARIABLE] = plugin.folder
        elif search_folder.folder in place.parent.parents:
            file.group = _as_name(place.parent.name)
        for variable, folder in folders.items():
            file.body = file.body.replace(f"${{{variable}}}", str(folder))
        return file


def key_of(name: str, items: Container[str]) -> str:
    """Return `name` if it is in `items`, and otherwise `name` without any `GROUP:` prefix.

    Claude Code writes a skill or command as GROUP:NAME even where NAME is unambiguous.
    """
    return name if name in items else name.rpartition(":")[2]


def look_up(kind: str, name: str, items: dict[str, _Item]) -> _Item:
    """Look up an item by name, or raise an error that suggests the nearest name."""
    name = key_of(name, items)
    if name not in items:
        hint = did_you_mean(name, items) or (f"use one of {', '.join(items)}" if items else "")
        raise GraithError("not_found", f"there is no {kind} {name[:80]!r}", hint)
    return items[name]


def _as_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:64]


def _files(folder: Path, patterns: list[str]) -> Iterator[Path]:
    if os.path.isfile(folder):  # A plugin can name its files one by one.
        yield folder
        return
    # The other files in a skill's folder are not skills.
    if f"*/{SKILL_FILE}" in patterns and os.path.isfile(folder / SKILL_FILE):
        patterns = [SKILL_FILE, f"*/{SKILL_FILE}"]
    for pattern in patterns if os.access(folder, os.R_OK) else []:
        paths = sorted(islice(folder.glob(pattern), MAX_FILES_PER_GLOB))
        yield from (path for path in paths if os.path.isfile(path) and path.name.lower() != "readme.md")
