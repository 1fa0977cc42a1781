"""A sandboxed session's own repository, and the way that its branch comes back to the user's.

In a linked worktree an agent either could not rebase, or could edit the hooks and config that the user runs.
"""

import asyncio
import os
import re
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.checkout_writer import CheckoutWriter
from graithd.workspaces.git import GitRunner
from graithd.workspaces.git_dir import (
    QUIET_FETCH,
    GitDir,
    copy_git_dir,
    download_blobs,
    server_command,
    without_store,
)
from graithd.workspaces.populate import check_out_populated
from graithd.workspaces.remotes import tracking_ref
from graithd.workspaces.repository import checkout_holding, find_branch, is_ancestor, is_being_rebased
from graithd.workspaces.transfer import CONFINED_STEP, QUIET_PUSH, Transfer, receive_pack_option
from graithd.workspaces.workspace import Workspace, remove_tree


class Clone:
    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        """`git` is for the user's repository, and `confined` for whatever an agent could have written."""
        assert workspace.repo
        self._git = git
        self._confined = confined
        self._workspace = workspace
        self._repo = workspace.repo
        self._transfer = Transfer(git, confined, workspace)
        self._admin = str(workspace.private_git_dir)
        self._refs = f"refs/graith/{os.path.basename(workspace.path)}"
        self._branch = f"refs/heads/{workspace.branch}"
        self._fetched = f"{self._refs}/heads/{workspace.branch}"
        # Where graith last put the user's branch. It goes for good once the user has moved that.
        self._synced = f"{self._refs}/synced"

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """Make it with the user's refs, settings and objects, and no files yet. It needs no lock."""
        own, tree = GitDir.of(without_store(self._git), self._repo), Path(self._workspace.path)
        tree.mkdir(parents=True)
        if commit:  # A partial clone may lack its files, and the checkout has no network.
            await download_blobs(own, [f"{commit}^{{tree}}"], report)
        report("Cloning")
        clone = await copy_git_dir(own, Path(self._admin), borrow=False, sandboxed=True)
        if not await own.git.with_hooks().ask(own.cwd, "config", "core.hooksPath"):
            await clone.add_settings([("core.hookspath", str(own.path / "hooks"))])

    async def check_out(self, commit: str, report: Callable[[str], None]) -> list[str]:
        """Write its files, confined, since the commit may hold a filter of an agent's. Returns warnings."""
        tree = Path(self._workspace.path)
        writer = CheckoutWriter(without_store(self._git), self._confined, self._repo, tree, report)
        return await check_out_populated(writer, str(self._workspace.branch), commit)

    async def sync(self) -> bool:
        """Whether the user's branch now has all that the clone's has."""
        git, repo = self._git, self._repo.path
        wanted = await self._tip_in_clone()
        source = f"--upload-pack={server_command(self._confined, 'upload-pack')}", self._admin
        await git.run(
            repo,
            "fetch",
            *QUIET_FETCH,
            "--prune",
            *source,
            f"+refs/heads/*:{self._refs}/heads/*",
            step=CONFINED_STEP,
        )
        others = f"--exclude={self._workspace.branch}", "--branches", "--remotes"
        await self._transfer.save(f"--glob={self._refs}/heads", "--not", *others)
        agents, users, synced = await self._tips()
        if wanted != agents and wanted == await self._tip_in_clone():
            return False  # Git skips a branch that has a new shallow root, and reports success.
        if not agents or users == agents:
            return True
        untouched = users in (None, synced)
        if not untouched:
            await git.run(repo, "update-ref", "-d", self._synced)
            if await self._contains(str(users), agents):
                return True
        if not (untouched or await self._contains(agents, str(users))) or await self._is_in_use():
            return False
        # One command moves both. After a kill between two, the branch would pass for the user's own.
        updates = f"update {self._branch} {agents} {users or '0' * len(agents)}\n"
        if untouched:
            updates += f"update {self._synced} {agents}\n"
        await git.pipe(repo, "update-ref", "--stdin", input=os.fsencode(updates))
        return True

    async def news(self) -> list[str]:
        """Refspecs for what the agent should see of the user's work: its base, and commits on its branch."""
        workspace = self._workspace
        users, synced = await self._tips(self._branch, self._synced)
        news = [f"+{users}:refs/remotes/local/{workspace.branch}"] if users and users != synced else []
        if not workspace.base_branch:
            return news
        name, remote, local, theirs = await find_branch(self._git, self._repo, workspace.base_branch)
        if local not in (None, workspace.base_commit) and name != workspace.branch:
            # The first always arrives, even if the agent has committed on its copy of the base.
            news += [f"+{local}:refs/remotes/local/{name}", f"{local}:refs/heads/{name}"]
        if remote and theirs not in (None, workspace.base_commit):
            news.append(f"{theirs}:{tracking_ref(remote, name)}")
        return news

    async def deliver(self, news: list[str]) -> None:
        """Push refspecs to the clone, with all that their commits need.

        Without a `+`, a ref moves only forward or from where the user once had it, so this may be refused.
        """
        own = GitDir.of(self._git, self._repo)
        tips = [refspec.removeprefix("+").partition(":")[0] for refspec in news]
        clone = GitDir(self._confined, Path(self._workspace.path), Path(self._admin))
        present = {ref: at for ref, at in (await clone.refs()).items() if re.fullmatch("[0-9a-f]+", at)}
        refs = [ref for ref in (refspec.partition(":")[2] for refspec in news) if ref in present]
        leases = [
            f"--force-with-lease={x}:{present[x]}"
            for x in refs
            if await self._users_ref_was_at(x, present[x])
        ]
        known = {present[ref] for ref in refs} | {self._workspace.base_commit}
        revisions = "--ignore-missing", *tips, "--not", *filter(None, known)
        try:
            await download_blobs(own, [*revisions], lambda _: None)
            await self._transfer.deliver(*revisions, tips=tips)
        finally:
            # A thin pack would refer to files that a partial clone lacks.
            options = (
                "--follow-tags",
                "--no-thin",
                *leases,
                receive_pack_option(self._confined, Path(self._admin)),
            )
            await own.run(*QUIET_PUSH, *options, os.sep, *news, step=CONFINED_STEP)

    async def _users_ref_was_at(self, ref: str, commit: str) -> bool:
        """Whether the user's own ref has been at the commit, so that no work of the agent's is on it."""
        if ref == self._branch or not await self._git.commit_of(self._repo.path, ref):
            return False
        earlier = await self._git.run(self._repo.path, "rev-list", "--walk-reflogs", ref, "--")
        return commit in (self._workspace.base_commit, *earlier.split())

    async def keep_other_branches(self, since: float) -> None:
        """Those that the agent has committed on, whose commits the user would otherwise lose."""
        git, repo, heads = self._git, self._repo.path, f"{self._refs}/heads/"
        listing = await git.run(repo, "for-each-ref", "--format=%(refname) %(committerdate:unix)", heads)
        for ref, _, time in (line.partition(" ") for line in listing.split("\n")):
            is_own = ref == self._fetched
            if not (self._workspace.borrowed if is_own else time.isdigit() and int(time) >= int(since)):
                continue
            if tip := await git.run(repo, "rev-list", "-1", ref, "--not", "--branches", "--remotes"):
                name = f"{self._workspace.branch}-{tip[:8] if is_own else ref.removeprefix(heads)}"
                await git.run(repo, "update-ref", f"refs/heads/{name}", ref)

    async def users_own_tip(self) -> str | None:
        """Of the session's branch in the user's repository, unless graith put it there."""
        _, users, synced = await self._tips()
        return users if users != synced else None

    async def last_fetched(self) -> str | None:
        return await self._git.commit_of(self._repo.path, self._fetched)

    async def withdraw_branch(self) -> None:
        """Unless the user has made it theirs."""
        _, ours, synced = await self._tips()
        if ours and ours == synced and not self._workspace.borrowed:
            await self._git.ask(self._repo.path, "branch", "-D", str(self._workspace.branch))

    async def forget(self) -> None:
        listing = await self._git.pipe(
            self._repo.path, "for-each-ref", "--format=delete %(refname)", self._refs
        )
        await self._git.pipe(self._repo.path, "update-ref", "--stdin", input=listing)

    async def discard(self) -> None:
        await asyncio.to_thread(remove_tree, self._workspace.path)
        if self._repo.exists:
            await self.withdraw_branch()
            await self.forget()

    async def _tip_in_clone(self) -> str | None:
        return await self._confined.commit_of(self._workspace.path, self._branch)

    async def _tips(self, *names: str) -> list[str | None]:
        names = names or (self._fetched, self._branch, self._synced)
        listing = await self._git.run(
            self._repo.path, "for-each-ref", "--format=%(refname) %(objectname)", *names
        )
        tips = dict(line.split(" ") for line in listing.split("\n") if line)
        return [tips.get(name) for name in names]

    async def _contains(self, commit: str, other: str) -> bool:
        return await is_ancestor(self._git, self._repo, other, commit)

    async def _is_in_use(self) -> bool:
        return is_being_rebased(self._repo, self._branch) or bool(
            await checkout_holding(self._git, self._repo, self._branch)
        )
