"""Finds the Git LFS objects that commits need, downloads them, and copies them between repositories."""

import contextlib
import hashlib
import io
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

from graithd.cancelling import finish_in_thread
from graithd.workspaces.git.git_dir import DOWNLOAD_SILENCE_TIMEOUT, GitDir, without_store
from graithd.workspaces.git.runner import GitError, GitStep
from protocol.errors import GraithError
from protocol.files import replacing

MAX_POINTER_BYTES = 1024
MAX_NAMED_FILES = 10
# With these settings a checkout writes real content, whatever the user skips in their own checkout.
SMUDGE_EVERYTHING = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.fetchinclude": "",
    "lfs.fetchexclude": "",
    "lfs.skipdownloaderrors": "false",
}

_POINTER = re.compile(rb"\s*version https?://\S+\s+(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\s+size (\d+)\s*")


class LfsPointer(NamedTuple):
    oid: str
    size: int
    path: str  # One of the files that have this content.


class LfsStore(NamedTuple):
    """A folder of LFS objects at `root / below`.

    Symbolic links below `root` are not followed, since an agent may be able to write there.
    """

    root: Path
    below: Path = Path()

    def file(self, pointer: LfsPointer) -> Path:
        return self.root / self.below / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid

    def open(self, pointer: LfsPointer) -> IO[bytes] | None:
        """Open an LFS object, or return None unless it is here as a regular file of the right size."""
        with contextlib.ExitStack() as opened:
            try:
                opened.callback(os.close, fd := os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
                for part in self.file(pointer).relative_to(self.root).parts:
                    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    opened.callback(os.close, fd := os.open(part, flags, dir_fd=fd))
            except OSError:
                return None
            found = os.fstat(fd)
            is_whole = stat.S_ISREG(found.st_mode) and found.st_size == pointer.size
            return open(os.dup(fd), "rb") if is_whole else None

    def has(self, pointer: LfsPointer) -> bool:
        if file := self.open(pointer):
            file.close()
        return file is not None


def store_in(tree: str | Path, git_dir: Path | None = None) -> LfsStore:
    """Return the LFS folder of the clone or trial at `tree`, or of the git folder `git_dir` below it."""
    return LfsStore(Path(tree), (git_dir.relative_to(tree) if git_dir else Path(".git")) / "lfs/objects")


async def store_of(folder: GitDir) -> LfsStore:
    """Return the folder of a repository's LFS objects, which its `lfs.storage` setting can change.

    Do not use this on a repository whose config a sandboxed agent can write.
    """
    git = without_store(folder.git).with_env(GIT_DIR=str(folder.path), GIT_WORK_TREE=str(folder.cwd))
    return LfsStore(folder.path / (await git.query(folder.cwd, "config", "lfs.storage") or "lfs") / "objects")


async def find_pointers(folder: GitDir, *revisions: str) -> list[LfsPointer]:
    """Return the LFS pointers among the objects that `git rev-list` lists for `revisions`."""
    filters = f"--filter=blob:limit={MAX_POINTER_BYTES}", "--filter=object:type=blob"
    options = "--objects", "--missing=allow-any", "--filter-provided-objects", *filters
    listing = await folder.pipe("rev-list", *options, *revisions, "--")
    blobs = [line.partition(b" ") for line in listing.split(b"\n") if line]
    if not blobs:
        return []
    names = b"".join(name + b"\n" for name, _, _ in blobs)
    contents = io.BytesIO(await folder.pipe("cat-file", "--batch=%(objectsize)", "--buffer", input=names))
    matches = ((_POINTER.fullmatch(contents.read(int(contents.readline()) + 1)), path) for *_, path in blobs)
    found = (LfsPointer(x[1].decode(), int(x[2]), os.fsdecode(path)) for x, path in matches if x)
    return [pointer for pointer in found if pointer.size]


async def only_tracked(folder: GitDir, commit: str, pointers: list[LfsPointer]) -> list[LfsPointer]:
    """Keep the LFS pointers whose paths have the LFS filter in `commit`. Others only look like pointers."""
    if not pointers:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        git = folder.git.with_index(Path(scratch, "index")).with_config({"core.sparseCheckout": "false"})
        await git.run(folder.cwd, "read-tree", "--no-recurse-submodules", commit)
        paths = b"".join(os.fsencode(pointer.path) + b"\0" for pointer in pointers)
        answer = await git.pipe(folder.cwd, "check-attr", "--cached", "-z", "--stdin", "filter", input=paths)
    return [each for each, name in zip(pointers, answer.split(b"\0")[2::3], strict=True) if name == b"lfs"]


async def copy_objects(
    pointers: Iterable[LfsPointer], sources: list[LfsStore], target: LfsStore
) -> list[LfsPointer]:
    """Copy the LFS objects that `target` lacks, checking each hash. Return the pointers that no source had.

    No sandboxed agent may be able to write to `target`. If one can, use `send_objects`.
    """

    def provide(pointer: LfsPointer) -> bool:
        return target.has(pointer) or any(_copy_object(pointer, source, target) for source in sources)

    return [pointer for pointer in pointers if not await finish_in_thread(provide, pointer)]


def _copy_object(pointer: LfsPointer, source: LfsStore, target: LfsStore) -> bool:
    if not (file := source.open(pointer)):
        return False
    final, digest, left = target.file(pointer), hashlib.sha256(), pointer.size
    final.parent.mkdir(parents=True, exist_ok=True)
    with file, replacing(final) as draft:
        with draft.open("xb") as copy:
            while chunk := file.read(min(left, 1 << 20)):
                digest.update(chunk)
                left -= copy.write(chunk)
        if not (is_intact := digest.hexdigest() == pointer.oid):
            draft.unlink()
    return is_intact


async def send_objects(
    pointers: Iterable[LfsPointer], sources: list[LfsStore], target: GitDir, store: LfsStore
) -> list[LfsPointer]:
    """Copy LFS objects to a repository that an agent can write to. Return the pointers that it still lacks.

    `store` is the LFS folder of that repository, `target`. Its own sandboxed git does the writing.
    """
    missing = []
    for pointer in pointers:
        if store.has(pointer):
            continue
        if file := next(filter(None, (source.open(pointer) for source in sources)), None):
            with file, open(os.devnull, "wb") as devnull:
                await target.stream("lfs", "clean", stdin=file, stdout=devnull)
        if not store.has(pointer):
            missing.append(pointer)
    return missing


async def download(folder: GitDir, pointers: list[LfsPointer], report: Callable[[str], None]) -> str:
    """Download LFS objects into a repository from its remotes. Return why any are still missing, or ""."""
    if not pointers:
        return ""
    store = await store_of(folder)
    step, causes = GitStep("Downloading LFS files", report, DOWNLOAD_SILENCE_TIMEOUT), []
    with tempfile.TemporaryDirectory() as scratch:
        # Git LFS fetches what a tree names, so a throwaway tree is made that names only these objects.
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_bytes(os.fsencode(folder.path / "objects"))
        git = without_store(folder.git).with_config(SMUDGE_EVERYTHING)
        git = git.with_env(GIT_OBJECT_DIRECTORY=scratch, GIT_DIR=str(folder.path), GIT_LFS_FORCE_PROGRESS="1")
        files = {Path(scratch, pointer.oid): pointer for pointer in pointers}
        for file, (oid, size, _) in files.items():
            file.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n")
        paths = os.fsencode("".join(f"{file}\n" for file in files))
        blobs = await git.pipe(folder.cwd, "hash-object", "-w", "--no-filters", "--stdin-paths", input=paths)
        entries = b"".join(b"100644 blob %s\t%s\n" % (blob, blob) for blob in blobs.split())
        tree = (await git.pipe(folder.cwd, "mktree", input=entries)).decode().strip()
        for remote in await folder.remotes():
            if all(map(store.has, pointers)):
                break
            try:
                await git.run(folder.cwd, "lfs", "fetch", remote, tree, step=step)
            except GitError as error:
                causes.append(error.cause)
    return "" if all(map(store.has, pointers)) else [*causes, "no remote has them"][0]


async def downloads_everything(folder: GitDir) -> bool:
    """Whether the user's own checkouts get the content of every LFS file."""
    listing = await folder.query("config", "--get-regexp", r"^(filter\.lfs\.|lfs\.fetch(in|ex)clude$)") or ""
    skipped = folder.git.env.get("GIT_LFS_SKIP_SMUDGE", "").lower() in ("1", "true", "yes", "on")
    return bool(listing) and not skipped and not re.search(r"--skip|clude \S", listing)


def missing_content_error(pointers: list[LfsPointer], cause: str, folder: Path = Path()) -> GraithError:
    """Return an error that names the files whose LFS content is missing. Their paths start at `folder`."""
    names = sorted({str(folder / pointer.path).encode(errors="replace").decode() for pointer in pointers})
    listed = ", ".join(names[:MAX_NAMED_FILES])
    if len(names) > MAX_NAMED_FILES:
        listed += f" and {len(names) - MAX_NAMED_FILES} more"
    message = f"the LFS content of {listed} is missing ({cause or 'no complete copy was found'})"
    return GraithError("lfs_missing", message, "fetch it with `git lfs fetch`, or add the files again")
