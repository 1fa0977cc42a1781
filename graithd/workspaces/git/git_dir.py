"""Pairs a repository with its git runner, and makes new repositories that start as copies of another."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from graithd.cancelling import finish_in_thread
from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Repository

QUIET_FETCH = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"
BRANCHES_AND_TAGS = "+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"
DOWNLOAD_SILENCE_TIMEOUT = 60.0
# Besides the config, these files in a git folder decide what a checkout holds.
COPIED_FILES = "info/exclude", "info/attributes", "shallow", "git-crypt/keys/*"

_LOCATING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
)
_LOOSE_OBJECT = re.compile(r"[0-9a-f]+")
_PACK_FILE = re.compile(r"[^.].*\.(pack|idx|promisor|mtimes)")
_MAX_COPY_ATTEMPTS = 5
_OPERATION_FILES = (
    "rebase-merge",
    "rebase-apply",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
)

_Copy = Callable[[str, str], object]


def without_store(git: GitRunner) -> GitRunner:
    """Return a copy of `git` that uses no temporary object store, and no fixed git folder or index."""
    env = {name: value for name, value in git.env.items() if name not in _LOCATING_VARIABLES}
    return replace(git, env=env, settings=tuple(each for each in git.settings if each[0] != "lfs.storage"))


def server_command(git: GitRunner, *args: str) -> str:
    """Return the shell command for the serving end of a local fetch or push. It is sandboxed if `git` is."""
    git = without_store(git)
    argv = ["git", *git.config_options, *args]
    if git.confine:
        variables = [f"{name}={value}" for name, value in git.env.items()]
        argv = ["env", "-i", *variables, *git.confine(git.env), *argv]
    return shlex.join(argv)


@dataclass(frozen=True)
class GitDir:
    """A repository, together with the `GitRunner` that may be used in it."""

    git: GitRunner
    cwd: Path
    path: Path

    @classmethod
    def of(cls, git: GitRunner, repo: Repository) -> "GitDir":
        return cls(git, Path(repo.path), Path(repo.git_dir))

    @classmethod
    def at(cls, git: GitRunner, path: Path) -> "GitDir":
        """Open a git folder by its path, even if its `core.worktree` is gone, as a submodule's can be."""
        return cls(without_store(git).with_env(GIT_DIR=str(path), GIT_WORK_TREE=str(path)), path, path)

    def using(self, git: GitRunner) -> "GitDir":
        """Return the same repository with another runner."""
        return GitDir(git, self.cwd, self.path)

    async def run(self, *args: str, step: GitStep | None = None) -> str:
        return await self.git.run(self.cwd, *args, step=step)

    async def query(self, *args: str) -> str | None:
        return await self.git.query(self.cwd, *args)

    async def pipe(self, *args: str, input: bytes = b"", step: GitStep | None = None) -> bytes:
        return await self.git.pipe(self.cwd, *args, input=input, step=step)

    async def stream(self, *args: str, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        await self.git.stream(self.cwd, *args, stdin=stdin, stdout=stdout)

    async def has(self, commit: str) -> bool:
        return await self.git.commit_of(self.cwd, commit) is not None

    async def remotes(self) -> list[str]:
        """Return the names of the remotes, beginning with the one that git would fetch from."""
        branch = await self.query("symbolic-ref", "--quiet", "--short", "HEAD")
        tracked = await self.query("config", f"branch.{branch}.remote") if branch else None
        return sorted((await self.run("remote")).split(), key=lambda x: (x != tracked, x != "origin"))

    async def refs(self) -> dict[str, str]:
        """Map each branch, tag and remote branch to its object, or to `ref: TARGET` if it is symbolic."""
        value = "%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        kinds = "refs/heads", "refs/tags", "refs/remotes"
        listing = await self.run("for-each-ref", f"--format=%(refname) {value}", *kinds)
        return {name: to for name, _, to in (line.partition(" ") for line in listing.split("\n") if line)}

    async def add_settings(self, settings: gitconfig.GitSettings) -> None:
        """Add settings to a new repository's config, replacing any that have the same keys."""
        listing = (await self.run("config", "--local", "--list", "-z")).split("\0")[:-1]
        replaced = {key for key, _ in settings}
        kept = [(key, to) for key, _, to in (x.partition("\n") for x in listing) if key not in replaced]
        (self.path / "config").write_bytes(gitconfig.render(kept + settings))

    def copied_files(self) -> dict[Path, bytes]:
        files = (file for pattern in COPIED_FILES for file in sorted(self.path.glob(pattern)))
        return {file.relative_to(self.path): file.read_bytes() for file in files if file.is_file()}


async def init_git_dir(git: GitRunner, path: Path, like: GitDir) -> GitDir:
    """Make an empty bare repository at `path`, with the same hash function as the repository `like`.

    If `git` runs in a sandbox, so do `git init` and the commands of the returned `GitDir`.
    """
    hash_name = await like.run("rev-parse", "--show-object-format")
    git = without_store(git).with_env(GIT_DEFAULT_REF_FORMAT="files")
    await git.run("/", "init", "--quiet", "--bare", "--template=", f"--object-format={hash_name}", str(path))
    return GitDir.at(git, path)


async def copy_git_dir(source: GitDir, path: Path, *, borrow: bool, sandboxed: bool) -> GitDir:
    """Make a repository with the source's refs, settings, git-crypt keys and objects.

    With `borrow`, it reads the source's objects and does not copy them. With `sandboxed`, settings that hold
    secrets are left out. No lock is needed: the refs are read first, and the objects that they name do not
    change.
    """
    target = await init_git_dir(source.git, path, source)
    refs = await source.refs()
    packed = "".join(f"{value} {name}\n" for name, value in refs.items() if not value.startswith("ref: "))
    files = source.copied_files() | {Path("packed-refs"): os.fsencode(packed)}
    files |= {Path(name): os.fsencode(f"{to}\n") for name, to in refs.items() if to.startswith("ref: ")}
    settings = [("core.bare", "false"), ("core.logallrefupdates", "true")]
    if borrow:
        files[Path("objects/info/alternates")] = os.fsencode(f"{(source.path / 'objects').resolve()}\n")
        # A sandbox cannot read the source's refs, and a file system monitor would outlive the checkout.
        settings += [("core.alternaterefscommand", "true"), ("core.fsmonitor", "false")]
    else:
        for folder in object_folders(source.path):
            await finish_in_thread(_copy_objects, folder, path / "objects")
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).touch(0o600)
        (path / name).write_bytes(content)
    if not sandboxed:
        # Some global settings come from an `includeIf` that matches the source's path and not the copy's.
        shared = await gitconfig.read_settings(target.git, str(path), "global", secrets=True)
        in_source = await gitconfig.read_settings(source.git, str(source.cwd), "global", secrets=True)
        settings += [each for each in in_source if each not in shared]
    local = await gitconfig.read_local(source.git, str(source.cwd), sandboxed)
    await target.add_settings([each for each in settings if each not in local] + local)
    return target


