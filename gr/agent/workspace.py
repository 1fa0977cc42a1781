"""The folders that the agent works in."""

import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from protocol.errors import GraithError
from protocol.paths import tilde

# A repository can hold a bare one as plain files, with a config that names programs for git to run.
CAUTIOUS_GIT = {"GIT_CONFIG_PARAMETERS": "'safe.bareRepository=explicit' 'core.fsmonitor=false'"}

_NOT_THE_PROJECTS = {".git", ".hg", ".venv", "node_modules", "__pycache__"}


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = real(folder)
        self.added: list[Path] = []

    def add(self, name: str) -> None:
        if not (folder := real(self.path(name))).is_dir():
            raise GraithError("not_found", f"{name} is not a folder, so it cannot be added to the workspace")
        self.added.append(folder)

    def path(self, name: str) -> Path:
        """Symbolic links stay as they are, since a link's own name may matter too."""
        path = self.folder / os.path.expanduser(name)
        return real(path.parent) / path.name if ".." in path.parts[:-1] else path

    def holds(self, path: Path) -> bool:
        return any(map(real(path).is_relative_to, [self.folder, *self.added]))

    def show(self, path: str | Path) -> str:
        name = str(path)
        return name.removeprefix(f"{self.folder}/") if name.startswith(f"{self.folder}/") else tilde(name)

    @functools.cached_property
    def root(self) -> Path:
        """The top of the git checkout. Outside one, the folder itself."""
        tops = (folder for folder in [self.folder, *self.folder.parents] if os.path.exists(folder / ".git"))
        return next(tops, self.folder)

    @functools.cached_property
    def project(self) -> str:
        """The same for all the worktrees of a repository."""
        common = git(self.folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        return common.strip().removesuffix("/.git") if common else str(self.folder)


def git(folder: Path, *args: str) -> str | None:
    """None if it fails, as it does outside a repository."""
    done = subprocess.run(
        ["git", "--no-optional-locks", "-C", folder, *args],
        env=os.environ | CAUTIOUS_GIT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return None if done.returncode else os.fsdecode(done.stdout)


def listed_files(folder: Path) -> Iterator[str]:
    """Relative to `folder`, less what git ignores. An ignored folder that is named outright is listed."""
    listing = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listing:
        yield from (os.path.relpath(path, folder) for path in files_below(folder))
        return
    for name in dict.fromkeys(listing.split("\0")[:-1]):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield name
        elif os.path.isdir(path) and not os.path.islink(path) and real(Path(path)) != real(folder):
            yield from (os.path.join(name, inner) for inner in listed_files(Path(path)))  # A submodule.


def files_below(folder: Path) -> Iterator[str]:
    """Also those that git ignores, but not its own, nor installed packages."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _NOT_THE_PROJECTS)
        yield from (os.path.join(parent, name) for name in sorted(names))
