"""Decides which files are saved for `/rewind`. Git only lists them, so no conversion or filter runs."""

import functools
import os
import stat
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gr.agent.data_dir import agent_home
from gr.agent.extensions.checkpoints.git_blobs import blob_ids_in_head
from gr.agent.workspace import AgentWorkspace, real_path
from protocol.errors import GraithError
from protocol.git import try_git
from protocol.paths import tilde

MAX_FILE_BYTES = 20 << 20
# A file that changed within this many nanoseconds is always read again, since a second change within one tick
# of a coarse clock would leave its timestamps the same.
RECENT_CHANGE_NS = 2_000_000_000

_SKIPPED_FOLDERS = {".hg", ".venv", "venv", "node_modules", "__pycache__"}


class TreeLimit(NamedTuple):
    files: int
    mebibytes: int


GIT_LIMIT, NON_GIT_LIMIT = TreeLimit(200_000, 2048), TreeLimit(5_000, 200)


class ListedFile(NamedTuple):
    stamp: int  # This hash changes whenever the file or its version in HEAD does. 0 means unknown.
    head_digest: bytes  # The id of the blob that HEAD has at this path.


class TreeListing(NamedTuple):
    files: dict[str, ListedFile]
    skipped: set[str]  # These files and folders exist, but are neither saved nor restored.


class CheckpointTree:
    """The files that checkpoints cover: the repository's, or the working folder's outside a repository.

    A repository that contains the home folder, such as one of dotfiles, does not count.
    """

    def __init__(self, workspace: AgentWorkspace) -> None:
        self.folder = workspace.folder
        # A repository of dotfiles does not make a project of the whole home.
        self._in_git = (workspace.root / ".git").exists() and not _contains_home(workspace.root)
        self.root = workspace.root if self._in_git else workspace.folder

    def listing(self) -> TreeListing:
        """List the files that a checkpoint saves, and the paths that it skips, such as ignored files.

        Raise an error if there are too many files or bytes, or if the root contains the home folder.
        """
        if _contains_home(self.root):
            raise GraithError(
                "unfit", f"{tilde(self.root)} contains your whole home folder", "work in a project's folder"
            )
        limit, skipped = GIT_LIMIT if self._in_git else NON_GIT_LIMIT, set[str]()
        names = [
            *islice(self._list_with_git(skipped) if self._in_git else self._walk(skipped), limit.files + 1)
        ]
        if len(names) > limit.files:
            raise self._too_large(f"{limit.files:,} files")
        files, size, settled = {}, 0, time.time_ns() - RECENT_CHANGE_NS
        in_head = blob_ids_in_head(self.root) if self._in_git else {}
        root, data_dir = f"{self.root}/", f"{real_path(agent_home())}/"
        is_symlink_free = functools.cache(self.is_symlink_free)
        for name in names:
            try:
                status = os.lstat(root + name)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                skipped.add(name)
                continue
            if not is_symlink_free(name.rpartition("/")[0]) or (root + name).startswith(data_dir):
                continue
            if (
                stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
                and status.st_size <= MAX_FILE_BYTES
            ):
                digest, changed = in_head.get(name, b""), status.st_ctime_ns
                identity = status.st_ino, status.st_size, status.st_mtime_ns, changed, int.from_bytes(digest)
                files[name] = ListedFile(hash(identity) if changed < settled else 0, digest)
                size += status.st_size
            elif not stat.S_ISDIR(status.st_mode) or os.path.lexists(f"{root}{name}/.git"):
                skipped.add(name)
        if size > limit.mebibytes << 20:
            raise self._too_large(f"{limit.mebibytes:,} MiB")
        return TreeListing(files, skipped)

    def is_symlink_free(self, folder: str) -> bool:
        """Whether the path to a folder is free of symbolic links, which could lead out of the tree."""
        return real_path(self.root / folder) == self.root / folder

    def read(self, name: str) -> tuple[int, bytes]:
        """Return a file's mode and content. The content of a symbolic link is its target."""
        path = f"{self.root}/{name}"
        if stat.S_ISLNK(mode := os.lstat(path).st_mode):
            return stat.S_IFLNK, os.fsencode(os.readlink(path))
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return mode, file.read()

    def _list_with_git(self, skipped: set[str]) -> Iterator[str]:
        # Git also lists a folder that has only ignored files, though no rule ignores the folder itself.
        ignored = self._ls_files("--others", "--ignored", "--directory")
        skipped |= set(ignored) - {name.rpartition("/")[0] for name in ignored}
        yield from dict.fromkeys(self._ls_files("--cached", "--others"))

    def _ls_files(self, *options: str) -> list[str]:
        if (listing := try_git(self.root, "ls-files", "-z", "--exclude-standard", *options)) is None:
            raise GraithError("git", f"git cannot list the files of {tilde(self.root)}", "see `git status`")
        return [name.removesuffix("/") for name in listing.split("\0")[:-1]]

    def _walk(self, skipped: set[str], folder: str = "") -> Iterator[str]:
        for entry in [*os.scandir(self.root / folder)]:
            name = folder + entry.name
            if not entry.is_dir(follow_symlinks=False):
                yield name
            elif (
                entry.name in {".git", *_SKIPPED_FOLDERS}
                or os.path.lexists(f"{entry.path}/.git")
                or not os.access(entry, os.R_OK)
            ):
                skipped.add(name)
            else:
                yield name  # A folder counts towards the limit on files, which bounds the walk.
                yield from self._walk(skipped, f"{name}/")

    def _too_large(self, limit: str) -> GraithError:
        hint = "have git ignore some" if self._in_git else "the limit is higher in a git repository"
        return GraithError("unfit", f"{tilde(self.root)} has over {limit}", hint)


def _contains_home(folder: Path) -> bool:
    return real_path(Path.home()).is_relative_to(folder)
