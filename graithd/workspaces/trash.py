"""Deleting a workspace so that it can come back.

The folder moves to the trash whole, with git's files for it, so ignored files, submodules and a rebase in
progress all return as they were. Refs under `refs/graith/<id>/` keep its commits from being collected, and
are enough to restore from if the folder is lost. Every step can be run again after a crash.
"""

import asyncio
import contextlib
import os
import shutil
from pathlib import Path

from graithd.workspaces import worktree
from graithd.workspaces.clone import Clone
from graithd.workspaces.git import GitRunner
from graithd.workspaces.repository import checkout_holding
from graithd.workspaces.snapshot import take_snapshot
from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.errors import GraithError

_REFS = ("snapshot", "head", "branch")
_IN_TRASH = "in graith's trash"


class Trash:
    def __init__(self, git: GitRunner, workspace: Workspace, folder: Path) -> None:
        """`folder` is named after the session's id."""
        self._git = git
        self._workspace = workspace
        self._folder = folder
        self._tree, self._admin = folder / "tree", folder / "git"
        linked = workspace.kind == "worktree" and workspace.repo and workspace.repo.exists
        self._repo = workspace.repo.path if linked and workspace.repo else None

    def _ref(self, name: str) -> str:
        return f"refs/graith/{self._folder.name}/{name}"

    async def save(self) -> None:
        """Changes nothing of the workspace, so a failure here costs nothing."""
        git, workspace, repo = self._git, self._workspace, self._repo
        if not repo:
            return
        intact = os.path.isdir(workspace.path) and workspace.admin_dir.is_dir()
        commits = {
            "snapshot": await take_snapshot(git, workspace) if intact else None,
            "head": await git.commit_of(repo, f"worktrees/{workspace.admin_dir.name}/HEAD"),
            "branch": await git.commit_of(repo, f"refs/heads/{workspace.branch}"),
        }
        for name, commit in commits.items():
            if commit:
                await git.run(repo, "update-ref", self._ref(name), commit)
        if intact:
            await asyncio.to_thread(_copy, workspace.admin_dir, self._admin)

    async def put_away(self) -> None:
        if not self._workspace.ours:
            return
        if os.path.isdir(self._workspace.path):
            for lock in self._nested_locks():
                if not lock.exists():
                    lock.write_text(_IN_TRASH)
            await asyncio.to_thread(_move, Path(self._workspace.path), self._tree)
        await worktree.unregister(self._git, self._workspace)

    def _nested_locks(self) -> list[Path]:
        """For worktrees that the agent made inside its own. Unlocked, git would prune them as missing."""
        own = self._workspace.admin_dir if self._repo else None
        others = [admin for admin in own.parent.glob("*") if admin != own] if own else []
        trees = ((admin, worktree.tree_of(admin)) for admin in others)
        return [
            admin / "locked" for admin, tree in trees if tree and tree.is_relative_to(self._workspace.path)
        ]

    async def bring_back(self) -> list[str]:
        """Returns warnings."""
        git, workspace, repo = self._git, self._workspace, self._repo
        if workspace.repo and self._admin.is_dir() and not repo:
            hint = f"put it back, or take the files from {self._tree}"
            raise GraithError("repo_missing", f"the repository {workspace.repo.path} is gone", hint)
        taken = False
        if repo and workspace.repo:
            branch = f"refs/heads/{workspace.branch}"
            taken = await checkout_holding(git, workspace.repo, branch) not in ("", workspace.path)
            saved = await git.commit_of(repo, self._ref("branch"))
            if saved and not await git.commit_of(repo, branch):
                await git.run(repo, "update-ref", branch, saved)
        if self._tree.is_dir():
            if repo and self._admin.is_dir():
                await asyncio.to_thread(_copy, self._admin, workspace.admin_dir)
            await asyncio.to_thread(_move, self._tree, Path(workspace.path))
        elif repo and not os.path.isdir(workspace.path):
            await self._check_out_again(repo)
        elif workspace.kind == "scratch":
            os.makedirs(workspace.path, exist_ok=True)
        elif not os.path.isdir(workspace.path):
            hint = "restore the session that owns it first" if workspace.kind == "shared" else ""
            raise GraithError("worktree_missing", f"{workspace.path} is gone", hint)
        return await self._reattach_commits(repo, taken) if repo else []

    async def _reattach_commits(self, repo: str, branch_is_taken: bool) -> list[str]:
        """Branches may have been deleted or moved meanwhile, and the trash's refs are about to go."""
        git, workspace, warnings = self._git, self._workspace, []
        _, head, tip = [await git.commit_of(repo, self._ref(name)) for name in _REFS]
        current = await git.commit_of(workspace.path, "HEAD")
        if head and not current:
            await git.run(workspace.path, "update-ref", "HEAD", head)
        elif head and (current != head or branch_is_taken):
            await git.run(workspace.path, "update-ref", "--no-deref", "HEAD", head)
            cause = "has moved" if current != head else "is checked out elsewhere"
            warnings.append(f"its branch {cause}, so its HEAD is detached where it was")
        if (
            tip
            and await git.ask(repo, "merge-base", "--is-ancestor", tip, f"refs/heads/{workspace.branch}")
            is None
        ):
            kept = f"{workspace.branch}-{tip[:8]}"
            await git.run(repo, "update-ref", f"refs/heads/{kept}", tip)
            warnings.append(f"what {workspace.branch} held is now on {kept}")
        return warnings

    async def _check_out_again(self, repo: str) -> None:
        git, workspace = self._git, self._workspace
        snapshot, head, tip = [await git.commit_of(repo, self._ref(name)) for name in _REFS]
        start = [str(workspace.branch)] if head in (tip, None) else ["--detach", str(head)]
        await git.run(repo, "worktree", "add", "--quiet", workspace.path, *start)
        if snapshot:
            await git.run(workspace.path, "read-tree", "--reset", "-u", snapshot)
            await git.run(workspace.path, "reset", "--quiet")

    async def empty(self) -> None:
        for lock in self._nested_locks():
            if lock.exists() and lock.read_bytes() == _IN_TRASH.encode():
                lock.unlink()
        await asyncio.to_thread(remove_tree, self._folder)
        for name in _REFS:
            if self._repo:
                await self._git.run(self._repo, "update-ref", "-d", self._ref(name))


