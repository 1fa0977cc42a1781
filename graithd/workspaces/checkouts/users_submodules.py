"""Gives the user's git a repository of its own for each submodule of a sandboxed worktree.

A submodule's `.git` file names a folder below the worktree's git folder. In the sandbox that is the agent's
repository of the submodule. Outside it is the one made here, which shows the commit that the worktree pins.
"""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.checkouts.paired_indexes import apply_commits, fill_index
from graithd.workspaces.checkouts.transfer import (
    CONFINED_STEP,
    QUIET_PUSH,
    ContentTransfer,
    receive_pack_option,
)
from graithd.workspaces.checkouts.worktree_guard import guard_settings
from graithd.workspaces.git import lfs
from graithd.workspaces.git.git_dir import GitDir, copy_git_dir, init_git_dir, link_objects
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.git.submodules import RepositoryLocation, read_submodules
from graithd.workspaces.workspace import Workspace, remove_tree

_SHOWN = "refs/graith/shown"  # The commit at which graith last put HEAD.
_INCOMING = "refs/remotes/local/outside"  # The agent has the user's commits here.


class SubmodulePair(NamedTuple):
    """One submodule of a sandboxed worktree, with its repository on each side of the sandbox."""

    users: RepositoryLocation
    agents: RepositoryLocation
    original: RepositoryLocation | None  # The submodule in the user's own checkout, if they have it.
    commit: str


@dataclass
class UsersSubmodules:
    git: GitRunner
    confined: GitRunner
    workspace: Workspace

    async def update(self) -> None:
        """Bring each submodule to the commit that the worktree pins, unless that lacks the user's own."""
        transfer = ContentTransfer(self.git, self.confined, self.workspace)
        async for pair in self.pairs():
            folder = GitDir.at(self.git, pair.users.git_dir)
            is_made = (folder.path / "index").exists()
            shown = await folder.git.commit_of(folder.cwd, _SHOWN) if is_made else None
            head = await folder.git.commit_of(folder.cwd, "HEAD") if shown else None
            if shown and head and head != shown:
                await self._give_agent(folder, pair, shown, head)
            if shown == pair.commit or not await GitDir.at(self.confined, pair.agents.git_dir).has(
                pair.commit
            ):
                continue
            if not is_made:
                await self._make(pair)
            await transfer.fetch_submodule(folder, pair.agents, pair.commit, may_be_shallow=True)
            if head and head != shown and await folder.run("rev-list", "-1", head, f"^{pair.commit}"):
                continue
            if head:
                await apply_commits(folder, head, pair.commit, is_users=True)
            updates = f"update HEAD {pair.commit}\nupdate {_SHOWN} {pair.commit}\n"
            await folder.pipe("update-ref", "--no-deref", "--stdin", input=updates.encode())
            if not shown:
                await fill_index(folder)

    async def pairs(self) -> AsyncIterator[SubmodulePair]:
        """Yield the submodules that the agent has, at any depth. A parent precedes its children."""
        workspace, tree = self.workspace, Path(self.workspace.path)
        assert workspace.repo and workspace.private_git_dir
        original = RepositoryLocation(Path(workspace.repo.git_dir), Path(workspace.repo.path))
        users, agents = (
            RepositoryLocation(x, tree) for x in (workspace.admin_dir, workspace.private_git_dir)
        )
        parents = [SubmodulePair(users, agents, original, "")]
        for parent in parents:
            if not (
                (parent.agents.git_dir / "modules").is_dir() and (parent.users.git_dir / "index").exists()
            ):
                continue
            for module in await read_submodules(GitDir.at(self.git, parent.users.git_dir), "HEAD"):
                users, agents = (
                    RepositoryLocation(each.git_dir / "modules" / module.name, each.tree / module.path)
                    for each in (parent.users, parent.agents)
                )
                if agents.git_dir.is_dir():
                    found = (
                        await parent.original.of_users_submodule(self.git, module) if parent.original else []
                    )
                    own = next((each for each in found if not each.is_fallback), None)
                    parents.append(pair := SubmodulePair(users, agents, own, module.commit))
                    yield pair

    async def _give_agent(self, folder: GitDir, pair: SubmodulePair, shown: str, head: str) -> None:
        """Give the agent the commit `head` that the user has made in a submodule, whose files it has already.

        It becomes the agent's HEAD, unless that has moved on from `shown`.
        """
        agents = GitDir.at(self.confined, pair.agents.git_dir)
        if await agents.git.commit_of(agents.cwd, _INCOMING) == head:
            return
        options = "--no-follow-tags", receive_pack_option(self.confined, agents.path)
        await folder.run(*QUIET_PUSH, *options, os.sep, f"+{head}:{_INCOMING}", step=CONFINED_STEP)
        pointers = await lfs.find_pointers(folder, head, f"^{shown}")
        store = lfs.store_in(self.workspace.writable_root(agents.path), agents.path)
        await lfs.send_objects(pointers, [await lfs.store_of(folder)], agents, store)
        if await agents.git.commit_of(agents.cwd, "HEAD") == shown:
            await apply_commits(agents, shown, head)
            await agents.run("update-ref", "-m", "graith: from outside", "HEAD", head, shown)

    async def _make(self, pair: SubmodulePair) -> None:
        assert self.workspace.repo
        path, source = pair.users.git_dir, GitDir.of(self.git, self.workspace.repo)
        remove_tree(path)
        if pair.original:
            source = GitDir.at(self.git, pair.original.git_dir)
            folder = await copy_git_dir(source, path, borrow=True, sandboxed=False)
            await link_objects(source.path, path / "objects")
            (path / "objects/info/alternates").unlink()
            if pair.original.tree.is_dir():
                source = GitDir(source.git, pair.original.tree, source.path)
        else:
            folder = await init_git_dir(self.git, path, source)
        await folder.add_settings([("core.bare", "false"), *await guard_settings(source)])
