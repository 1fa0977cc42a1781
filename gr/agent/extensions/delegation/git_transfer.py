"""Uses git to snapshot the parent's files for workers, and to merge their patches back.

Both work on a temporary copy of the index, so what the person has staged stays as it is.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from protocol.errors import GraithError
from protocol.git import run_git, try_git

_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "graith"), ("EMAIL", "graith@localhost"))
}


class _Git:
    def __init__(self, root: Path, **variables: str) -> None:
        self._root = root
        self._env = _IDENTITY | variables

    def run(self, *args: str, input: bytes = b"") -> str:
        return run_git(self._root, *args, input=input, env=self._env).removesuffix("\n")

    def names(self, *args: str, input: bytes = b"") -> list[str]:
        return self.run(*args, "-z", input=input).split("\0")[:-1]

    def stage(self, names: list[str]) -> None:
        listing = os.fsencode("".join(f"{name}\0" for name in names))
        self.run("update-index", "--add", "--remove", "-z", "--stdin", input=listing)


@contextlib.contextmanager
def _with_temporary_index(root: Path) -> Iterator[_Git]:
    index = root / _Git(root).run("rev-parse", "--git-path", "index")
    with tempfile.TemporaryDirectory() as scratch:
        if index.exists():
            shutil.copy2(index, f"{scratch}/index")
        yield _Git(root, GIT_INDEX_FILE=f"{scratch}/index")


def snapshot(root: Path, is_secret: Callable[[str], bool]) -> str:
    """Commit the working files without moving any branch, and return the commit, or HEAD if nothing changed.

    Untracked files that hold secrets are left out, since `git log -p` would show them.
    """
    if not (head := (try_git(root, "rev-parse", "--verify", "HEAD") or "").strip()):
        hint = "do the work yourself, or use an agent that only reads"
        raise GraithError("no_commits", "a worker needs a git repository that has a commit", hint)
    with _with_temporary_index(root) as scratch_git:
        scratch_git.run("add", "--update")
        new = scratch_git.names("ls-files", "--others", "--exclude-standard")
        scratch_git.stage([name for name in new if not (name.endswith("/") or is_secret(str(root / name)))])
        if (tree := scratch_git.run("write-tree")) == scratch_git.run("rev-parse", f"{head}^{{tree}}"):
            return head
        return scratch_git.run("commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", "-p", head, tree)


def paths_in(root: Path, patch: bytes) -> list[str]:
    """Return the paths that a patch touches, as git reads it.

    The patch is also read in reverse, since only that shows the old name of a moved file.
    """
    directions = ([], ["--reverse"]) if patch else ()
    rows = (
        row
        for direction in directions
        for row in _Git(root).names("apply", "--numstat", *direction, input=patch)
    )
    return sorted({row.split("\t", 2)[2] for row in rows})


def merge(root: Path, patch: bytes, paths: list[str]) -> list[str]:
    """Apply a patch with a three-way merge, and return the files that are left in conflict.

    If this raises an error, no file has changed.
    """
    with _with_temporary_index(root) as scratch_git:
        scratch_git.stage(
            [name for name in paths if (root / name).is_symlink() or not (root / name).is_dir()]
        )
        try:
            scratch_git.run("apply", "--3way", "--whitespace=nowarn", input=patch)
        except GraithError:
            unmerged = {row.partition("\t")[2] for row in scratch_git.names("ls-files", "--unmerged")}
            if not (conflicts := sorted(unmerged.intersection(paths))):
                raise
            return conflicts
    return []
