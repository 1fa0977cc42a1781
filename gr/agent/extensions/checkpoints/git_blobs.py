"""Reads file contents from git's object store.

They are read raw, so no filter or line-end conversion runs.
"""

import contextlib
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from protocol.git import start_git, try_git


def blob_id(data: bytes) -> bytes:
    """Return the id that git would give a file with this content."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).digest()


def blob_ids_in_head(root: Path) -> dict[str, bytes]:
    """Return the blob id of each file in HEAD, by path.

    The index is not used, since no reflog protects its blobs from garbage collection.
    """
    rows = (row.split("\t", 1) for row in (try_git(root, "ls-tree", "-rz", "HEAD") or "").split("\0")[:-1])
    return {name: bytes.fromhex(fields.rpartition(" ")[2]) for fields, name in rows}


class GitBlobReader(contextlib.ExitStack):
    """Reads many blobs through one `git cat-file` process, which ends with the `with` block."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root

    def read(self, digest: bytes) -> bytes:
        """Return a blob's content, or empty bytes if the repository lacks it."""
        assert self._git.stdin and self._git.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._git.stdin.fileno(), f"{digest.hex()}\n".encode())
        size = self._git.stdout.readline().strip()
        return self._git.stdout.read(int(size) + 1)[:-1] if size.isdigit() else b""

    @functools.cached_property
    def _git(self) -> subprocess.Popen[bytes]:
        return self.enter_context(start_git(self._root, "cat-file", "--batch=%(objectsize)"))
