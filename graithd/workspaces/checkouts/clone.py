"""Makes a sandboxed session's own repository, and syncs its branch with the user's repository.

A sandboxed agent cannot use the git folder of a linked worktree. Either it could not rebase, or it could
edit the hooks and the config that the user's git runs.
"""

import asyncio
import os
import re
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.checkouts.checkout_writer import CheckoutWriter
from graithd.workspaces.checkouts.divergence import REFUSED, Divergence, held, unmerged
from graithd.workspaces.checkouts.populate import check_out_populated
from graithd.workspaces.checkouts.transfer import (
    CONFINED_STEP,
    QUIET_PUSH,
    ContentTransfer,
    partial_clone_refspecs,
    receive_pack_option,
)
from graithd.workspaces.git.git_dir import (
    QUIET_FETCH,
    GitDir,
    copy_git_dir,
    download_blobs,
    server_command,
    without_store,
)
from graithd.workspaces.git.remotes import tracking_ref
from graithd.workspaces.git.repository import checkout_holding, find_branch, is_ancestor, is_being_rebased
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Workspace, remove_tree


class Clone:
    """A sandboxed session's repository, together with the refs that track it in the user's repository."""

    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        """`git` runs in the user's repository. `confined` runs git in the sandbox, and is for the clone."""
        assert workspace.repo
        self._git = git
        self._confined = confined
        self._workspace = workspace
        self._repo = workspace.repo
        self._transfer = ContentTransfer(git, confined, workspace)
        self._admin = str(workspace.private_git_dir)
        self._refs = f"refs/graith/{workspace.admin_dir.name}"
        self._branch = f"refs/heads/{workspace.branch}"
        self._fetched = f"{self._refs}/heads/{workspace.branch}"
        # This ref records where graith last put the user's branch, or last took it from.
        self._synced = f"{self._refs}/synced"

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """Make the clone with the user's refs, settings and objects, but no files. This needs no lock."""
        own = GitDir.of(without_store(self._git), self._repo)
        if commit:  # A partial clone may lack the commit's files, and the confined checkout has no network.
            await download_blobs(own, [f"{commit}^{{tree}}"], report)
        await self._make_git_dir(own, report)

    async def _make_git_dir(self, own: GitDir, report: Callable[[str], None]) -> None:
        Path(self._workspace.path).mkdir(parents=True)
        report("Cloning")
        await copy_git_dir(own, Path(self._admin), borrow=False, sandboxed=True)

    async def check_out(self, commit: str, report: Callable[[str], None]) -> list[str]:
        """Write the files of `commit` into the clone, and return warnings.

        Git runs in the sandbox for this, since the commit may name a filter that an agent wrote.
        """
        tree, git = Path(self._workspace.path), without_store(self._git)
        writer = CheckoutWriter(git, self._confined, self._repo, tree, report, git_dir=Path(self._admin))
        return await check_out_populated(writer, str(self._workspace.branch), commit)

    async def sync(self) -> Divergence | None:
        """Fetch the clone's branches, and move the user's copy of the session's branch if that is safe.

        Return None if the user's branch then has every commit of the clone's branch.
        """
        git, repo = self._git, self._repo.path
        wanted = await self._tip_in_clone()
        await self._fetch_branches("--prune", f"+refs/heads/*:{self._refs}/heads/*")
        agents, users, synced = await self._tips()
        if wanted != agents and wanted == await self._tip_in_clone():
            return REFUSED  # Git skips a branch that has a new shallow root, and reports success.
        if not agents or users == agents:
            return None
        untouched = users in (None, synced)
        if not untouched:  # From now on the branch is only fast-forwarded.
            await git.run(repo, "update-ref", "-d", self._synced)
            if await self._contains(str(users), agents):
                return None
            if not await self._contains(agents, str(users)):
                return unmerged(self._workspace.branch)
        if await self._is_in_use():
            return held(self._workspace.branch)
        # One command moves both refs. If the daemon were killed between two commands, it would later seem
        # that the user had moved the branch.
        updates = f"update {self._branch} {agents} {users or '0' * len(agents)}\n"
        if untouched:
            updates += f"update {self._synced} {agents}\n"
        await git.pipe(repo, "update-ref", "--stdin", input=os.fsencode(updates))
        return None

    async def pending_updates(self) -> list[str]:
        """Return refspecs for the base's new commits, and for the user's commits on the session's branch.

        `deliver` pushes them to the clone.
        """
        workspace = self._workspace
        users, synced = await self._tips(self._branch, self._synced)
        refspecs = [f"+{users}:refs/remotes/local/{workspace.branch}"] if users and users != synced else []
        if not workspace.base_branch:
            return refspecs
        name, remote, local, remote_tip = await find_branch(self._git, self._repo, workspace.base_branch)
        if local not in (None, workspace.base_commit) and name != workspace.branch:
            # The forced refspec always succeeds, even if the agent has committed on its copy of the base.
            refspecs += [f"+{local}:refs/remotes/local/{name}", f"{local}:refs/heads/{name}"]
        if remote and remote_tip not in (None, workspace.base_commit):
            refspecs.append(f"{remote_tip}:{tracking_ref(remote, name)}")
        return refspecs

    async def deliver(self, refspecs: list[str]) -> None:
        """Push refspecs to the clone, with the LFS objects and submodule commits that they need.

        A refspec without `+` moves its ref only forward, or away from a commit at which the user's own ref
        once was. Otherwise the push fails.
        """
        own = GitDir.of(self._git, self._repo)
        tips = [refspec.removeprefix("+").partition(":")[0] for refspec in refspecs]
        clone = GitDir(self._confined, Path(self._workspace.path), Path(self._admin))
        present = {ref: at for ref, at in (await clone.refs()).items() if re.fullmatch("[0-9a-f]+", at)}
        refs = [ref for ref in (refspec.partition(":")[2] for refspec in refspecs) if ref in present]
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
            refspecs = refspecs + await partial_clone_refspecs(own)
            await own.run(*QUIET_PUSH, *options, os.sep, *refspecs, step=CONFINED_STEP)

    async def _users_ref_was_at(self, ref: str, commit: str) -> bool:
        """Whether `ref` was ever at `commit` in the user's repository, so the commit is not the agent's."""
        if ref == self._branch or not await self._git.commit_of(self._repo.path, ref):
            return False
        earlier = await self._git.run(self._repo.path, "rev-list", "--walk-reflogs", ref, "--")
        return commit in (self._workspace.base_commit, *earlier.split())

    async def keep_other_branches(self, since: float) -> list[str]:
        """Give the user's repository a branch for each extra branch that the agent made commits on.

        Only commits that the user would otherwise lose count. `since` is the time at which the session was
        created. The session's own branch counts too if it existed before the session. Return their names.
        """
        names = []
        git, repo, heads = self._git, self._repo.path, f"{self._refs}/heads/"
        listing = await git.run(repo, "for-each-ref", "--format=%(refname) %(committerdate:unix)", heads)
        for ref, _, time in (line.partition(" ") for line in listing.split("\n")):
            is_own = ref == self._fetched
            if not (self._workspace.borrowed if is_own else time.isdigit() and int(time) >= int(since)):
                continue
            if tip := await git.run(repo, "rev-list", "-1", ref, "--not", "--branches", "--remotes"):
                name = f"{self._workspace.branch}-{tip[:8] if is_own else ref.removeprefix(heads)}"
                await git.run(repo, "update-ref", f"refs/heads/{name}", ref)
                names.append(name)
        return names

    async def users_own_tips(self) -> dict[str, str]:
        """Return the commits at which the user, and not graith, has left the work, by the clone's names."""
        _, users, synced = await self._tips()
        return {f"local/{self._workspace.branch}": users} if users and users != synced else {}

    async def last_fetched(self) -> str | None:
        """Return the commit that the session's branch was at when `sync` last fetched it from the clone."""
        return await self._git.commit_of(self._repo.path, self._fetched)

    async def withdraw_branch(self) -> None:
        """Delete the session's branch from the user's repository, unless the user made or has moved it."""
        _, ours, synced = await self._tips()
        if ours and ours == synced and not self._workspace.borrowed:
            await self._git.query(self._repo.path, "branch", "-D", str(self._workspace.branch))

    async def forget(self) -> None:
        """Delete the refs that track the clone from the user's repository."""
        listing = await self._git.pipe(
            self._repo.path, "for-each-ref", "--format=delete %(refname)", self._refs
        )
        await self._git.pipe(self._repo.path, "update-ref", "--stdin", input=listing)

    async def discard(self) -> None:
        """Remove the clone's folder, and its branch and refs in the user's repository."""
        await asyncio.to_thread(remove_tree, self._workspace.path)
        if self._repo.exists:
            await self.withdraw_branch()
            await self.forget()

    async def _fetch_branches(self, *arguments: str) -> None:
        """Run `git fetch` from the clone, and copy the content that its branches then need."""
        # Unconfined git looks at the address that it is given, so that is never a path of the agent's.
        source = f"--upload-pack={server_command(self._confined, 'upload-pack', self._admin)} #", os.sep
        await self._git.run(self._repo.path, "fetch", *QUIET_FETCH, *source, *arguments, step=CONFINED_STEP)
        others = f"--exclude={self._workspace.branch}", "--branches", "--remotes"
        await self._transfer.save(f"--glob={self._refs}/heads", "--not", *others)

    async def _tip_in_clone(self) -> str | None:
        return await self._confined.commit_of(self._workspace.path, self._branch)

    async def _tips(self, *names: str) -> list[str | None]:
        """Return the commit of each named ref in the user's repository, or None for a ref that is missing.

        With no names, return three commits of the session's branch: where the clone had it at the last fetch,
        where the user's repository has it, and where graith last put it in the user's repository.
        """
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
