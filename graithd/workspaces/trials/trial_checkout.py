"""Makes the checkout that a check runs in. It holds all of one commit, and borrows the user's history."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graithd.workspaces.checkouts.checkout_writer import CheckoutWriter
from graithd.workspaces.checkouts.populate import check_out_populated
from graithd.workspaces.git import gitconfig, lfs
from graithd.workspaces.git.git_dir import GitDir, copy_git_dir, download_blobs, without_store
from graithd.workspaces.git.runner import GitRunner, GitStep
from graithd.workspaces.workspace import Repository, Workspace
from protocol.errors import GraithError

TRIAL_BRANCH = "graith-trial"
_SETTINGS_DIGEST = "graith.settingsdigest"
# A change to submodules or attributes affects files that `git checkout` would not write again.
_NEEDS_NEW_CHECKOUT = re.compile(r"(?:^|\0):(?:160000 \d+|\d+ 160000) |[\0/]\.git(?:attributes|modules)\0")


@dataclass
class TrialCheckout:
    """The folder in which a check runs on one commit."""

    git: GitRunner  # The runner for the user's repository. It also sees `store`.
    tree_git: GitRunner  # The only runner that is used in `tree` once the commit's files are there.
    repo: Repository
    tree: Path
    report: Callable[[str], None]
    store: Path | None = None  # A temporary object store that may hold the commit.

    async def make(self, commit: str, session: Workspace | None = None) -> list[str]:
        """Check out all of `commit` and return warnings, or raise an error that names what is missing.

        LFS objects are also taken from `session`, the workspace in which the commit was made.
        """
        own = self._own
        await download_blobs(self._source, [f"{commit}^{{tree}}"], self.report)
        digest = await _settings_digest(own)
        self.tree.mkdir(parents=True, exist_ok=True)
        trial = await copy_git_dir(
            own, self.tree / ".git", borrow=True, sandboxed=bool(self.tree_git.confine)
        )
        await trial.add_settings([(_SETTINGS_DIGEST, digest)])
        if self.store:
            await _send_store_objects(self._source, trial, commit)
        stores = _lfs_stores(self.store)
        writer = CheckoutWriter(
            own.git,
            self.tree_git,
            self.repo,
            self.tree,
            self.report,
            is_trial=True,
            lfs_stores=stores,
            clone=session if session and session.private_git_dir else None,
        )
        return await check_out_populated(writer, TRIAL_BRANCH, commit)

    async def move(self, commit: str) -> None:
        """Switch the trial's existing checkout to `commit`, and leave its untracked and ignored files alone.

        Changes that `setup` made to tracked files are kept too. An error is raised if the commit changes such
        a file, or if a new checkout would differ in any other way.
        """
        source = self._source
        writer = (
            without_store(self.tree_git).with_config(lfs.SMUDGE_EVERYTHING).with_env(GIT_LFS_SKIP_SMUDGE="0")
        )
        trial = GitDir(writer, self.tree, self.tree / ".git")
        if await trial.query("config", _SETTINGS_DIGEST) != await _settings_digest(self._own):
            raise _cannot_move("the repository's settings have changed")
        await download_blobs(source, [f"{commit}^{{tree}}"], self.report)
        if self.store:
            await _send_store_objects(source, trial, commit)
        await _check_can_move(trial, commit)
        await _send_lfs(source, trial, commit, _lfs_stores(self.store), self.report)
        await _copy_refs(self._own, trial)
        command = "checkout", "--quiet", "--no-overwrite-ignore", "--no-track", "--no-recurse-submodules"
        await trial.run(*command, "-B", TRIAL_BRANCH, commit, step=GitStep("Checking out", self.report))

    @property
    def _source(self) -> GitDir:
        """The user's repository, with a runner that also reads the temporary object store `self.store`."""
        return GitDir.of(self.git, self.repo)

    @property
    def _own(self) -> GitDir:
        """The user's repository, with a runner that does not see the temporary object store `self.store`."""
        return GitDir.of(without_store(self.git), self.repo)


async def _check_can_move(trial: GitDir, commit: str) -> None:
    changes = await trial.run("diff-tree", "-r", "-z", "--ignore-submodules=none", "HEAD", commit)
    if _NEEDS_NEW_CHECKOUT.search(changes):
        raise _cannot_move("the commit has other submodules or attributes")
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all"
    edited = {entry[3:] for entry in (await trial.run("status", *options)).split("\0") if entry}
    if both := edited.intersection(changes.split("\0")[1::2]):
        raise _cannot_move(f"its setup has changed {min(both)!r}, and so does the commit")


def _cannot_move(cause: str) -> GraithError:
    return GraithError("stale_trial", f"the trial's checkout cannot be used again, since {cause}")


def _lfs_stores(store: Path | None) -> list[lfs.LfsStore]:
    return [lfs.LfsStore(store / "lfs/objects")] if store else []


async def _settings_digest(own: GitDir) -> str:
    """Hash the settings and git files that a trial's checkout copies from the user's repository."""
    scopes = "system", "global", "local", "worktree"
    settings = await gitconfig.read_settings(own.git, str(own.cwd), *scopes, secrets=True)
    lasting = [each for each in settings if not each[0].startswith(("branch.", "lfs.repositoryformat"))]
    return hashlib.sha256(ascii((lasting, own.copied_files())).encode()).hexdigest()


async def _send_store_objects(source: GitDir, trial: GitDir, commit: str) -> None:
    """Copy into the trial's repository those objects of `commit` that only a temporary object store has."""
    options = "--objects", "--no-object-names", "--missing=allow-any"
    if not (names := await source.pipe("rev-list", *options, commit, "--not", "--branches", "--remotes")):
        return
    with tempfile.TemporaryFile() as wanted, tempfile.TemporaryFile() as pack, open(os.devnull, "wb") as sink:
        wanted.write(names)
        packing = "pack-objects", "--local", "--non-empty", "--stdout", "--quiet"
        await source.stream(*packing, stdin=wanted, stdout=pack)
        if os.fstat(pack.fileno()).st_size:
            await trial.stream("index-pack", "--stdin", stdin=pack, stdout=sink)


async def _send_lfs(
    source: GitDir, trial: GitDir, commit: str, stores: list[lfs.LfsStore], report: Callable[[str], None]
) -> None:
    target = lfs.store_in(trial.cwd)
    pointers = [x for x in await lfs.find_pointers(source, f"{commit}^{{tree}}") if not target.has(x)]
    if not pointers:
        return
    stores = [await lfs.store_of(source), *stores]
    pointers = await lfs.only_tracked(source, commit, await lfs.send_objects(pointers, stores, trial, target))
    cause = await lfs.download(source, pointers, report)
    if missing := await lfs.send_objects(pointers, stores, trial, target):
        raise lfs.missing_content_error(missing, cause)


async def _copy_refs(own: GitDir, trial: GitDir) -> None:
    wanted, present = await own.refs(), await trial.refs()
    for refs in wanted, present:
        refs.pop(f"refs/heads/{TRIAL_BRANCH}", None)
    changed = {name: value for name, value in wanted.items() if present.get(name) != value}
    deletions = [f"delete {name}\n" for name in present if name not in wanted]
    updates = [f"update {name} {to}\n" for name, to in changed.items() if not to.startswith("ref: ")]
    # Git cannot delete `a` and make `a/b` in one transaction.
    for commands in filter(None, [deletions, updates]):
        await trial.pipe("update-ref", "--no-deref", "--stdin", input=os.fsencode("".join(commands)))
    for name, value in changed.items():
        if value.startswith("ref: "):
            await trial.run("symbolic-ref", name, value.removeprefix("ref: "))
