"""The complete sandbox policy of one process, which every backend takes as its input."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.kernel.git_rules import GitFolder
from graithd.sandbox.settings import SandboxSettings


class Bind(NamedTuple):
    """A bind mount: the sandbox sees `source` at the path `target`.

    If `target` is below a granted path, it must exist.
    """

    source: str
    target: str
    writable: bool = False


class BrokeredGit(NamedTuple):
    """Read-only git folders in which the sandbox's supervisor writes for it. See `kernel/git_broker.py`."""

    folders: Sequence[GitFolder]
    program: str  # The path of a git that the sandbox cannot change.
    sequences: str  # The folder that the sandbox has at `git_rules.SEQUENCES`.


class PathGrants(NamedTuple):
    """The paths that one concern, such as a checkout, adds to a policy. See `SandboxPolicy`."""

    read: Sequence[str] = ()
    write: Sequence[str] = ()
    read_only: Sequence[str] = ()
    binds: Sequence[Bind] = ()
    private: Mapping[str, str] = {}
    aliases: Sequence[str] = ()
    links: Sequence[str] = ()
    git: BrokeredGit | None = None


class SandboxPolicy(NamedTuple):
    """The settings, paths and sockets that one sandboxed process is granted.

    The paths are real paths of files or folders. Grants add up, so a path in `read` can be written if it is
    below one in `write`. With namespaces, a path that passes through a symlink is not granted.
    """

    settings: SandboxSettings
    read: list[str]
    write: list[str]  # These paths can also be read.
    sockets: list[str]  # The process may connect to these Unix sockets, or to any in these folders.
    namespaces: bool = False  # If this is set, the launch fails where namespaces cannot be made.
    # The rest take namespaces.
    # These must exist, and cannot be changed even below a path in `write`. A mount is lost if its path is
    # replaced from outside, as git replaces its config, so name a folder rather than such a file.
    read_only: Sequence[str] = ()
    binds: Sequence[Bind] = ()
    # Each key, such as /tmp, is replaced with a folder of the sandbox's own, or for "" with a read-only one.
    private: Mapping[str, str] = {}
    aliases: Sequence[str] = ()  # These lead to granted paths through symlinks, which the sandbox also gets.
    first_port: int | None = None  # The session's ports are forwarded into a network namespace.
    links: Sequence[str] = ()  # These symlinks, below a path in `write`, cannot be replaced.
    git: BrokeredGit | None = None

    def with_grants(self, *grants: PathGrants) -> "SandboxPolicy":
        """Return this policy with more paths. Without namespaces it gets no private folders."""
        private = {path: source for each in grants for path, source in each.private.items()}
        return self._replace(
            read=[*self.read, *(path for each in grants for path in each.read)],
            write=[*self.write, *(path for each in grants for path in each.write)],
            read_only=[*self.read_only, *(path for each in grants for path in each.read_only)],
            binds=[*self.binds, *(bind for each in grants for bind in each.binds)],
            private={**self.private, **private} if self.namespaces else {},
            aliases=[*self.aliases, *(path for each in grants for path in each.aliases)],
            links=[*self.links, *(path for each in grants for path in each.links)],
            git=next((each.git for each in grants if each.git), self.git),
        )


def aliases_of(paths: Iterable[str | Path]) -> list[str]:
    """Return those of the paths that pass through a symlink."""
    return [path for path in dict.fromkeys(map(str, paths)) if path and os.path.realpath(path) != path]


def existing_paths(paths: Iterable[str | Path]) -> list[str]:
    """Return the real paths of those paths that exist, without duplicates."""
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.exists(path)))


def existing_sockets(paths: Iterable[str]) -> list[str]:
    """Return the real paths of those paths that are Unix sockets."""
    return existing_paths(path for path in paths if Path(path).is_socket())
