"""Defines what `gr init`'s module for each language reads and returns: committed files, and commands."""

import fnmatch
import json
import posixpath
import re
import shlex
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from protocol.errors import GraithError

MAX_DEPTH = 2
_NOT_THE_PROJECT = re.compile(
    r"(^|/)(\.[^/]*|node_modules|vendor|third[-_]?party|examples?|samples?|templates?|docs?|tests?"
    r"|testdata|(__)?fixtures(__)?|fuzz|benchmarks?)/"
)

_Manifest = TypeVar("_Manifest")


@dataclass
class ProjectRecipe:
    """The `setup` and `check` commands for one project of a repository. They run from the checkout's top."""

    label: str
    folder: str
    setup: list[str]
    check: list[str]
    inputs: list[str]  # Patterns for `setup_inputs`.
    generated: list[str] = field(default_factory=list)  # The paths that the commands create in the folder.


@dataclass
class CommittedFiles:
    """The files of the last commit. Uncommitted files do not count, since a new checkout lacks them."""

    paths: set[str]
    contents: dict[str, bytes]  # Only the manifests are read.

    def has(self, folder: str, name: str) -> bool:
        return posixpath.join(folder, name) in self.paths

    def below(self, folder: str, *patterns: str) -> list[str]:
        """Return the paths below `folder` that match a pattern, relative to it.

        A `*` also matches slashes.
        """
        prefix = posixpath.join(folder, "")
        inside = [path.removeprefix(prefix) for path in self.paths if path.startswith(prefix)]
        return sorted({path for pattern in patterns for path in fnmatch.filter(inside, pattern)})

    def folders_with(self, *names: str) -> list[str]:
        found = (path for path in self.below("", *at_any_depth(*names)) if not _NOT_THE_PROJECT.search(path))
        return sorted({posixpath.dirname(path) for path in found})

    def projects(self, manifests: list[str], locks: list[str]) -> list[str]:
        """Return the folders of the repository's projects: those that have one of the files `manifests`.

        Only folders up to `MAX_DEPTH` deep are looked at. A folder inside another project counts only if it
        has one of the lock files `locks`. Otherwise it is taken for a member of that project's workspace.
        """
        folders = [folder for folder in self.folders_with(*manifests) if folder.count("/") < MAX_DEPTH]
        return [
            folder
            for folder in folders
            if any(self.has(folder, lock) for lock in locks)
            or not any(is_below(folder, other) for other in folders)
        ]

    def text(self, folder: str, name: str) -> str:
        return self.contents.get(posixpath.join(folder, name), b"").decode("utf-8-sig", errors="replace")

    def toml(self, folder: str, name: str, kind: type[_Manifest]) -> _Manifest:
        return self._parse(folder, name, tomllib.loads, kind)

    def json(self, folder: str, name: str, kind: type[_Manifest]) -> _Manifest:
        return self._parse(folder, name, json.loads, kind)

    def _parse(self, folder: str, name: str, load: Callable[[str], Any], kind: type[_Manifest]) -> _Manifest:
        try:
            return msgspec.convert(load(text) if (text := self.text(folder, name)) else {}, kind)
        except (ValueError, msgspec.ValidationError) as error:
            cause = f"the committed {posixpath.join(folder, name)} cannot be read ({error})"
            raise GraithError("invalid", cause, "correct it, and commit that") from None


def is_below(folder: str, other: str) -> bool:
    return folder != other and folder.startswith(posixpath.join(other, ""))


def at_any_depth(*names: str) -> list[str]:
    return [pattern for name in names for pattern in ([name] if name[0] == "*" else [name, f"*/{name}"])]


def in_folder(folder: str, *commands: str) -> list[str]:
    return [f"(cd {shlex.quote('./' + folder)} && {each})" if folder else each for each in commands]
