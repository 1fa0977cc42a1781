"""The stored description of the folder that a session works in, and of its repository."""

import os
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from protocol.files import write_atomically


class Repository(msgspec.Struct, frozen=True):
    path: str  # The main checkout, or the folder of a bare repository.
    git_dir: str  # The git folder that all of its worktrees share.

    @property
    def name(self) -> str:
        path = Path(self.path)
        return path.parent.name if path.name in (".git", ".bare") else path.name.removesuffix(".git")

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.git_dir)


class Workspace(msgspec.Struct, frozen=True):
    """Where a session works. The operations that depend on its kind are in `graithd.workspaces.kinds`."""

    kind: Literal["worktree", "scratch", "in_place", "shared"]
    path: str
    repo: Repository | None = None
    branch: str | None = None
    base_branch: str | None = None
    base_commit: str | None = None
    clone: bool = False  # The session has a git folder of its own, which a sandboxed agent can write to.
    borrowed: bool = False  # The branch existed before the session, and so it stays after a delete.
    subfolder: str = ""  # The agent starts in this folder below `path`.
    moved_from: str | None = None  # The original path, if the user has run `git worktree move`.
    # If this is set, the folder is a linked worktree to the user, and the agent's git folder is this one.
    # `clone` is set too, so that a release which does not know this field still confines git there.
    sandbox_git: str | None = None

    @property
    def is_managed(self) -> bool:
        """Whether graith made the folder for this session, and so may remove it."""
        return self.kind in ("worktree", "scratch")

    @property
    def has_own_worktree(self) -> bool:
        """Whether the session has a checkout and a branch of its own, in a linked worktree or a clone."""
        return self.kind == "worktree"

    @property
    def private_git_dir(self) -> Path | None:
        """The git folder that a sandboxed agent can write to. None if the checkout uses the user's."""
        if self.sandbox_git:
            return Path(self.sandbox_git)
        return Path(self.path, ".git") if self.clone else None

    @property
    def sandbox_git_file(self) -> Path:
        """The file that the sandbox of a sandboxed worktree has, read-only, in place of its `.git` file."""
        assert self.sandbox_git
        return Path(self.sandbox_git).with_name("git-file")

    @property
    def borrowed_objects(self) -> Path:
        """The folder in which a sandboxed worktree has hard links to the user's git objects.

        The links take no space, and outlast any `git gc`. They have to be on the repository's file system.
        """
        assert self.repo
        return Path(self.repo.git_dir, "graith/objects", self.admin_dir.name)

    @property
    def needs_confined_git(self) -> bool:
        """Whether git must run in a sandbox here, because an agent can write its config and hooks."""
        return self.private_git_dir is not None

    @property
    def has_private_refs(self) -> bool:
        """Whether the session owns refs that reach the user's repository only when graith copies them."""
        return self.is_managed and self.private_git_dir is not None

    @property
    def shared_git_dirs(self) -> list[str]:
        """The user's git folders that a sandboxed agent must be able to read in order to use git here."""
        if self.repo and self.kind == "shared" and not self.private_git_dir:
            return [self.repo.git_dir]
        return []

    @property
    def is_intact(self) -> bool:
        """Whether the folder exists, and so does any git folder that it needs in the user's repository."""
        if not os.path.isdir(self.path):
            return False
        if self.sandbox_git:
            return os.path.isdir(self.sandbox_git) and self.borrowed_objects.is_dir()
        if self.private_git_dir or not self.repo:
            return True
        return os.path.isdir(self.admin_dir if self.kind == "worktree" else self.repo.git_dir)

    @property
    def cwd(self) -> str:
        """The folder that the agent starts in: `subfolder`, or `path` if that is missing or behind a link."""
        folder = os.path.join(os.path.realpath(self.path), self.subfolder)
        is_usable = self.subfolder and os.path.isdir(folder) and os.path.realpath(folder) == folder
        return os.path.join(self.path, self.subfolder) if is_usable else self.path

    @property
    def admin_dir(self) -> Path:
        """The worktree's own git folder. It is never read from the `.git` file, which the agent can edit."""
        assert self.repo
        named_after = os.path.dirname(self.sandbox_git) if self.sandbox_git else self.moved_from or self.path
        return Path(self.repo.git_dir, "worktrees", os.path.basename(named_after))

    def writable_root(self, path: Path) -> Path:
        """Return the folder that holds `path` and that an agent can write: its git folder, or its files."""
        return Path(
            self.sandbox_git if self.sandbox_git and path.is_relative_to(self.sandbox_git) else self.path
        )

    def for_sandbox(self, folder: Path | None = None) -> "Workspace":
        """Return a plain worktree with a private git folder. Other kinds are unchanged.

        That git folder is in `folder`, the sandbox's own, which is named like the worktree. That takes
        namespaces. With no `folder`, the result is a private clone.
        """
        if self.kind != "worktree" or self.private_git_dir:
            return self
        return msgspec.structs.replace(self, clone=True, sandbox_git=str(folder / "git") if folder else None)

    def depends_on(self, other: "Workspace") -> bool:
        """Whether this workspace's folder or repository is inside the other workspace's folder."""
        places = [self.path, self.repo.git_dir] if self.repo else [self.path]
        return any(Path(place).resolve().is_relative_to(os.path.realpath(other.path)) for place in places)


def remove_tree(path: str | Path) -> None:
    """Remove a folder if it exists, even if it holds read-only folders, as Go's module cache does."""
    if os.path.islink(path):
        os.unlink(path)
    elif os.path.isdir(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(path, 0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder) and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(folder, 0o700)
    if os.path.lexists(path):
        shutil.rmtree(path)


def update_file(path: Path, content: bytes) -> None:
    """Replace a file unless it has that content already, so that a repeat works on a full disk."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content, sync=False, mode=0o644)
