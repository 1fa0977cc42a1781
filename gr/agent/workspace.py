"""The folders that the agent works in, and the listing of their files."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from gr.agent import outside
from protocol.errors import GraithError
from protocol.git import try_git
from protocol.paths import tilde

_SKIPPED_FOLDERS = {".git", ".hg", ".venv", "node_modules", "__pycache__"}


def real_path(path: Path) -> Path:
    """Return the path with all its symbolic links resolved."""
    return Path(os.path.realpath(path))


def checkout_root(folder: Path) -> Path:
    """Return the top of the git checkout that holds `folder`, or `folder` if it is in none."""
    return next((each for each in [folder, *folder.parents] if os.path.exists(each / ".git")), folder)


class AgentWorkspace:
    """The agent's working folder, and any other folders that the person has added to it."""

    def __init__(self, folder: Path) -> None:
        self.folder = real_path(folder)
        self.added: list[Path] = []

    def add(self, name: str) -> None:
        if not (folder := real_path(self.path(name))).is_dir():
            hint = (
                f"in a sandbox, it first needs `gr sandbox allow {name} --write`"
                if outside.is_sandboxed()
                else ""
            )
            raise GraithError(
                "not_found", f"{name} is not a folder, so it cannot be added to the workspace", hint
            )
        self.added.append(folder)

    def path(self, name: str) -> Path:
        """Make a path absolute, from the working folder, and expand `~`.

        Symbolic links are kept, since a permission rule may match a link's own name. If the path goes through
        `..`, its folders are resolved.
        """
        path = self.folder / os.path.expanduser(name)
        return real_path(path.parent) / path.name if ".." in path.parts[:-1] else path

    def contains(self, path: Path) -> bool:
        """Whether the path, with its links resolved, is inside one of the workspace's folders."""
        return any(map(real_path(path).is_relative_to, [self.folder, *self.added]))

    def display_path(self, path: str | Path) -> str:
        """Shorten a path for display: relative to the working folder, or else with `~`."""
        name = str(path)
        return name.removeprefix(f"{self.folder}/") if name.startswith(f"{self.folder}/") else tilde(name)

    @functools.cached_property
    def root(self) -> Path:
        """The top of the git checkout, or the working folder if that is in no checkout."""
        return checkout_root(self.folder)

    @functools.cached_property
    def project(self) -> str:
        """The repository's path, which is the same from all its worktrees, or else the working folder."""
        if outside.is_sandboxed():  # A sandbox has a git folder of its own.
            return os.environ.get("GRAITH_REPO_PATH") or str(self.folder)
        common = try_git(self.folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        return common.strip().removesuffix("/.git") if common else str(self.folder)


def listed_files(folder: Path) -> Iterator[str]:
    """Yield the files below `folder` that git does not ignore, as relative paths.

    If git lists nothing there, as outside a repository or in an ignored folder, the folder is walked instead.
    """
    listing = try_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listing:
        yield from (os.path.relpath(path, folder) for path in files_below(folder))
        return
    for name in dict.fromkeys(listing.split("\0")[:-1]):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield name
        elif os.path.isdir(path) and not os.path.islink(path) and real_path(Path(path)) != real_path(folder):
            # The folder is a submodule.
            yield from (os.path.join(name, inner) for inner in listed_files(Path(path)))


def files_below(folder: Path) -> Iterator[str]:
    """Yield the files below `folder`, even ignored ones, but skip folders such as .git and node_modules."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        yield from (os.path.join(parent, name) for name in sorted(names))