class CloneTrash:
    """The same steps for a clone, whose folder holds everything. Its branches stay fetched, as a spare."""

    def __init__(self, clone: Clone, workspace: Workspace, folder: Path, created: float) -> None:
        self._clone = clone
        self._created = created
        self._workspace = workspace
        self._folder = folder
        self._has_repo = bool(workspace.repo and workspace.repo.exists)

    async def save(self) -> None:
        with contextlib.suppress(GraithError):  # An agent must not be able to keep itself from being deleted.
            await self._clone.sync()

    async def put_away(self) -> None:
        if os.path.isdir(self._workspace.path):
            await asyncio.to_thread(_move, Path(self._workspace.path), self._folder / "tree")
        if self._has_repo:
            await self._clone.withdraw_branch()

    async def bring_back(self) -> list[str]:
        if (self._folder / "tree").is_dir():
            await asyncio.to_thread(_move, self._folder / "tree", Path(self._workspace.path))
        elif not os.path.isdir(self._workspace.path):
            commit = await self._clone.last_fetched() or str(self._workspace.base_commit)
            await self._clone.make(lambda _: None, commit)
            await self._clone.check_out(commit, lambda _: None)
            return ["its folder was lost, so it has only the commits that had reached your repository"]
        await self.save()
        return []

    async def empty(self) -> None:
        await asyncio.to_thread(remove_tree, self._folder)
        if self._has_repo and not os.path.isdir(self._workspace.path):
            await self._clone.keep_other_branches(since=self._created)
            await self._clone.forget()


def _copy(source: Path, target: Path) -> None:
    remove_tree(target)
    # A lock is stale by now, and a socket, such as the file monitor's, cannot be copied.
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("index.lock", "*.ipc"))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
