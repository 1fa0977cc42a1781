"""Describes a session's checkout and its nested repositories, as data from which a copy can be made.

The checkout may be a sandboxed agent's. So its git files are read only by git inside that sandbox or through
a `SafeFolder`, and nothing that git would execute is copied.
"""

import asyncio
import os
import re
import stat
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from graithd.workspaces.copying.index_file import GITLINK_MODE, IndexEntry, ObjectId, check_path, read_index
from graithd.workspaces.git import lfs
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GitError, GitRunner
from graithd.workspaces.git.submodules import read_submodules
from graithd.workspaces.git.visible_settings import without_login
from graithd.workspaces.safe_folder import FileContent, SafeFolder
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.text import listed

ObjectFormat = Literal["sha1", "sha256"]

COPIED_SETTINGS = re.compile(
    r"core\.(autocrlf|eol|filemode|symlinks)|user\.(name|email)|submodule\..+\.(url|active)"
    r"|remote\..+\.(url|pushurl|fetch)|branch\..+\.(remote|merge)"
)
COPIED_GIT_FILES = "shallow", "info/exclude", "info/attributes", "logs/refs/stash"

_OPERATIONS = {
    "rebase-merge": ("a rebase", "git rebase --abort"),
    "rebase-apply/applying": ("`git am`", "git am --abort"),
    "rebase-apply": ("a rebase", "git rebase --abort"),
    "MERGE_HEAD": ("a merge", "git merge --abort"),
    "CHERRY_PICK_HEAD": ("a cherry-pick", "git cherry-pick --abort"),
    "REVERT_HEAD": ("a revert", "git revert --abort"),
    "sequencer": ("a cherry-pick or a revert", "git cherry-pick --quit"),
    "BISECT_LOG": ("a bisect", "git bisect reset"),
}
_UNREADABLE = re.compile(r"warning: could not open directory '(.*)': ")


class SparseCheckout(msgspec.Struct):
    cone: bool
    patterns: bytes  # The format is that of `git sparse-checkout list`.


class RepositoryState(msgspec.Struct):
    """The HEAD, index, settings and refs of a checkout's own repository, or of one that is nested in it.

    The refs and git files are empty for the checkout's own repository, since a copy already has those.
    """

    path: bytes  # The path is empty for the top repository.
    object_format: ObjectFormat
    head: ObjectId | None
    index: list[IndexEntry]
    sparse: SparseCheckout | None
    settings: list[tuple[bytes, bytes]]
    refs: dict[bytes, ObjectId] = {}
    symbolic_refs: dict[bytes, bytes] = {}
    git_files: dict[str, bytes] = {}


class TreeState(msgspec.Struct):
    """The repositories and files of a checkout. Paths are relative to its top."""

    repositories: list[RepositoryState] = []  # A parent precedes the repositories in it.
    files: list[bytes] = []  # Every file that is tracked or not ignored. Some may be missing.
    folders: list[bytes] = []  # The folders of submodules that are not checked out.

    @property
    def head(self) -> str:
        assert self.repositories[0].head
        return self.repositories[0].head


class GitFiles(NamedTuple):
    """Reads and writes the files of the git folder at `prefix` below `root`."""

    root: SafeFolder
    prefix: bytes

    def has(self, name: str) -> bool:
        return bool(self.root.mode(os.path.join(self.prefix, name.encode())))

    def read(self, name: str) -> bytes:
        return self.root.read(os.path.join(self.prefix, name.encode())) or b""

    def write(self, name: str, data: bytes) -> None:
        self.root.write(os.path.join(self.prefix, name.encode()), FileContent.of(data))


