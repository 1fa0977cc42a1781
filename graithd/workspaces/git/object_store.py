"""Temporary stores that keep git objects outside any repository, for the length of one operation.

Uncommitted work is hashed into such a store, so that it never enters the user's repository. A store is a
folder with `objects`, and with `lfs/objects` once Git LFS has written to it.
"""

import asyncio
import contextlib
import json
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import remove_tree


def make_store(parent: Path) -> Path:
    parent.mkdir(0o700, parents=True, exist_ok=True)
    store = Path(tempfile.mkdtemp(dir=parent))
    (store / "objects").mkdir()
    return store


@contextlib.asynccontextmanager
async def temporary_store(parent: Path) -> AsyncIterator[Path]:
    store = make_store(parent)
    try:
        yield store
    finally:
        await asyncio.shield(asyncio.to_thread(remove_tree, store))


def with_store(git: GitRunner, store: Path, *git_dirs: str | Path) -> GitRunner:
    """Return a copy of `git` that writes new objects to the temporary folder `store`, not the repository.

    It reads the objects in `store`, and those of the repositories whose git folders are `git_dirs`.
    """
    quoted = (json.dumps(os.path.join(each, "objects"), ensure_ascii=False) for each in git_dirs)
    return git.with_env(
        GIT_OBJECT_DIRECTORY=str(store / "objects"), GIT_ALTERNATE_OBJECT_DIRECTORIES=os.pathsep.join(quoted)
    ).with_access(store)


async def copy_objects(
    source: GitDir, target: GitDir, spool: Path, *revisions: str, local: bool = False
) -> None:
    """Copy the git objects that `revisions` select, such as `new` and `^old`, from `source` to `target`.

    `spool` is a folder for the temporary pack. With `local`, objects that the source only borrows are left
    out, so a source that writes to a temporary object store gives only what is in that store. Each object
    that comes from a sandbox is verified, and may refer only to objects that the target then has.
    """
    with tempfile.TemporaryFile(dir=spool) as wanted, tempfile.TemporaryFile(dir=spool) as pack:
        wanted.write("".join(f"{revision}\n" for revision in revisions).encode())
        options = "--revs", "--stdout", "--quiet", "--missing=allow-promisor", *(["--local"] if local else [])
        await source.stream("pack-objects", *options, stdin=wanted, stdout=pack)
        checks = ["--strict"] if source.git.confine else []
        await target.stream("unpack-objects", "-q", *checks, stdin=pack, stdout=wanted)
