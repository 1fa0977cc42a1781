"""Finds the pages of each kind. Of two with one name, the nearer to the working folder counts."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from gr.agent.library import personas
from gr.agent.library.pages import Page
from gr.agent.library.personas import Persona
from gr.agent.library.plugins import ROOT, Plugin, plugins
from gr.agent.options import Options
from gr.agent.workspace import Workspace, real
from protocol.config.load import nearest
from protocol.errors import GraithError
from protocol.paths import default_config, tilde

MOST_PAGES = 500  # On one shelf.

_STYLES = {
    "default": "",
    "concise": "Answer in as few words as will do, with no preamble and no summary of what you did.",
    "explanatory": "As you work, explain why you chose each approach, and what is worth knowing of the code.",
}
_Item = TypeVar("_Item")


class Shelf(NamedTuple):
    folder: Path
    boundary: Path = Path("/")  # A repository's links must not lead out of it.


class Library:
    """Nothing is read until it is asked for. A file that is faulty is left out, with a warning."""

    def __init__(
        self,
        options: Options,
        workspace: Workspace,
        concealed: Callable[[str], bool],
        warn: Callable[[str], None],
    ) -> None:
        self._options = options
        self._workspace = workspace
        self._concealed = concealed
        self._warn = warn

    @functools.cached_property
    def plugins(self) -> list[Plugin]:
        return [] if self._options.bare else plugins(self._options.settings.plugins, self._warn)

    @functools.cached_property
    def skills(self) -> dict[str, Page]:
        named = [] if self._options.bare else self._options.settings.skill_dirs
        shelves = [*self._shelves("skills"), *(Shelf(self._workspace.path(name)) for name in named)]
        return self._found(shelves, ["*/SKILL.md", "*.md"], lambda page: page)

    @functools.cached_property
    def commands(self) -> dict[str, Page]:
        return self._found(self._shelves("commands"), ["*.md", "*/*.md"], lambda page: page)

    @property
    def typeable(self) -> dict[str, Page]:
        """What the person can run as /NAME."""
        skills = {name: x for name, x in self.skills.items() if x.text("user-invocable").lower() != "false"}
        return self.commands | skills

    @functools.cached_property
    def personas(self) -> dict[str, Persona]:
        own = {each.name: each for each in personas.OWN}
        return own | self._found(self._shelves("agents"), ["*.md", "*/*.md"], Persona.of)

    @functools.cached_property
    def styles(self) -> dict[str, Page]:
        own = {name: Page(name, body, {}) for name, body in _STYLES.items()}
        return own | self._found(self._shelves("output-styles"), ["*.md"], lambda page: page)

    def _shelves(self, kind: str) -> list[Shelf]:
        if self._options.bare:
            return []
        folder, root = self._workspace.folder, self._workspace.root
        levels = [each for each in [folder, *folder.parents] if each.is_relative_to(root)]
        own = [default_config().parent, Path.home() / ".agents", Path.home() / ".claude"]
        projects = [level / name for level in levels for name in (".graith", ".agents", ".claude")]
        return [
            *(Shelf(each / kind, root) for each in projects if each not in own),
            *(Shelf(each / kind) for each in [*own, *(plugin.folder for plugin in self.plugins)]),
        ]

    def _found(
        self, shelves: list[Shelf], patterns: list[str], make: Callable[[Page], _Item]
    ) -> dict[str, _Item]:
        found: dict[str, _Item] = {}
        for shelf in shelves:
            for path in _files(shelf.folder, patterns):
                try:
                    page = self._page(path, shelf)
                    found.setdefault(page.name, make(page))
                except (GraithError, OSError, ValueError) as error:
                    self._warn(f"{tilde(path)} is left out: {error}")
        return found

    def _page(self, path: Path, shelf: Shelf) -> Page:
        target = real(path)
        if (
            not target.is_relative_to(shelf.boundary)
            or ".git" in target.parts
            or self._concealed(str(target))
        ):
            raise GraithError(
                "forbidden", "it leads out of the repository, or to a file that may not be read"
            )
        page = Page.read(path.parent.name if path.name == "SKILL.md" else path.stem, path)
        page.name = re.sub(r"[^\w-]+", "-", page.text("name") or page.name)[:64]
        for plugin in self.plugins:
            if path.is_relative_to(plugin.folder):
                page.body = page.body.replace(f"${{{ROOT}}}", str(plugin.folder))
        return page


def named(kind: str, name: str, items: dict[str, _Item]) -> _Item:
    if name not in items:
        hint = nearest(name, items) or (f"use one of {', '.join(items)}" if items else "")
        raise GraithError("not_found", f"there is no {kind} {name[:80]!r}", hint)
    return items[name]


def _files(folder: Path, patterns: list[str]) -> Iterator[Path]:
    for pattern in patterns if os.access(folder, os.R_OK) else []:
        paths = sorted(islice(folder.glob(pattern), MOST_PAGES))
        yield from (path for path in paths if os.path.isfile(path) and path.name.lower() != "readme.md")
