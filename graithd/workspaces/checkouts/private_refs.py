"""Finds and saves the stashes, tags, branches and submodule commits that exist only in a session."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from graithd.workspaces.checkouts.repository_mirror import GivenState
from graithd.workspaces.checkouts.transfer import PIN_REFS
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Workspace
from protocol.text import counted, listed

KEPT_REFS = "refs/graith/kept"  # The stashes and tags of purged sessions are kept below this ref.
MAX_NAMES = 3
_LISTING = "--format=%(refname) %(objectname) %(objecttype)%(*objecttype) %(committerdate:unix)"


class PrivateRef(NamedTuple):
    kind: Literal["stash", "tag", "branch"]
    name: str  # A stash's name is its number.
    object: str


@dataclass
class PrivateRefs:
    """The refs that only a sandboxed session's clone has. A worktree has none, as it shares the user's."""

    git: GitRunner  # The runner for the user's repository.
    confined: GitRunner  # The runner for the clone.
    workspace: Workspace
    created: float

    async def find(self, leaving: bool = False) -> list[PrivateRef]:
        """List the clone's stashes, and the tags and branches that the user's repository lacks.

        The session's own branch is left out, and so is any branch that HEAD contains. Set `leaving` if the
        clone is about to be removed. A branch then counts even if HEAD contains it, and so does the session's
        branch if it existed before the session.
        """
        assert self.workspace.repo
        tree, spaces = self.workspace.path, ("refs/heads", "refs/tags")
        listing = await self.confined.run(tree, "for-each-ref", _LISTING, "refs/stash", *spaces)
        users = await self.git.run(self.workspace.repo.path, "for-each-ref", _LISTING, *spaces)
        found, given = [], GivenState.read(self.workspace).refs
        for line in sorted(set(listing.split("\n")) - {"", *users.split("\n")}):
            ref, target, types, date = line.split(" ")
            name = ref.split("/", 2)[-1]
            if given.get(ref) == target and name != self.workspace.branch:
                continue  # The user has had this, and has moved or deleted it since.
            if ref == "refs/stash":
                stashes = (await self.confined.run(tree, "rev-list", "--walk-reflogs", ref, "--")).split()
                found += [PrivateRef("stash", str(n), each) for n, each in enumerate(stashes or [target])]
            elif ref.startswith("refs/tags/") and types.endswith("commit"):
                found.append(PrivateRef("tag", name, target))
            elif ref.startswith("refs/heads/") and await self._is_private_branch(name, target, date, leaving):
                found.append(PrivateRef("branch", name, target))
        return found

    async def keep(self, refs: list[PrivateRef], prefix: str, spool: Path) -> list[str]:
        """Copy refs from the clone to the user's repository, and return their names there.

        A branch becomes a branch whose name begins with that of the session's. Stashes and tags go below
        `prefix`, where `git stash pop` and `git push --tags` do not find them. `spool` is a folder for
        temporary files.
        """
        workspace = self.workspace
        assert workspace.repo
        source = GitDir(self.confined, Path(workspace.path), self._git_dir)
        target = GitDir.of(self.git, workspace.repo)
        known = [
            f"^{commit}"
            for commit in [workspace.base_commit]
            if commit and await self._is_reachable_by_user(commit)
        ]
        await copy_objects(source, target, spool, *(ref.object for ref in refs), *known)
        names, updates = [], ""
        for kind, name, target_id in refs:
            if kind == "branch":
                kept = f"refs/heads/{workspace.branch}-{target_id[:8] if name == workspace.branch else name}"
            else:
                kept = f"{prefix}/{kind}/{name}"
            names.append(kept)
            updates += f"update {kept} {target_id}\n"
        await target.pipe("update-ref", "--stdin", input=os.fsencode(updates))
        return names

    @property
    def _git_dir(self) -> Path:
        assert self.workspace.private_git_dir
        return self.workspace.private_git_dir

    async def _is_private_branch(self, name: str, tip: str, date: str, leaving: bool) -> bool:
        workspace, ref = self.workspace, f"refs/heads/{name}"
        if name == workspace.branch and not (leaving and workspace.borrowed):
            return False
        # A clone begins with copies of the user's branches, which have no reflog until they move.
        if os.path.lexists(self._git_dir / "logs" / ref):
            moves = await self.confined.run(
                workspace.path, "log", "--walk-reflogs", "--format=%gs", ref, "--"
            )
            if set(moves.split("\n")) == {"push"}:
                return False  # Only graith's pushes have moved this branch, while it was the session's base.
        elif not date.isdigit() or int(date) <= self.created:
            return False
        safe = ["--remotes"] if leaving else ["--remotes", "HEAD"]
        beyond = await self.confined.run(
            workspace.path, "rev-list", "-1", "--ignore-missing", tip, "--not", *safe, "--"
        )
        return bool(beyond) and not await self._is_reachable_by_user(tip)

    async def _is_reachable_by_user(self, commit: str) -> bool:
        """Whether one of the user's branches, tags or remote branches reaches the commit."""
        assert self.workspace.repo
        # With `--missing`, a partial clone does not ask its remote for a commit that it lacks.
        walk = self.workspace.repo.path, "rev-list", "-1", "--ignore-missing", "--missing=allow-any", commit
        if not await self.git.run(*walk, "--"):
            return False
        return not await self.git.run(*walk, "--not", "--branches", "--tags", "--remotes", "--")


def describe_refs(refs: list[PrivateRef]) -> list[str]:
    """Return a phrase for each kind of ref, such as "2 stashes" or "the tag v1"."""
    stashes = sum(ref.kind == "stash" for ref in refs)
    phrases = [f"{stashes} stashes" if stashes > 1 else "a stash"] if stashes else []
    for kind, plural in ("tag", "tags"), ("branch", "branches"):
        if names := [ref.name for ref in refs if ref.kind == kind]:
            phrases.append(f"the {plural if len(names) > 1 else kind} {listed(names, MAX_NAMES)}")
    return phrases


async def describe_submodule_commits(git: GitRunner, tree: str, commit: str, prefix: str = "") -> list[str]:
    """Return a phrase for each submodule with commits that neither a remote nor `commit` refers to."""
    if not os.path.lexists(os.path.join(tree, ".gitmodules")):
        return []
    phrases = []
    for entry in (await git.run(tree, "ls-tree", "-r", "-d", "-z", commit)).split("\0"):
        if not entry.startswith("160000 "):
            continue
        fields, _, path = entry.partition("\t")
        folder, pinned = os.path.join(tree, path), fields.split()[2]
        if not os.path.lexists(os.path.join(folder, ".git")):
            continue
        # Only the branches that have moved here have a reflog. The rest are copies of the user's.
        moves = await git.run(folder, "log", "--walk-reflogs", "--format=%gD", "--glob=refs/heads", "--")
        own = "HEAD", "refs/stash", *{move.rpartition("@{")[0] for move in moves.split()}
        elsewhere = "--remotes", "--tags", f"--glob={PIN_REFS}", pinned
        if count := int(
            await git.run(folder, "rev-list", "--count", "--ignore-missing", *own, "--not", *elsewhere, "--")
        ):
            phrases.append(f"{counted(count, 'commit')} in the submodule {listed([prefix + path])}")
        if head := await git.commit_of(folder, "HEAD"):
            phrases += await describe_submodule_commits(git, folder, head, f"{prefix}{path}/")
    return phrases
