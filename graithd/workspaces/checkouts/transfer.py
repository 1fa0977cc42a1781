"""Copies LFS objects and submodule commits between a session and the user's repository."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graithd.workspaces.git import gitconfig, lfs
from graithd.workspaces.git.git_dir import QUIET_FETCH, GitDir, init_git_dir, promisor_remotes, server_command
from graithd.workspaces.git.runner import CONFINED_SILENCE_TIMEOUT, GitRunner, GitStep
from graithd.workspaces.git.submodules import (
    RepositoryLocation,
    Submodule,
    pinned_in,
    read_submodules,
    remote_url,
    resolve_url,
)
from graithd.workspaces.git.visible_settings import without_login
from graithd.workspaces.workspace import Workspace

PIN_REFS = "refs/graith/pins"  # In a submodule's repository, these refs keep commits safe from `git gc`.
QUIET_PUSH = (
    "-c",
    "push.pushOption=",
    "push",
    "--quiet",
    "--no-verify",
    "--no-signed",
    "--recurse-submodules=no",
)
CONFINED_STEP = GitStep("", lambda _: None, CONFINED_SILENCE_TIMEOUT)


def receive_pack_option(confined: GitRunner, git_dir: Path) -> str:
    """Return a `git push` option that sends the push to `git_dir`, whatever address the push is given.

    The receiving git runs in the sandbox of `confined`.
    """
    settings = {"receive.autogc": "false", "receive.shallowUpdate": "true"}
    # A submodule's `core.worktree` is relative, and leads nowhere unless the git folder is at its usual path.
    serve = f"--work-tree={git_dir}", "receive-pack", str(git_dir)
    return f"--receive-pack={server_command(confined.with_config(settings), *serve)} #"


async def partial_clone_refspecs(source: GitDir) -> list[str]:
    """Return the refspecs to add to a push from `source` to a copy of it, if it is a partial clone.

    Git 2.39 hangs when it receives a push in which each ref names an object that it has from its promisor
    remote. A new blob is never one of those.
    """
    if not await promisor_remotes(source):
        return []
    blob = await source.pipe("hash-object", "-w", "--stdin", input=os.urandom(16))
    return [f"+{blob.decode().strip()}:refs/graith/nonce"]


@dataclass
class ContentTransfer:
    """Copies LFS objects and submodule commits, at any depth, between a session and the user's repository."""

    git: GitRunner  # The runner for the user's repository.
    tree_git: GitRunner  # The runner for the session's folder.
    workspace: Workspace
    admin_dir: Path | None = None  # The worktree's git folder, if it has been moved to the trash.

    async def save(self, *revisions: str) -> None:
        """Copy the LFS objects and submodule commits that `revisions` need to the user's repository.

        They come from the session. The commits that `revisions` select must be in the user's repository
        already.
        """
        own, location, session = self._top_level()
        await self._save(own, location, [session], revisions)

    async def deliver(self, *revisions: str, tips: Sequence[str] = ()) -> None:
        """Copy the LFS objects and submodule commits that `revisions` need into the session's clone.

        They come from the user's repository, and only sandboxed git writes to the clone. If the user lacks
        LFS objects of the commits in `tips`, those are downloaded first.
        """
        own, location, session = self._top_level()
        if pointers := await lfs.find_pointers(own, *revisions):
            store = await lfs.store_of(own)
            missing = {pointer.oid for pointer in pointers if not store.has(pointer)}
            if missing and tips and await lfs.downloads_everything(own):
                newest = await lfs.find_pointers(own, *(f"{tip}^{{tree}}" for tip in tips))
                await lfs.download(own, [each for each in newest if each.oid in missing], lambda _: None)
        await self._deliver(own, location, session, pointers, await pinned_in(own, *revisions))

    def _top_level(self) -> tuple[GitDir, RepositoryLocation, RepositoryLocation]:
        repo, tree = self.workspace.repo, Path(self.workspace.path)
        assert repo
        admin_dir = self.admin_dir or self.workspace.admin_dir
        session = RepositoryLocation(self.workspace.private_git_dir or admin_dir, tree)
        return GitDir.of(self.git, repo), RepositoryLocation(Path(repo.git_dir), Path(repo.path)), session

    def _lfs_store(self, session: RepositoryLocation) -> lfs.LfsStore:
        if self.workspace.private_git_dir:
            return lfs.store_in(self.workspace.writable_root(session.git_dir), session.git_dir)
        return lfs.LfsStore(session.git_dir / "lfs/objects")

    async def _save(
        self,
        own: GitDir,
        location: RepositoryLocation,
        sessions: list[RepositoryLocation],
        revisions: tuple[str, ...],
    ) -> None:
        if pointers := await lfs.find_pointers(own, *revisions):
            await lfs.copy_objects(pointers, [*map(self._lfs_store, sessions)], await lfs.store_of(own))
        for module, commits in _by_submodule(await pinned_in(own, *revisions)):
            sources = [each for session in sessions for each in session.of_submodule(module)]
            holders = {commit: await self._holder(sources, commit) for commit in commits}
            held = {commit: source for commit, source in holders.items() if source}
            # graith's fallback repository also takes commits that the user's cannot, such as a new shallow
            # root.
            found = await location.of_users_submodule(self.git, module)
            for target in dict.fromkeys([*found[:1], location.fallback(module)]):
                if held and not (target.git_dir / "HEAD").exists():
                    await init_git_dir(self.git, target.git_dir, own)
                folder = GitDir.at(self.git, target.git_dir)
                fetch = partial(self.fetch_submodule, folder, may_be_shallow=target.is_fallback)
                if saved := [each for each in held if await fetch(held[each], each)]:
                    await self._save(folder, target, sources, (*saved, "--not", "--branches", "--remotes"))
                held = {commit: source for commit, source in held.items() if commit not in saved}

    async def _holder(self, sources: list[RepositoryLocation], commit: str) -> RepositoryLocation | None:
        for source in sources:
            if await GitDir.at(self.tree_git, source.git_dir).has(commit):
                return source
        return None

    async def fetch_submodule(
        self, folder: GitDir, source: RepositoryLocation, commit: str, may_be_shallow: bool
    ) -> bool:
        """Fetch a submodule's `commit` from the session into `folder`, the user's copy of that submodule.

        It gets a ref that keeps it from `git gc`, unless a ref reaches it already. Return whether one now
        does.
        """
        if await folder.has(commit) and await folder.run("for-each-ref", "--count=1", "--contains", commit):
            return True
        server = self.tree_git.with_config({"uploadpack.allowAnySHA1InWant": "true"})
        # In the trash, `core.worktree` names a folder that is gone.
        serve = f"--work-tree={source.git_dir}", "upload-pack", str(source.git_dir)
        # Unconfined git looks at the address that it is given, so that is never a path of the agent's.
        upload = f"--upload-pack={server_command(server, *serve)} #"
        options = *QUIET_FETCH, upload, *(["--update-shallow"] if may_be_shallow else [])
        await folder.run("fetch", *options, os.sep, f"{commit}:{PIN_REFS}/{commit}", step=CONFINED_STEP)
        return await folder.has(f"{PIN_REFS}/{commit}")

    async def _deliver(
        self,
        own: GitDir,
        location: RepositoryLocation,
        session: RepositoryLocation,
        pointers: list[lfs.LfsPointer],
        pins: list[Submodule],
    ) -> None:
        if pointers:
            clone = GitDir.at(self.tree_git, session.git_dir)
            await lfs.send_objects(pointers, [await lfs.store_of(own)], clone, self._lfs_store(session))
        for module, commits in _by_submodule(pins):
            for source in await location.of_users_submodule(self.git, module):
                folder = GitDir.at(self.git, source.git_dir)
                if not (held := [commit for commit in commits if await folder.has(commit)]):
                    continue
                target = next(iter(session.of_submodule(module)), None)
                target = target or await self._add_submodule(own, session, module)
                refspecs = [f"{commit}:{PIN_REFS}/{commit}" for commit in held]
                options = "--no-follow-tags", receive_pack_option(self.tree_git, target.git_dir)
                await folder.run(*QUIET_PUSH, *options, os.sep, *refspecs, step=CONFINED_STEP)
                inner = await lfs.find_pointers(folder, *(f"{commit}^{{tree}}" for commit in held))
                nested = [each for commit in held for each in await read_submodules(folder, commit)]
                await self._deliver(folder, source, target, inner, nested)

    async def _add_submodule(
        self, own: GitDir, session: RepositoryLocation, module: Submodule
    ) -> RepositoryLocation:
        """Make an empty repository for a submodule in the clone, where `git submodule update` will use it."""
        folder = await init_git_dir(self.tree_git, session.git_dir / "modules" / module.name, own)
        url = without_login(resolve_url(module.url, await remote_url(own)))
        for key, value in gitconfig.for_new_submodule(url):
            await folder.run("config", key, value)
        return RepositoryLocation(folder.path, session.tree / module.path)


def _by_submodule(pins: list[Submodule]) -> list[tuple[Submodule, list[str]]]:
    grouped: defaultdict[tuple[str, str], list[Submodule]] = defaultdict(list)
    for pin in pins:
        grouped[pin.name, pin.path].append(pin)
    return [(same[0], [*dict.fromkeys(pin.commit for pin in same)]) for same in grouped.values()]