class SessionTree:
    """A session's checkout, with the `GitRunner` that may be used in it.

    The methods take the relative path of a nested repository, or b"" for the checkout's own repository.
    """

    def __init__(self, git: GitRunner, workspace: Workspace) -> None:
        self.git = git
        self.files = SafeFolder(workspace.path)
        self._workspace = replace(workspace, path=str(self.folder()))
        self._layouts: dict[bytes, list[str]] = {}

    def folder(self, path: bytes = b"") -> Path:
        return Path(os.fsdecode(self.files.root), os.fsdecode(path))

    async def git_dir(self, path: bytes, common: bool = True) -> GitDir:
        _, own, shared = await self._layout(path)
        found, workspace = Path(shared if common else own), self._workspace
        if workspace.sandbox_git and found.is_relative_to(workspace.admin_dir):
            # The sandbox has the private git folder mounted in place of the user's.
            found = workspace.sandbox_git / found.relative_to(workspace.admin_dir)
        if self.git.confine and not found.is_relative_to(self._root_of(found)):
            raise GitError("rev-parse", "its .git leads out of the sandbox")
        return GitDir(self.git, self.folder(path), found)

    async def git_files(self, path: bytes, common: bool = True) -> GitFiles:
        found = (await self.git_dir(path, common)).path
        if self.git.confine:
            root = self._root_of(found)
            return GitFiles(SafeFolder(root), os.fsencode("/".join(found.relative_to(root).parts)))
        return GitFiles(SafeFolder(found), b"")

    def _root_of(self, git_dir: Path) -> Path:
        """Return the folder that a git folder which a confined git has named must lie in."""
        workspace = self._workspace
        if workspace.repo and not (workspace.is_managed or workspace.private_git_dir):
            users = Path(os.path.realpath(workspace.repo.git_dir))  # An in-place sandbox can read all of it.
            if git_dir.is_relative_to(users):
                return users
        return workspace.writable_root(git_dir)

    async def place_for_submodule(self, parent: bytes, path: bytes) -> Path | None:
        """Clear and return the path in the sandbox for a submodule's new git folder, in a sandboxed worktree.

        Among the files, the user's git would obey it. The result is None for any other nested repository.
        """
        workspace = self._workspace
        if not workspace.sandbox_git or self.files.mode(path + b"/.git"):
            return None
        above = await self.git_dir(parent)
        modules = (
            await read_submodules(above, None) if above.path.is_relative_to(workspace.sandbox_git) else []
        )
        for module in modules:
            if os.path.join(parent, os.fsencode(module.path)) == path:
                place = above.path.relative_to(workspace.sandbox_git) / "modules" / module.name
                SafeFolder(workspace.sandbox_git).remove(bytes(place))
                SafeFolder(workspace.sandbox_git).make_folder(bytes(place))
                return workspace.admin_dir / place
        return None

    async def object_format(self, path: bytes) -> ObjectFormat:
        return "sha256" if (await self._layout(path))[0] == "sha256" else "sha1"

    async def _layout(self, path: bytes) -> list[str]:
        """Return a repository's object format, git folder and common git folder.

        The answer is cached, since each command in a sandbox is slow to start.
        """
        if path not in self._layouts:
            query = "--show-object-format", "--path-format=absolute", "--git-dir", "--git-common-dir"
            lines = (await self.git.run(self.folder(path), "rev-parse", *query)).split("\n")
            half = len(lines) // 2 + 1  # A folder's name can hold a line break, which is then in both paths.
            self._layouts[path] = [lines[0], "\n".join(lines[1:half]), "\n".join(lines[half:])]
        return self._layouts[path]

    async def lfs_store(self, git_dir: GitDir) -> lfs.LfsStore:
        if self.git.confine:
            return lfs.store_in(self._workspace.writable_root(git_dir.path), git_dir.path)
        return await lfs.store_of(git_dir)


async def read_tree_state(tree: SessionTree, name: str, logins: bool = False) -> TreeState:
    """Read what a copy of a checkout needs: its list of files, and the git state of each repository in it.

    An error names anything that a copy could not hold. `name` is the session's name, for that error. The URLs
    of remotes keep their passwords only if `logins` is true.
    """
    state, pending = TreeState(), [b""]
    for path in pending:
        place = f"{listed([os.fsdecode(path)])} in {name}" if path else name
        try:
            await _check_no_operation_in_progress(tree, path, place)
            state.repositories.append(repository := await _read_repository(tree, path, logins))
            untracked = await _list_untracked(tree, path, place)
        except GitError as error:
            raise GraithError("git", f"git cannot read {place} ({error.cause})") from None
        pending += await asyncio.to_thread(_classify_paths, tree.files, repository, untracked, state)
    if not state.repositories[0].head:
        raise GraithError("no_commits", f"{name} is on a branch with no commit", "have it commit first")
    return state


