"""Writes all of a commit into a new checkout: its files, their LFS content, and its submodules.

There are two passes. The first fetches objects into the git folders, with the user's rights and credentials.
The second writes the files. That can run a filter that an agent has committed, so only `tree_git` does it.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graithd.workspaces.git import gitconfig, lfs
from graithd.workspaces.git.git_dir import (
    BRANCHES_AND_TAGS,
    DOWNLOAD_SILENCE_TIMEOUT,
    QUIET_FETCH,
    GitDir,
    copy_git_dir,
    download_blobs,
    init_git_dir,
    without_store,
)
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.git.submodules import (
    RepositoryLocation,
    Submodule,
    read_submodules,
    remote_url,
    resolve_url,
)
from graithd.workspaces.git.visible_settings import without_login
from graithd.workspaces.workspace import Repository, Workspace, remove_tree
from protocol.errors import GraithError

REFRESH_SILENCE_TIMEOUT = 10.0

CONFIG_LOCK = asyncio.Lock()  # Worktrees share one config, and git fails rather than wait for its lock.


@dataclass
class _Level:
    """One repository in the checkout: either the top one, or a submodule at any depth."""

    folder: GitDir
    commit: str | None  # None stands for the index.
    path: Path  # The path is relative to the top of the checkout.
    own: RepositoryLocation | None  # The user's own copy of this repository, if they have checked it out.
    sources: list[
        RepositoryLocation
    ]  # All of the user's repositories that may have its commits, including `own`.
    url: str
    is_trusted: bool  # Whether neither the URL nor the commit was chosen by a sandboxed agent.
    in_clone: list[RepositoryLocation]  # In a trial, the copies of this repository in the sandboxed session.


@dataclass
class CheckoutWriter:
    """Fetches and writes the content of one new checkout, and collects warnings about what is missing."""

    git: GitRunner
    tree_git: GitRunner
    repo: Repository
    tree: Path
    report: Callable[[str], None]
    is_trial: bool = False  # A trial borrows the user's objects, and treats missing content as an error.
    # These folders of LFS objects are searched besides the user's own.
    lfs_stores: list[lfs.LfsStore] = field(default_factory=list)
    clone: Workspace | None = None  # In a trial, the sandboxed session, which may have LFS objects.
    git_dir: Path | None = None  # The checkout's git folder, unless that is `.git`.
    warnings: list[str] = field(default_factory=list)
    _submodules: list[tuple[Path, Submodule]] = field(default_factory=list)  # A parent precedes its children.
    _lfs_folders: list[Path] = field(default_factory=list)
    _lacks_lfs: bool = False

    async def fill(self, commit: str) -> None:
        """Fetch the LFS objects and submodules of `commit` into a clone or trial that has no files yet."""
        level = await self._top(GitDir.at(self.git, self.git_dir or self.tree / ".git"), commit)
        await self._fill_lfs(level, GitDir.of(self.git, self.repo))
        await self._fill_submodules(level)

    async def write(self, branch: str, commit: str) -> None:
        """Check `commit` out on `branch`, which is made or reset, with the submodules that `fill` fetched."""
        options = "--quiet", "--force", "--no-track", "--no-recurse-submodules"
        step = GitStep("Checking out", self.report)
        await self._writer.run(self.tree, "checkout", *options, "-B", branch, commit, step=step)
        await self._write_submodules()

    async def add_submodules(self, admin_dir: Path) -> None:
        """Fetch and check out the submodules of a linked worktree that already has its other files."""
        await self._fill_submodules(await self._top(GitDir(self.git, self.tree, admin_dir), None))
        await self._write_submodules()

    async def _top(self, folder: GitDir, commit: str | None) -> _Level:
        own = RepositoryLocation(Path(self.repo.git_dir), Path(self.repo.path))
        # A submodule commit made by an unsandboxed session exists only in that worktree's git folder.
        sources = [own, *(RepositoryLocation(each, each) for each in own.git_dir.glob("worktrees/*"))]
        url = await remote_url(GitDir.of(self.git, self.repo))
        in_clone = []
        if self.clone and self.clone.private_git_dir:
            in_clone.append(RepositoryLocation(self.clone.private_git_dir, Path(self.clone.path)))
        return _Level(folder, commit, Path(), own, sources, url, is_trusted=True, in_clone=in_clone)

    @property
    def _writer(self) -> GitRunner:
        git = without_store(self.tree_git)
        if self.is_trial:
            return git.with_config(lfs.SMUDGE_EVERYTHING).with_env(GIT_LFS_SKIP_SMUDGE="0")
        return git.with_env(GIT_LFS_SKIP_SMUDGE="1") if self._lacks_lfs else git

    def _report_missing(self, error: GraithError) -> None:
        if self.is_trial:
            raise error
        self.warnings.append(error.message)

    async def _fill_lfs(self, level: _Level, own: GitDir | None) -> None:
        """Copy or download the LFS objects that the new checkout, or one of its submodules, needs.

        `own` is the user's copy of that repository, if any. Downloaded objects are stored there too.
        """
        if not (pointers := await lfs.find_pointers(level.folder, f"{level.commit}^{{tree}}")):
            return
        downloader, target = own or level.folder, lfs.LfsStore(level.folder.path / "lfs/objects")
        stores = [await lfs.store_of(downloader), *self.lfs_stores]
        stores += [lfs.LfsStore(source.git_dir / "lfs/objects") for source in level.sources]
        if self.clone:
            stores += [lfs.store_in(self.clone.writable_root(x.git_dir), x.git_dir) for x in level.in_clone]
        missing = await lfs.copy_objects(pointers, stores, target)
        missing = await lfs.only_tracked(level.folder, str(level.commit), missing)
        if missing and (self.is_trial or await lfs.downloads_everything(downloader)):
            cause = await lfs.download(downloader, missing, self.report) if own or level.is_trusted else ""
            if missing := await lfs.copy_objects(missing, stores, target):
                self._report_missing(lfs.missing_content_error(missing, cause, level.path))
        self._lacks_lfs |= bool(missing)
        if any(map(target.has, pointers)):
            self._lfs_folders.append(level.path)

    async def _fill_submodules(self, parent: _Level) -> None:
        try:
            modules = await read_submodules(parent.folder, parent.commit)
        except GraithError as error:
            cause = f"its submodules could not be read ({error.message})"
            self._report_missing(GraithError("submodule", cause, error.hint))
            return
        known = await self._users_submodules(parent) if modules else []
        for module in modules:
            git_dir = parent.folder.path / "modules" / module.name
            tree = self.tree / parent.path / module.path
            if not parent.commit and (not tree.is_dir() or (tree / ".git").exists() or git_dir.exists()):
                continue  # The submodule is outside a sparse worktree, or is checked out already.
            try:
                await self._fill_submodule(parent, module, git_dir, known)
            except GitError as error:
                remove_tree(git_dir)
                cause = f"the submodule {parent.path / module.path} could not be fetched ({error.cause})"
                hint = "push its commit, or run `git submodule update --init` in your checkout"
                self._report_missing(GraithError("submodule", cause, hint))

    async def _fill_submodule(
        self, parent: _Level, module: Submodule, git_dir: Path, known: list[Submodule]
    ) -> None:
        is_known = any((each.name, each.url) == (module.name, module.url) for each in known)
        if not module.url:
            if is_known:
                # The user's own commit has no URL for it either, so any clone has an empty folder there.
                return
            raise GitError("submodule", ".gitmodules has no entry for it")
        found = {each: await each.of_users_submodule(self.git, module) for each in parent.sources}
        sources = [each for locations in found.values() for each in locations if each.git_dir != git_dir]
        own = next((each for each in found[parent.own] if not each.is_fallback), None) if parent.own else None
        is_inactive = await self._users_setting(parent, module, "active", "--type=bool") == "false"
        if (module.is_optional or is_inactive) and not own:
            return
        chosen = await self._users_setting(parent, module, "url")
        url = chosen if chosen and is_known else resolve_url(module.url, parent.url)
        may_fetch = not self.tree_git.confine or is_known or url == chosen
        lender = GitDir.at(self.git, own.git_dir) if own else None
        folder = await self._make_folder(parent, git_dir, lender, url)
        await self._fetch(folder, module, sources, url if may_fetch else None)
        await download_blobs(folder, [f"{module.commit}^{{tree}}"], self.report)
        await folder.run("update-ref", "--no-deref", "HEAD", module.commit)
        async with CONFIG_LOCK:
            if not await parent.folder.query("config", f"submodule.{module.name}.url"):
                await parent.folder.run("config", f"submodule.{module.name}.url", self._url_to_store(url))
        self._submodules.append((parent.path, module))
        is_trusted = not self.tree_git.confine or module in known
        in_clone = [each for location in parent.in_clone for each in location.of_submodule(module)]
        path = parent.path / module.path
        level = _Level(folder, module.commit, path, own, sources, url, is_trusted, in_clone)
        await self._fill_lfs(level, lender)
        await self._fill_submodules(level)

    async def _users_setting(self, parent: _Level, module: Submodule, key: str, *options: str) -> str | None:
        if not parent.own:
            return None
        theirs = GitDir.at(self.git, parent.own.git_dir)
        return await theirs.query("config", *options, f"submodule.{module.name}.{key}")

    async def _users_submodules(self, parent: _Level) -> list[Submodule]:
        """Return the submodules that the user's own copy of the repository `parent` has at its HEAD.

        If the user has no copy, return those of `parent` itself, unless a sandboxed agent may have chosen it.
        """
        if parent.own:
            theirs = GitDir.at(self.git, parent.own.git_dir)
            return await read_submodules(theirs, "HEAD") if await theirs.has("HEAD") else []
        return await read_submodules(parent.folder, parent.commit) if parent.is_trusted else []

    def _url_to_store(self, url: str) -> str:
        return without_login(url) if self.tree_git.confine else url

    async def _make_folder(self, parent: _Level, path: Path, lender: GitDir | None, url: str) -> GitDir:
        if lender:
            borrow = self.is_trial and lender.path.is_relative_to(Path(self.repo.git_dir, "modules"))
            return await copy_git_dir(lender, path, borrow=borrow, sandboxed=bool(self.tree_git.confine))
        folder = await init_git_dir(self.git, path, parent.folder)
        await folder.add_settings(gitconfig.for_new_submodule(self._url_to_store(url)))
        return folder

    async def _fetch(
        self, folder: GitDir, module: Submodule, sources: list[RepositoryLocation], url: str | None
    ) -> None:
        """Fetch a submodule's commit from a local repository if one has it, and otherwise from `url`.

        Unless this is a trial, the branches and tags at `url` are fetched even if the commit was found
        locally.
        """
        options, commit = (*QUIET_FETCH[1:], "--update-shallow", "--progress", "--"), module.commit
        for source in sources:
            if not await folder.has(commit) and await GitDir.at(self.git, source.git_dir).has(commit):
                await folder.run("-c", "protocol.version=2", "fetch", *options, str(source.git_dir), commit)
        if (is_here := await folder.has(commit)) and (self.is_trial or not url):
            return
        if not url:
            raise GitError("submodule", "its URL is not one that your checkout has")
        # `git submodule` restricts the protocols in the same way.
        git = folder.git.with_env(GIT_PROTOCOL_FROM_USER="0")
        limit = REFRESH_SILENCE_TIMEOUT if is_here else DOWNLOAD_SILENCE_TIMEOUT
        step = GitStep("Fetching submodules", self.report, limit)
        try:
            await git.run(folder.cwd, "fetch", *options, url, *BRANCHES_AND_TAGS, step=step)
        except GitError as error:
            if not is_here:
                raise
            warning = f"the submodule {module.path} has only the commits that are here ({error.cause})"
            self.warnings.append(warning)
        if not await folder.has(commit):
            await git.run(folder.cwd, "fetch", *options, url, commit, step=step)

    async def _write_submodules(self) -> None:
        step = GitStep("Checking out submodules", self.report)
        for parent in dict.fromkeys(parent for parent, _ in self._submodules):
            paths = [f":(literal){module.path}" for each, module in self._submodules if each == parent]
            update = "submodule", "update", "--init", "--checkout", "--force", "--no-fetch", "--", *paths
            try:
                await self._writer.run(self.tree / parent, *update, step=step)
            except GitError as error:
                cause = f"its submodules could not be checked out ({error.cause})"
                self._report_missing(GraithError("submodule", cause))
        # Every LFS file was written as a pointer. Replace those whose content is available.
        if self._lacks_lfs:
            for path in self._lfs_folders:
                if os.path.lexists(self.tree / path / ".git"):
                    await without_store(self.tree_git).run(self.tree / path, "lfs", "checkout", step=step)
