"""The user's side of a sandboxed worktree: its git folder in their repository, and the `.git` file.

The agent cannot see that git folder, and git is always given it by name, with no working tree. So nothing
here depends on what the agent has written.
"""

import os
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.checkouts.paired_indexes import fill_index, hide_submodules
from graithd.workspaces.checkouts.worktree import link_git_crypt_keys, worktree_path_of
from graithd.workspaces.checkouts.worktree_guard import add_guard
from graithd.workspaces.git.git_dir import GitDir, is_mid_operation
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Workspace, update_file


class UsersHead(NamedTuple):
    commit: str
    is_on_branch: bool  # Whether it is on the session's branch. Otherwise it is detached.
    # Whether git moved it there from inside the worktree, so that the index and the files went with it.
    # A branch can also be moved from outside, as `gr merge` moves it.
    has_files: bool
    is_browsing: bool  # Whether the user has detached it, with `git checkout COMMIT`.


class UsersWorktree:
    def __init__(self, git: GitRunner, workspace: Workspace) -> None:
        assert workspace.repo
        self._git = git
        self._workspace = workspace
        self._repo = workspace.repo
        self.folder = GitDir.at(git.with_config({"core.fsmonitor": "false"}), workspace.admin_dir)

    async def head(self) -> UsersHead | None:
        """Return the worktree's HEAD, or None while the user is on another branch or in a rebase or merge."""
        branch = await self.folder.query("symbolic-ref", "--quiet", "HEAD")
        if is_mid_operation(self.folder.path) or branch not in (None, f"refs/heads/{self._workspace.branch}"):
            return None
        if not (commit := await self.folder.git.commit_of(self.folder.cwd, "HEAD")):
            return None
        options = "--walk-reflogs", "-1", "--no-show-signature", "--format=%H %gs"
        logged, _, cause = (await self.folder.run("log", *options, "HEAD", "--")).partition(" ")
        is_browsing = not branch and cause.startswith("checkout: ")
        return UsersHead(commit, bool(branch), logged == commit, is_browsing)

    async def new_branch_name(self) -> str | None:
        """Return the branch that the worktree is on, if that is the session's after a `git branch -m`."""
        branch = await self.folder.query("symbolic-ref", "--quiet", "--short", "HEAD")
        if branch in (None, self._workspace.branch):
            return None
        options = "--walk-reflogs", "--ignore-missing", "--no-show-signature", "--format=%gs"
        causes = await self.folder.run("log", *options, f"refs/heads/{branch}", "--")
        return branch if f"renamed refs/heads/{self._workspace.branch} to " in causes else None

    async def mend(self, commit: str) -> None:
        """Put back whatever the user's side has lost. `commit` is the HEAD for a new git folder."""
        if not self.folder.path.is_dir():
            await self.register_again(commit)
        elif worktree_path_of(self.folder.path) != Path(self._workspace.path).resolve():
            await self.link()
        self._mend_git_file()
        if not (self.folder.path / "index").exists():
            await fill_index(self.folder)
        await hide_submodules(self.folder)

    async def register_again(self, commit: str) -> None:
        """Make a new git folder, detached at `commit`, for a worktree that has lost its own."""
        with tempfile.TemporaryDirectory() as scratch:
            # Git adds only an empty folder, and names the git folder after it.
            empty = os.path.join(scratch, self.folder.path.name)
            options = "--quiet", "--no-checkout", "--detach"
            await self._git.run(self._repo.path, "worktree", "add", *options, empty, commit)
            await self.link()
        link_git_crypt_keys(self._workspace)
        await fill_index(self.folder)

    async def link(self) -> None:
        """Point the worktree and its git folder at each other, with the guard's settings in force."""
        await add_guard(self._git, self._workspace)
        update_file(self.folder.path / "gitdir", bytes(Path(self._workspace.path).resolve() / ".git") + b"\n")
        self._mend_git_file()

    def _mend_git_file(self) -> None:
        """Put back the worktree's `.git` file if it was changed. Anything else of that name is set aside."""
        file, content = Path(self._workspace.path, ".git"), git_file_content(self.folder.path)
        if os.path.lexists(file) and not stat.S_ISREG(file.lstat().st_mode):
            file.rename(f"{file}.moved-{os.urandom(4).hex()}")
        # The file is written in place, since replacing it would undo the mount that protects it.
        with open(os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644), "r+b") as opened:
            if opened.read(len(content) + 1) != content:
                opened.seek(0)
                opened.write(content)
                opened.truncate()


def git_file_content(git_dir: Path) -> bytes:
    return b"gitdir: " + bytes(git_dir) + b"\n"