async def _check_no_operation_in_progress(tree: SessionTree, path: bytes, place: str) -> None:
    """Raise an error if a rebase, merge or similar operation is unfinished.

    Its remaining steps are in git's own files, which are not copied because they may name commands to run.
    """
    own = await tree.git_files(path, common=False)
    for marker, (operation, abort_command) in _OPERATIONS.items():
        if own.has(marker):
            cause = f"{place} is in the middle of {operation}, so a copy would lack a part of its work"
            raise GraithError("unfinished", cause, f"have it finish that, or run `{abort_command}` there")


async def _read_repository(tree: SessionTree, path: bytes, logins: bool) -> RepositoryState:
    git, folder = tree.git, tree.folder(path)
    head, index, sparse, config = await asyncio.gather(
        git.commit_of(folder, "HEAD"),
        read_index(git, folder),
        read_sparse(git, folder),
        git.run(folder, "config", "--local", "--list", "-z"),
    )
    entries = (entry.partition("\n") for entry in config.split("\0"))
    settings = [
        (os.fsencode(key), os.fsencode((value if logins else without_login(value)) if given else "true"))
        for key, given, value in entries
        if COPIED_SETTINGS.fullmatch(key)
    ]
    repository = RepositoryState(path, await tree.object_format(path), head, index, sparse, settings)
    if not path:
        return repository
    listing = await git.pipe(folder, "for-each-ref", "--format=%(refname) %(objectname) %(symref)")
    for ref, target, symbolic in (line.split(b" ") for line in listing.splitlines()):
        if symbolic:
            repository.symbolic_refs[ref] = symbolic
        else:
            repository.refs[ref] = target.decode()
    if branch := await git.query(folder, "symbolic-ref", "--quiet", "HEAD"):
        repository.symbolic_refs[b"HEAD"] = os.fsencode(branch)
    common = await tree.git_files(path)
    repository.git_files = {name: data for name in COPIED_GIT_FILES if (data := common.read(name))}
    return repository


async def read_sparse(git: GitRunner, folder: Path) -> SparseCheckout | None:
    if await git.query(folder, "config", "--bool", "core.sparseCheckout") != "true":
        return None
    cone = await git.query(folder, "config", "--bool", "core.sparseCheckoutCone") == "true"
    warnings: list[str] = []
    patterns = await git.pipe(folder, "sparse-checkout", "list", warnings=warnings)
    # Git warns, and lists plain patterns, if one of them is not a valid cone pattern.
    return SparseCheckout(cone and not warnings, patterns)


async def _list_untracked(tree: SessionTree, path: bytes, place: str) -> list[bytes]:
    warnings: list[str] = []
    options = "--others", "--exclude-standard", "-z"
    listing = await tree.git.pipe(tree.folder(path), "ls-files", *options, warnings=warnings)
    if closed := [found[1] for line in warnings if (found := _UNREADABLE.match(line))]:
        cause = f"the files in {listed(closed)} of {place} cannot be read"
        raise GraithError("uncommitted", cause, "make them readable, move them or ignore them")
    return listing.split(b"\0")[:-1]


def _classify_paths(
    files: SafeFolder, repository: RepositoryState, untracked: list[bytes], state: TreeState
) -> list[bytes]:
    """Add a repository's files to `state`, and return the paths of the repositories nested directly in it."""
    nested = []
    submodules = {entry.path for entry in repository.index if entry.mode == GITLINK_MODE}
    for name in dict.fromkeys([*(entry.path for entry in repository.index), *untracked]):
        path = os.path.join(repository.path, name.removesuffix(b"/"))
        check_path(path)
        if not stat.S_ISDIR(files.mode(path)):
            state.files.append(path)
        elif files.mode(path + b"/.git"):
            nested.append(path)
        elif name in submodules and files.names_in(path):
            cause = f"git cannot see the files in {listed([os.fsdecode(path)])}, a submodule with no checkout"
            raise GraithError("uncommitted", cause, "move them out of it")
        elif name in submodules:
            state.folders.append(path)
    return list(dict.fromkeys(nested))
