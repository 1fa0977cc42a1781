"""Computes merges, squashes and rebases as git objects, without touching any index, file or branch."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from graithd.workspaces.git.repository import is_ancestor
from graithd.workspaces.git.runner import GRAITH_IDENTITY, GitError, GitRunner, GitStep, split_names
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.messages.work import MergeMethod
from protocol.text import listed

SIGNING_TIMEOUT = 120.0


class MergeConflict(GraithError):
    def __init__(self, files: list[str]) -> None:
        super().__init__("conflict", f"it conflicts in {listed(files)}")
        self.files = files


class MergedTree(NamedTuple):
    tree: str
    conflicts: list[str]


class _LoggedCommit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    committer: str
    committed_at: int
    identity: str  # A commit and its signed copy have this in common.


@dataclass
class Merger:
    """Merges and compares the commits of one repository. New objects go wherever `git` writes them."""

    git: GitRunner
    repo: Repository
    report: Callable[[str], None] = lambda _: None  # This is called if a signing program is slow.

    async def try_merge(self, ours: str, theirs: str) -> MergedTree:
        """Merge two commits, and return the resulting tree and the paths that conflict."""
        options = "--write-tree", "--name-only", "-z"
        try:
            answer = await self.git.pipe(self.repo.path, "merge-tree", *options, ours, theirs, ok_status=1)
        except GitError as error:
            if "usage" in error.cause or "unknown rev" in error.cause:
                raise GraithError("old_git", "trial merges need git 2.38 or later", "upgrade git") from None
            if "unrelated" in error.cause and os.path.exists(os.path.join(self.repo.git_dir, "shallow")):
                error.hint = "this clone is too shallow to join them, so run `git fetch --unshallow`"
            raise
        listing, _, messages = answer.partition(b"\0\0")  # Only a merge with conflicts has messages.
        if not (names := split_names(listing)):
            raise GitError("merge-tree", "a commit is missing")
        conflicts = names[1:] or _paths_in_conflict(split_names(messages))
        # Git adds a commit's id to the name of a file that is in the way of a folder.
        return MergedTree(names[0], sorted({re.sub(r"~[0-9a-f]{40,64}$", "", name) for name in conflicts}))

    async def try_cherry_pick(self, onto: str, before: str, after: str) -> MergedTree:
        """Apply the change from `before` to `after` to `onto`. Return the tree and the conflicting paths."""
        return await self.try_merge(
            await self.temporary_commit(onto, before), await self.temporary_commit(after, before)
        )

    async def has_change(self, commit: str, before: str, after: str) -> bool:
        """Whether `commit` already has the change from `before` to `after`, so applying it adds nothing."""
        if not {*await self.changed_paths(before, after)} & {*await self.changed_paths(commit, after)}:
            # A merge is not tried, as it might take an unrelated file for a rename of one of these.
            return True
        return await self.try_cherry_pick(commit, before, after) == (await self.tree(commit), [])

    async def changed_paths(self, old: str, new: str) -> list[str]:
        listing = await self.git.pipe(self.repo.path, "diff-tree", "-r", "--name-only", "-z", old, new)
        return split_names(listing)

    async def fork_point(self, base: str, commit: str) -> str:
        return await self.git.query(self.repo.path, "merge-base", base, commit) or base

    async def is_ancestor(self, older: str, newer: str) -> bool:
        """Whether `older` is an ancestor of `newer`. The answer is no if `git gc` has removed `older`."""
        exists = await self.git.commit_of(self.repo.path, older)
        return bool(exists) and await is_ancestor(self.git, self.repo, older, newer)

    async def own_commits(self, base: str, head: str) -> list[str]:
        """Return the commits of `head` that `base` lacks, oldest first and without merges."""
        options = "--reverse", "--topo-order", "--no-merges"
        return (await self.run("rev-list", *options, f"{base}..{head}", "--")).split()

    async def show(self, commit: str, format: str) -> str:
        return await self.run("show", "--no-patch", "--no-show-signature", f"--format={format}", commit, "--")

    async def is_contained(self, base: str, head: str) -> bool:
        """Whether `base` has all the work of `head`, even if it came by a squash or a rebase."""
        if await is_ancestor(self.git, self.repo, head, base):
            return True
        if not (start := await self.git.query(self.repo.path, "merge-base", base, head)):
            return False
        if await self._adds_nothing(base, head):
            return True
        # The base may have changed those lines again since. Then it still has a commit with the same patch,
        # which git finds regardless of white space.
        for each in await self.temporary_commit(head, start), head:
            marked = await self.run("rev-list", "--cherry-mark", "--left-only", f"{base}...{each}", "--")
            same = [line[1:] for line in marked.split() if line.startswith("=")]
            if same and await self._adds_nothing(same[0], head):
                was_undone = [await self.has_change(base, commit, f"{commit}^") for commit in same]
                return not any(was_undone)
        return False

    async def effective_base(self, base: str, head: str, merged: tuple[str, str] | None) -> str:
        """Return a commit with the files of `base`, in whose history an earlier squash or rebase is a merge.

        Merging `head` with that commit does not apply the session's merged work twice. `merged` holds the
        session's commit that was last merged, and what the base then became. The result is `base` itself if
        no stand-in is needed.
        """
        if not merged or not await self.git.commit_of(self.repo.path, merged[0]):
            return base
        work, landed = merged
        if await self.is_ancestor(landed, base):
            is_needed = not await is_ancestor(self.git, self.repo, landed, head)
        else:  # The user may have rewritten that commit, with an amend or `git pull --rebase`.
            is_needed = await self.is_contained(base, work)
            is_needed = is_needed and not await self.is_contained(await self.fork_point(base, head), work)
        return await self.temporary_commit(base, base, work) if is_needed else base

    async def combine(
        self,
        method: MergeMethod,
        base: str,
        effective_base: str,
        head: str,
        write_message: Callable[[], Awaitable[str]],
        is_sandboxed: bool = False,
    ) -> str:
        """Merge, squash or rebase `head` into `base`, and return the commit that the base would move to.

        That is `base` itself if there is nothing to add. `effective_base` comes from the method of that name.
        `write_message` is called only if a merge commit or a squash is made. If the user signs commits, those
        of a session that `is_sandboxed`, and so had no key, land as signed copies.
        """
        signed = head
        if method == "merge" and is_sandboxed and await self.lacks_signatures(base, head):
            if conflicts := (await self.try_merge(effective_base, head)).conflicts:
                raise MergeConflict(conflicts)  # Signing may need the user, so it is not done in vain.
            signed = await self._signed_copy(base, head)
        has_merges = bool(await self.run("rev-list", "--merges", f"{effective_base}..{head}", "--"))
        may_skip_ahead = method == "merge" or (method == "rebase" and not has_merges)
        is_ahead = may_skip_ahead and await is_ancestor(self.git, self.repo, base, signed)
        if is_ahead and not await self.lacks_signatures(base, signed):
            return signed
        whole = await self.try_merge(effective_base, head)
        if whole.conflicts and (method != "rebase" or has_merges):
            raise MergeConflict(whole.conflicts)
        if method == "rebase":
            tip = await self._rebase(base, await self.own_commits(effective_base, head))
            # A merge commit can hold changes of its own, which picking the others would drop.
            if has_merges and (lost := await self.changed_paths(whole.tree, tip)):
                raise MergeConflict(lost)
            return tip
        if whole.tree == await self.tree(base):
            return base
        parents = (base, signed) if method == "merge" else (base,)
        return await self.commit(whole.tree, await write_message(), *parents)

    async def squash_message(self, base: str, head: str, name: str) -> str:
        if len(commits := await self.own_commits(base, head)) == 1:
            return await self.show(commits[0], "%B")
        return f"{name}\n\n" + "\n".join([await self.show(commit, "- %s") for commit in commits])

    async def commit(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit in the user's name, and sign it if they sign their commits."""
        options, step = [arg for parent in parents for arg in ("-p", parent)], None
        if await self._signs():
            options.append("-S")
            step = GitStep("Waiting for the signing program", self.report, SIGNING_TIMEOUT)
        text = os.fsencode(message.strip() + "\n")
        try:
            made = await self.git.pipe(self.repo.path, "commit-tree", *options, tree, input=text, step=step)
        except GitError as error:
            if step and "identity unknown" not in error.output:
                cause = f"the commit could not be signed ({error.cause})"
                raise GraithError("signing", cause, "unlock your key, and try again") from None
            raise
        return made.decode().strip()

    async def temporary_commit(self, files_of: str, *parents: str) -> str:
        """Make a commit with the files of `files_of` and the given parents, only as an input to a merge."""
        options = "--no-gpg-sign", "-m", "scaffold", *(arg for each in parents for arg in ("-p", each))
        return await self.git.with_env(**GRAITH_IDENTITY).run(
            self.repo.path, "commit-tree", *options, f"{files_of}^{{tree}}"
        )

    async def tree(self, commit: str) -> str:
        return await self.run("rev-parse", f"{commit}^{{tree}}")

    async def run(self, *args: str) -> str:
        return await self.git.run(self.repo.path, *args)

    async def _rebase(self, tip: str, commits: list[str]) -> str:
        for commit in commits:
            tree, conflicts = await self.try_merge(await self.temporary_commit(tip, f"{commit}^"), commit)
            if conflicts:
                raise MergeConflict(conflicts)
            if tree != await self.tree(tip):
                tip = await self._copy(commit, tree, tip)
        return tip

    async def _copy(self, commit: str, tree: str, *parents: str) -> str:
        """Make a commit with the author and the message of `commit`."""
        name, email, date, message = (await self.show(commit, "%an%x00%ae%x00%aI%x00%B")).split("\0", 3)
        author = self.git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
        return await replace(self, git=author).commit(tree, message, *parents)

    async def _signed_copy(self, base: str, head: str) -> str:
        """Return a copy of `head` in which the user's unsigned commits since `base` are signed.

        Files, authors, messages and the shape of the history stay. Other people's commits are copied only if
        a parent is. A commit of which an earlier merge has put a copy in `base` is not copied again.
        """
        commits = await self._log("--reverse", "--topo-order", f"{base}..{head}")
        since = f"--max-age={min(each.committed_at for each in commits)}"
        landed = {each.identity: each.id for each in await self._log(since, base)}
        own_email = (await self.run("var", "GIT_COMMITTER_IDENT")).partition("<")[2].partition(">")[0]
        unsigned, copies = await self._unsigned(base, head), dict[str, str]()
        for commit in commits:
            parents = [*dict.fromkeys(copies.get(each, each) for each in commit.parents)]
            if commit.identity in landed:
                copies[commit.id] = landed[commit.identity]
            elif len(commit.parents) > len(parents) == 1 and commit.tree == await self.tree(parents[0]):
                copies[commit.id] = parents[0]  # It only merged the session with the copy of its own work.
            elif parents != commit.parents or (commit.id in unsigned and commit.committer == own_email):
                copies[commit.id] = await self._copy(commit.id, commit.tree, *parents)
        return copies.get(head, head)

    async def _log(self, *revisions: str) -> list[_LoggedCommit]:
        listing = await self.run(
            "rev-list", "--format=%T%x00%P%x00%ce%x00%ct%x00%at %ae %s", *revisions, "--"
        )
        lines, commits = listing.split("\n"), []
        for header, fields in zip(lines[::2], lines[1::2], strict=False):
            tree, parents, email, time, written = fields.split("\0")
            commit = header.removeprefix("commit ")
            commits.append(
                _LoggedCommit(commit, tree, parents.split(), email, int(time or 0), tree + written)
            )
        return commits

    async def _adds_nothing(self, base: str, head: str) -> bool:
        return await self.try_merge(base, head) == (await self.tree(base), [])

    async def _signs(self) -> bool:
        return await self.git.query(self.repo.path, "config", "--type=bool", "commit.gpgSign") == "true"

    async def lacks_signatures(self, base: str, head: str) -> bool:
        """Whether the user signs commits and some new commit is unsigned, as a sandboxed agent's are."""
        return await self._signs() and bool(await self._unsigned(base, head))

    async def _unsigned(self, base: str, head: str) -> set[str]:
        commits = (await self.run("rev-list", "--header", f"{base}..{head}", "--")).split("\0")
        headers = (each.partition("\n\n")[0] for each in commits if each)
        return {header.partition("\n")[0] for header in headers if "\ngpgsig" not in header}


def _paths_in_conflict(fields: list[str]) -> list[str]:
    """Return the paths in the conflict messages of `git merge-tree`.

    Some conflicts belong to no single file, as when a folder that gains a file is split in two. Each message
    consists of a count, that many paths, a kind and a text.
    """
    paths = []
    while fields:
        count = int(fields[0])
        if fields[count + 1].startswith("CONFLICT"):
            paths += fields[1 : count + 1]
        fields = fields[count + 3 :]
    return paths
