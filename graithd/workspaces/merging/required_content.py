"""Makes sure that the LFS objects and submodule commits of a merge do not exist only in a session."""

import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graithd.workspaces.checkouts.transfer import ContentTransfer
from graithd.workspaces.git import gitconfig, lfs
from graithd.workspaces.git.git_dir import (
    BRANCHES_AND_TAGS,
    DOWNLOAD_SILENCE_TIMEOUT,
    QUIET_FETCH,
    GitDir,
    init_git_dir,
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
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError


async def save_commit_content(
    git: GitRunner,
    tree_git: GitRunner,
    workspace: Workspace,
    base: str,
    commit: str,
    report: Callable[[str], None],
    store: Path | None = None,
) -> None:
    """Copy the LFS objects and submodule commits that `base..commit` needs to the user's repository.

    LFS objects come from the session, from the temporary object store `store` or from a remote. If some
    cannot be found, the error names their files.
    """
    assert workspace.repo
    own, revisions = GitDir.of(git, workspace.repo), (commit, f"^{base}")
    await ContentTransfer(git, tree_git, workspace).save(*revisions)
    if not (pointers := await lfs.find_pointers(own, *revisions)):
        return
    target = await lfs.store_of(own)
    missing = await lfs.copy_objects(pointers, [lfs.LfsStore(store / "lfs/objects")] if store else [], target)
    missing = await lfs.only_tracked(own, commit, missing)
    if cause := await lfs.download(own, missing, report):
        raise lfs.missing_content_error([pointer for pointer in missing if not target.has(pointer)], cause)


async def check_submodules_pushed(
    git: GitRunner, workspace: Workspace, base: str, commit: str, report: Callable[[str], None]
) -> None:
    """Raise an error if merging `commit` into `base` would need a submodule commit that is not pushed.

    This fetches from the remote of each submodule that has changed.
    """
    assert workspace.repo
    own = GitDir.of(git, workspace.repo)
    if not (modules := await read_submodules(own, commit)):
        return
    starts = {base, await own.query("merge-base", base, commit) or base}
    before = [module for start in starts for module in await read_submodules(own, start)]
    location = RepositoryLocation(own.path, own.cwd)
    await _PushCheck(own, workspace, report).check(modules, before, location, await remote_url(own), Path())


@dataclass
class _PushCheck:
    own: GitDir
    workspace: Workspace
    report: Callable[[str], None]

    async def check(
        self,
        modules: list[Submodule],
        before: list[Submodule],
        location: RepositoryLocation | None,
        parent_url: str,
        parent_path: Path,
    ) -> None:
        """Raise an error if a submodule in `modules`, or one inside it, is at a commit that its remote lacks.

        Those that are also in `before` are unchanged, and are skipped. `location` is the user's copy of their
        parent repository, if there is one.
        """
        for module in (each for each in modules if each not in before):
            path = parent_path / module.path
            stray = f"its submodule {path} is at a commit that is nowhere else"
            if not module.url:
                hint = f"add it with `git submodule add`, or take it out with `git rm --cached {path}`"
                raise GraithError("stray", f"{stray}, since .gitmodules has no entry for it", hint)
            earlier = [each for each in before if each.name == module.name]
            url = await self._url(module, earlier, location, parent_url, path)
            found = await location.of_users_submodule(self.own.git, module) if location else []
            local = next(iter(found), None)
            with tempfile.TemporaryDirectory() as scratch:
                remote = await self._fetch(url, Path(scratch), local, path)
                is_there = await remote.has(module.commit)
                if not (
                    is_there and await remote.run("for-each-ref", "--count=1", "--contains", module.commit)
                ):
                    raise GraithError("stray", stray, f"push that to {without_login(url)} first")
                nested = await read_submodules(remote, module.commit)
                pins = [each.commit for each in earlier if nested and await remote.has(each.commit)]
                nested_before = [each for pin in pins for each in await read_submodules(remote, pin)]
            await self.check(nested, nested_before, local, url, path)

    async def _url(
        self,
        module: Submodule,
        earlier: list[Submodule],
        parent: RepositoryLocation | None,
        parent_url: str,
        path: Path,
    ) -> str:
        """Return the URL of the remote that should have a submodule's commit.

        Raise an error if it is in the session's own folder, or if a sandboxed agent chose it and the user has
        not approved it.
        """
        key, url = f"submodule.{module.name}.url", resolve_url(module.url, parent_url)
        chosen = await GitDir.at(self.own.git, parent.git_dir).query("config", key) if parent else None
        if is_unchanged := any(each.url == module.url for each in earlier):
            url = chosen or url
        place = Path(os.path.realpath(self.own.cwd / url.removeprefix("file://")))
        session_folders = Path(self.workspace.path).resolve(), self.workspace.admin_dir.resolve()
        if self.workspace.is_managed and any(map(place.is_relative_to, session_folders)):
            cause = f"its submodule {path} has a URL in the session's own folder, so it is nowhere else"
            raise GraithError("stray", cause, "push it to a remote, and put that in .gitmodules")
        # The remote is asked with the user's credentials, so a sandboxed agent must not choose it.
        approved = await self.own.query("config", "--get-all", key) or ""
        if (
            self.workspace.needs_confined_git
            and not is_unchanged
            and url not in (chosen, *approved.split("\n"))
        ):
            cause = f"its submodule {path} has a new URL, so its commit may be nowhere else"
            raise GraithError(
                "stray", cause, f"if you trust that, run `{shlex.join(['git', 'config', key, url])}`"
            )
        return url

    async def _fetch(self, url: str, scratch: Path, local: RepositoryLocation | None, path: Path) -> GitDir:
        """Fetch the branches and tags at `url` into a new repository in `scratch` that has no other refs."""
        remote = await init_git_dir(self.own.git, scratch, self.own)
        if local:  # Borrowing the user's objects saves a download. None of their refs are used.
            lender = GitDir.at(self.own.git, local.git_dir)
            await remote.add_settings(await gitconfig.read_for_fetching(lender.git, str(lender.cwd)))
            if not (local.git_dir / "shallow").exists() and not any(
                local.git_dir.glob("objects/*/*.promisor")
            ):
                (scratch / "objects/info/alternates").write_bytes(os.fsencode(local.git_dir / "objects"))
        step = GitStep(f"Asking the remote of {path}", self.report, DOWNLOAD_SILENCE_TIMEOUT)
        options = *QUIET_FETCH[1:], "--progress", "--update-shallow"
        try:
            await remote.run("fetch", *options, "--", url, *BRANCHES_AND_TAGS, step=step)
        except GitError as error:
            cause = (
                f"its submodule {path} could not be checked, since its remote did not answer ({error.cause})"
            )
            raise GraithError("stray", cause, "try again once the remote can be reached") from None
        return remote
