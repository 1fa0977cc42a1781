"""Packs a checkout's files and git state into one commit, which git can fetch from another host.

The commit's parent is the checkout's HEAD. Its tree holds a manifest, and each file's unfiltered bytes under
their object id. So a file that is unchanged since it was committed is not sent again.
"""

import hashlib
import os
import stat
import tempfile
from pathlib import Path
from typing import Annotated

import msgspec

from graithd.workspaces.copying.index_file import ObjectId, check_path
from graithd.workspaces.copying.tree_copy import committed_objects, in_batches
from graithd.workspaces.copying.tree_state import SessionTree, TreeState
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GRAITH_IDENTITY
from graithd.workspaces.safe_folder import FileContent, SafeFolder
from protocol.errors import GraithError
from protocol.text import listed

_MANIFEST = "manifest"


class StoredFile(msgspec.Struct, array_like=True, frozen=True):
    path: bytes
    mode: Annotated[int, msgspec.Meta(ge=0)]
    object: ObjectId


class SnapshotManifest(msgspec.Struct):
    """The table of contents of a commit that carries a checkout to another host.

    It has the checkout's git state and its files. `spooled` lists the packs and LFS objects that travel too.
    """

    state: TreeState
    files: list[StoredFile]
    spooled: list[StoredFile] = []

    @property
    def digest(self) -> str:
        """A hash that changes with any file, commit or staged version in the checkout, but not with times."""
        repositories = [
            (each.path, each.head, each.refs, each.sparse, [(x.path, x.object, x.flags) for x in each.index])
            for each in self.state.repositories
        ]
        files = sorted(msgspec.structs.astuple(file) for file in self.files)
        return hashlib.sha256(msgspec.msgpack.encode([repositories, files])).hexdigest()


async def read_manifest(tree: SessionTree, state: TreeState) -> SnapshotManifest:
    """List a checkout's files with their object ids, hashing each as git would if it had no filters."""
    files = []

    def add(name: bytes) -> None:
        with tree.files.open(name) as content:
            if content:
                digest = hashlib.new(state.repositories[0].object_format, b"blob %d\0" % content.size)
                for chunk in content.chunks():
                    digest.update(chunk)
                files.append(StoredFile(name, content.mode, digest.hexdigest()))

    await in_batches(add, state.files)
    return SnapshotManifest(state, files)


async def write_commit(tree: SessionTree, state: TreeState, spool: Path, store: GitDir) -> str:
    """Pack a checkout's files and git state into one commit for another host to fetch, and return its id.

    The files in the temporary folder `spool`, which `export_objects` has filled, go into the commit too.
    `store` is a repository that has the checkout's HEAD, with a runner that writes to a temporary object
    store.
    """
    manifest, committed = await read_manifest(tree, state), await committed_objects(tree, state)
    spooled = [path for path in spool.rglob("*") if path.is_file()]
    manifest.spooled = [
        StoredFile(os.fsencode(path.relative_to(spool)), stat.S_IFREG | 0o600, name)
        for path, name in zip(spooled, await _store(store, spooled), strict=True)
    ]
    # Unconfined git must not open an agent's paths, so it is given copies.
    copies: dict[Path, StoredFile] = {}

    def copy(file: StoredFile) -> None:
        with tree.files.open(file.path) as content:
            if content:
                copies[path := spool / f"copy-{len(copies)}"] = StoredFile(file.path, content.mode, "")
                with path.open("wb") as output:
                    output.writelines(content.chunks())

    await in_batches(copy, [file for file in manifest.files if file.object not in committed])
    manifest.files = [file for file in manifest.files if file.object in committed] + [
        StoredFile(file.path, file.mode, name)
        for file, name in zip(copies.values(), await _store(store, [*copies]), strict=True)
    ]
    (spool / _MANIFEST).write_bytes(msgspec.msgpack.encode(manifest))
    names = {file.object: file.object for file in (*manifest.files, *manifest.spooled)}
    names[_MANIFEST] = (await _store(store, [spool / _MANIFEST]))[0]
    listing = "".join(f"100644 blob {blob}\t{name}\n" for name, blob in names.items())
    git = store.git.with_env(**GRAITH_IDENTITY)
    root = (await git.pipe(store.cwd, "mktree", input=listing.encode())).decode().strip()
    return await git.run(store.cwd, "commit-tree", "--no-gpg-sign", "-m", "Snapshot", "-p", state.head, root)


async def open_commit(store: GitDir, commit: str, spool: Path) -> SnapshotManifest:
    """Return the list of contents of a commit that `write_commit` made on another host.

    The packs and LFS objects that came in the commit are written into the temporary folder `spool`.
    """
    data = await store.pipe("cat-file", "blob", f"{commit}:{_MANIFEST}")
    try:
        manifest = msgspec.msgpack.decode(data, type=SnapshotManifest)
    except msgspec.DecodeError as error:
        hint = "use the same version of graith on both hosts"
        raise GraithError("invalid", f"the snapshot cannot be read ({error})", hint) from None
    await write_files(store, manifest.spooled, SafeFolder(spool), spool)
    return manifest


async def write_files(store: GitDir, files: list[StoredFile], target: SafeFolder, spool: Path) -> None:
    with tempfile.TemporaryFile(dir=spool) as wanted, tempfile.TemporaryFile(dir=spool) as blobs:
        wanted.write("".join(f"{file.object}\n" for file in files).encode())
        await store.stream("cat-file", "--batch=%(objectsize)", stdin=wanted, stdout=blobs)
        blobs.seek(0)

        def write(file: StoredFile) -> None:
            check_path(file.path)
            if not (size := blobs.readline().strip()).isdigit():
                raise GraithError("invalid", f"the snapshot lacks {listed([os.fsdecode(file.path)])}")
            target.write(file.path, FileContent(file.mode, blobs, int(size)))
            blobs.readline()

        await in_batches(write, files)


async def replace_files(
    store: GitDir, old: SnapshotManifest, new: SnapshotManifest, target: SafeFolder, spool: Path
) -> None:
    """Change the files in the checkout `target` from those that `old` lists to those that `new` lists.

    The `.git` of each nested repository in `old` is removed too. `store` is the repository that has the
    files' content, and `spool` is a folder for temporary files.
    """
    kept = set(old.files) & set(new.files)
    gone = [file.path for file in old.files if file not in kept]
    gone += [each.path + b"/.git" for each in old.state.repositories[1:]]
    await in_batches(target.remove, gone)
    await in_batches(target.remove_if_empty, old.state.folders)
    await write_files(store, [file for file in new.files if file not in kept], target, spool)


async def _store(store: GitDir, paths: list[Path]) -> list[str]:
    listing = b"".join(os.fsencode(path) + b"\n" for path in paths)
    command = "hash-object", "-w", "--no-filters", "--stdin-paths"
    return (await store.pipe(*command, input=listing)).decode().split()
