"""The workspace of a session whose sandbox has namespaces."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

from graithd.workspaces.checkouts import worktree
from graithd.workspaces.checkouts.divergence import Divergence
from graithd.workspaces.checkouts.linked_clone import LinkedClone
from graithd.workspaces.checkouts.paired_indexes import fill_index
from graithd.workspaces.checkouts.published_branches import PublishedBranches
from graithd.workspaces.checkouts.relink import link_clone
from graithd.workspaces.checkouts.repository_mirror import RepositoryMirror
from graithd.workspaces.checkouts.users_worktree import git_file_content
from graithd.workspaces.checkouts.worktree_guard import add_guard
from graithd.workspaces.copying.index_file import index_of_new_checkout
from graithd.workspaces.git.git_dir import without_store
from graithd.workspaces.kinds.checkout import Checkout, Report
from graithd.workspaces.kinds.private_clone import PrivateClone
from graithd.workspaces.safe_folder import FileContent, SafeFolder
from graithd.workspaces.trash.base import Trash
from graithd.workspaces.trash.sandboxed_worktree_trash import SandboxedWorktreeTrash
from graithd.workspaces.workspace import remove_tree

_ALTERNATES = b"objects/info/alternates"
_STAMPED_FILES = "HEAD", "HEAD.lock", "logs/HEAD", "index", "index.lock", "reftable/tables.list"


class SandboxedWorktree(PrivateClone):
    """A linked worktree to the user, in which a sandboxed agent has a git folder of its own.

    To graith it is a private clone whose git folder lies outside its files. See `linked_clone`.
    """

    async def create(self, start: str, report: Report) -> list[str]:
        if not self.workspace.is_managed:
            return []
        clone = self._clone(writing=True)
        await self._register(start)
        await clone.make(report, start)
        await self._mirror.begin()
        await clone.inherit_sparseness()
        warnings = await clone.check_out(start, report)
        listing = await clone.users.folder.pipe("ls-tree", "-r", "-z", start)
        object_format = "sha256" if len(start) == 64 else "sha1"
        seed = await asyncio.to_thread(index_of_new_checkout, listing, self.workspace.path, object_format)
        await fill_index(clone.users.folder, seed)
        await clone.submodules.update()
        return warnings

    async def create_without_files(self, head: str, report: Report) -> None:
        await self._register(head)
        await super().create_without_files(head, report)
        await self._mirror.begin()

    async def finish_copy(self, head: str, report: Report) -> list[str]:
        warnings = await super().finish_copy(head, report)
        await self.sync_branch()
        return warnings

    async def discard(self) -> None:
        if self.workspace.is_managed:
            await asyncio.to_thread(remove_tree, self.workspace.path)  # This is slow, and needs no lock.
            async with self.repo_lock:
                await worktree.discard(self.git, self.workspace)
                if self.repo.exists:
                    await self._clone().forget()

    def trash(self, folder: Path, report: Report) -> Trash:
        if not self.workspace.is_managed:
            return Checkout.trash(self, folder, report)
        clone = self._clone(writing=True)
        return SandboxedWorktreeTrash(self.git, clone, self.workspace, folder, self.repo_lock, report)

    async def relink(self) -> None:
        if not self.workspace.is_managed:
            return
        clone = self._clone(writing=True)
        clone.write_git_file()
        await clone.borrow_objects()
        own, borrowed = SafeFolder(self.git_dir), bytes(self.workspace.borrowed_objects) + b"\n"
        if os.path.isdir(self.git_dir) and own.read(_ALTERNATES) != borrowed:
            own.write(_ALTERNATES, FileContent.of(borrowed))
        # A worktree that is in the trash is linked when it is restored.
        if os.path.isdir(self.workspace.path) and self.workspace.admin_dir.is_dir():
            await clone.users.link()
            await link_clone(self.work_git, self.workspace)
            await self._relink_submodules(clone)

    async def sync_branch(self) -> Divergence | None:
        return await self._clone(writing=True).sync() if self.workspace.is_managed else None

    async def share_refs(self, at_launch: bool = False) -> None:
        if not (self.workspace.is_managed and self.workspace.is_intact):
            return
        if at_launch:
            await self._mirror.update_settings()
        published = PublishedBranches(self.git, self.workspace)
        own_branches = [str(self.workspace.branch), *await published.update()]
        await self._mirror.update_refs(own_branches, retry=at_launch)
        await published.copy_upstreams(own_branches)

    async def keep_side_branches(self, since: float) -> list[str]:
        published = PublishedBranches(self.git, self.workspace)
        await published.update()
        return await published.names() + await super().keep_side_branches(since)

    async def mend_objects(self) -> None:
        await self._clone().borrow_objects()

    async def update_guard(self) -> None:
        if self.workspace.is_managed and self.workspace.admin_dir.is_dir():
            await add_guard(self.git, self.workspace)

    @property
    def watched_folders(self) -> list[Path]:
        admin = self.workspace.admin_dir
        folders = [Path(self.git_dir), admin, admin / "reftable", Path(self.repo.git_dir)]
        return folders if self.workspace.is_managed else []

    def head_stamp(self) -> object:
        if not self.workspace.is_managed:
            return None
        workspace, admin, stamps = self.workspace, self.workspace.admin_dir, {}
        files = [Path(folder, name) for folder in (self.git_dir, admin) for name in _STAMPED_FILES]
        files += [Path(x, f"refs/heads/{workspace.branch}") for x in (self.git_dir, self.repo.git_dir)]
        files += [
            Path(workspace.path, ".git"),
            workspace.borrowed_objects,
            Path(self.git_dir, "logs/refs/heads"),  # This changes when the agent deletes a branch.
            *admin.glob("modules/*/HEAD"),
            *admin.glob("modules/*/*/HEAD"),
        ]
        for file in files:
            with contextlib.suppress(OSError):
                found = file.lstat()
                stamps[file] = found.st_ino, found.st_mtime_ns, found.st_size
        return stamps

    @property
    def _mirror(self) -> RepositoryMirror:
        return RepositoryMirror(without_store(self.git), self.work_git, self.workspace)

    def _clone(self, writing: bool = False) -> LinkedClone:
        return LinkedClone(self.git, self.tree_git(writing), self.workspace)

    async def _register(self, start: str) -> None:
        async with self.repo_lock:
            await worktree.register(self.git, self.workspace, start)

    async def _relink_submodules(self, clone: LinkedClone) -> None:
        """Point each submodule and its git folder at each other. Git links them by relative paths."""
        files, admin = SafeFolder(self.workspace.path), self.workspace.admin_dir
        async for pair in clone.submodules.pairs():
            name = os.fsencode(pair.users.tree.relative_to(self.workspace.path) / ".git")
            named = re.fullmatch(
                rb"gitdir: (.*/worktrees/%s/modules/.*)\n" % admin.name.encode(), files.read(name) or b""
            )
            if named and (pair.users.tree / os.fsdecode(named[1])).resolve() != pair.users.git_dir:
                files.write(name, FileContent.of(git_file_content(pair.users.git_dir)))
                config = "config", "--file", str(pair.agents.git_dir / "config")
                await self.work_git.run("/", *config, "core.worktree", str(pair.users.tree))