def object_folders(git_dir: Path) -> list[Path]:
    """Return a repository's object folder, followed by the folders that it borrows objects from."""
    folders = [(git_dir / "objects").resolve()]
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            lines = os.fsdecode((folder / "info/alternates").read_bytes()).splitlines()
            named = ((folder / line).resolve() for line in lines if line and not line.startswith("#"))
            folders += [each for each in named if each.is_dir() and each not in folders]
    return folders


async def link_objects(git_dir: Path, target: Path) -> None:
    """Fill the folder `target` with hard links to a repository's objects, or copies where links fail."""
    target.mkdir(parents=True, exist_ok=True)
    for folder in object_folders(git_dir):
        await finish_in_thread(_copy_objects, folder, target, _link_or_copy)


def is_mid_operation(git_dir: str | Path) -> bool:
    """Whether a checkout is in the middle of a merge, a rebase, a cherry-pick, a revert or a bisect."""
    return any(os.path.lexists(Path(git_dir, name)) for name in _OPERATION_FILES)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _copy_objects(source: Path, target: Path, copy: _Copy = shutil.copyfile) -> None:
    """Copy an object folder, even while a `git gc` is running in it.

    A gc moves loose objects into packs, so the packs are copied last, and a file that vanishes starts the
    copy again.
    """
    for attempts_left in reversed(range(_MAX_COPY_ATTEMPTS)):
        try:
            for folder in source.glob("[0-9a-f][0-9a-f]"):
                _copy_files(folder, target / folder.name, _LOOSE_OBJECT, copy)
            # One listing has either all of the old packs or the whole new one. Two listings might not.
            if (source / "pack").is_dir():
                _copy_files(source / "pack", target / "pack", _PACK_FILE, copy)
            return
        except FileNotFoundError:
            if not attempts_left:
                raise


def _copy_files(source: Path, target: Path, names: re.Pattern[str], copy: _Copy) -> None:
    files = [entry for entry in os.scandir(source) if names.fullmatch(entry.name)]
    target.mkdir(exist_ok=True)
    present = set(os.listdir(target))
    for file in files:
        if file.name not in present:
            copy(os.path.realpath(file) if file.is_symlink() else file.path, f"{target}/{file.name}")


async def promisor_remotes(folder: GitDir) -> list[str]:
    """Return the remotes from which a partial clone gets the objects that it lacks."""
    pattern = r"^remote\..*\.promisor$|^extensions\.partialclone$"
    lines = (await folder.query("config", "--get-regexp", pattern) or "").splitlines()
    entries = (line.partition(" ") for line in lines)
    return [to if key.startswith("extensions.") else key[7:-9] for key, _, to in entries if to != "false"]


async def download_blobs(folder: GitDir, revisions: list[str], report: Callable[[str], None]) -> None:
    """Fetch, in one request, the objects of `revisions` that a partial clone lacks."""
    git = without_store(folder.git).with_config({"fetch.negotiationAlgorithm": "noop"})
    git = git.with_env(GIT_DIR=str(folder.path))
    step, failure = GitStep("Downloading files", report, DOWNLOAD_SILENCE_TIMEOUT), None
    for remote in dict.fromkeys(await promisor_remotes(folder)):
        listing = await folder.pipe("rev-list", "--objects", "--missing=print", "--quiet", *revisions, "--")
        if not (missing := b"".join(line[1:] + b"\n" for line in listing.split() if line[:1] == b"?")):
            return
        options = *QUIET_FETCH[1:], "--progress", "--filter=blob:none", "--stdin"
        try:
            await git.pipe(folder.cwd, "fetch", *options, remote, input=missing, step=step)
            return
        except GitError as error:
            failure = GitError("fetch", f"this partial clone needs files from {remote} ({error.cause})")
    if failure:
        raise failure
