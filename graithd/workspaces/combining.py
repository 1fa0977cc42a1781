"""Merges, squashes and rebases that make only objects: no index, file or branch is touched."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

from graithd.workspaces.git import GitError, GitRunner
from graithd.workspaces.repository import is_ancestor
from graithd.workspaces.snapshot import IDENTITY
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError
from protocol.messages.work import FileChange, Method

# The user's diff drivers would be run on an agent's files, and would make a patch that cannot be applied.
_PLAIN_DIFF = (
    "diff",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-relative",
    "--ignore-submodules=none",
)


class Conflict(GraithError):
    def __init__(self, files: list[str]) -> None:
        super().__init__("conflict", f"it conflicts in {', '.join(files)}")
        self.files = files


class Trial(NamedTuple):
    tree: str
    conflicts: list[str]


@dataclass
class Combiner:
    git: GitRunner
    repo: Repository

    async def try_merge(self, ours: str, theirs: str) -> Trial:
        options = "--write-tree", "--name-only", "--no-messages", "-z"
        try:
            answer = await self.git.pipe(self.repo.path, "merge-tree", *options, ours, theirs, also=1)
        except GitError as error:
            if "usage" in error.cause or "unknown rev" in error.cause:
                raise GraithError("old_git", "trial merges need git 2.38 or later") from None
            raise
        if not (names := _names(answer)):
            raise GitError("merge-tree", "a commit is missing")
        # A file in the way of a folder is named after its commit.
        return Trial(names[0], sorted({re.sub(r"~[0-9a-f]{40,64}$", "", name) for name in names[1:]}))

    async def changed_paths(self, old: str, new: str) -> list[str]:
        return _names(await self.git.pipe(self.repo.path, "diff-tree", "-r", "--name-only", "-z", old, new))

    async def moved_submodules(self, base: str, head: str) -> list[tuple[str, str]]:
        """With the commits that `head` has them at."""
        start = await self.fork_point(base, head)
        fields = _names(await self.git.pipe(self.repo.path, "diff-tree", "-r", "-z", start, head))
        changes = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return [(path, commit) for (_, mode, _, commit, _), path in changes if mode == "160000"]

    async def fork_point(self, base: str, commit: str) -> str:
        return await self.git.ask(self.repo.path, "merge-base", base, commit) or base

    async def stat(self, old: str, new: str) -> list[FileChange]:
        rows = _names(
            await self.git.pipe(self.repo.path, *_PLAIN_DIFF, "--no-renames", "--numstat", "-z", old, new)
        )
        return [
            FileChange(path, *(int(count) if count.isdigit() else None for count in (added, removed)))
            for added, removed, path in (row.split("\t", 2) for row in rows)
        ]

    async def patch(self, old: str, new: str) -> bytes:
        prefixes = "--src-prefix=a/", "--dst-prefix=b/"
        return await self.git.pipe(
            self.repo.path, "-c", "core.quotePath=false", *_PLAIN_DIFF, *prefixes, old, new
        )

    async def own_commits(self, base: str, head: str) -> list[str]:
        """Oldest first, and no merges."""
        options = "--reverse", "--topo-order", "--no-merges"
        return (await self._run("rev-list", *options, f"{base}..{head}", "--")).split()

    async def show(self, commit: str, format: str) -> str:
        return await self._run(
            "show", "--no-patch", "--no-show-signature", f"--format={format}", commit, "--"
        )

    async def is_contained(self, base: str, head: str) -> bool:
        """Whether the base has all of its work, also by a squash or a rebase."""
        if await is_ancestor(self.git, self.repo, head, base):
            return True
        if await self._adds_nothing(base, head):
            return True
        # The base may have changed those lines again since. Then it still has a commit with the same patch,
        # which git finds regardless of white space.
        for each in await self._scaffold(head, await self.fork_point(base, head)), head:
            marked = await self._run("rev-list", "--cherry-mark", "--left-only", f"{base}...{each}", "--")
            same = [line[1:] for line in marked.split() if line.startswith("=")]
            if same and await self._adds_nothing(same[0], head):
                return True
        return False

    async def ground(self, base: str, head: str, merged: tuple[str, str] | None) -> str:
        """The base, as though a squash or a rebase into it had been a merge."""
        if not merged or not await is_ancestor(self.git, self.repo, merged[1], base):
            return base
        has_caught_up = await is_ancestor(self.git, self.repo, merged[1], head)
        if has_caught_up or not await self.git.commit_of(self.repo.path, merged[0]):
            return base
        return await self._scaffold(base, base, merged[0])

    async def combine(
        self, method: Method, base: str, ground: str, head: str, name: str, message: str | None
    ) -> str:
        """The commit that the base would move to. That is `base` itself if there is nothing to add."""
        has_merges = bool(await self._run("rev-list", "--merges", f"{ground}..{head}", "--"))
        may_skip_ahead = method == "merge" or (method == "rebase" and not has_merges)
        if may_skip_ahead and await is_ancestor(self.git, self.repo, base, head):
            return head
        whole = await self.try_merge(ground, head)
        if whole.conflicts and (method != "rebase" or has_merges):
            raise Conflict(whole.conflicts)
        if method == "rebase":
            tip = await self._rebase(base, await self.own_commits(ground, head))
            # A merge commit can hold changes of its own, which picking the others would drop.
            if has_merges and (lost := await self.changed_paths(whole.tree, tip)):
                raise Conflict(lost)
            return tip
        if whole.tree == await self._tree(base):
            return base
        if method == "merge":
            return await self._commit(whole.tree, message or f"Merge {name}", base, head)
        return await self._commit(whole.tree, message or await self._summary(ground, head, name), base)

    async def _rebase(self, tip: str, commits: list[str]) -> str:
        for commit in commits:
            # On the commit's own parent, so that git takes that for the merge base, as a cherry-pick does.
            tree, conflicts = await self.try_merge(await self._scaffold(tip, f"{commit}^"), commit)
            if conflicts:
                raise Conflict(conflicts)
            if tree != await self._tree(tip):
                fields = await self.show(commit, "%an%x00%ae%x00%aI%x00%B")
                name, email, date, message = fields.split("\0", 3)
                author = self.git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
                tip = await Combiner(author, self.repo)._commit(tree, message, tip)
        return tip

    async def _adds_nothing(self, base: str, head: str) -> bool:
        return await self.try_merge(base, head) == (await self._tree(base), [])

    async def _summary(self, base: str, head: str, name: str) -> str:
        if len(commits := await self.own_commits(base, head)) == 1:
            return await self.show(commits[0], "%B")
        return f"{name}\n\n" + "\n".join([await self.show(commit, "- %s") for commit in commits])

    async def _commit(self, tree: str, message: str, *parents: str) -> str:
        signed = await self.git.ask(self.repo.path, "config", "--type=bool", "commit.gpgSign") == "true"
        options = ["-S"] if signed else []
        options += [option for parent in parents for option in ("-p", parent)]
        text = os.fsencode(message.strip() + "\n")
        return (
            (await self.git.pipe(self.repo.path, "commit-tree", *options, tree, input=text)).decode().strip()
        )

    async def _scaffold(self, files_of: str, *parents: str) -> str:
        options = "--no-gpg-sign", "-m", "scaffold", *(word for each in parents for word in ("-p", each))
        return await self.git.with_env(**IDENTITY).run(
            self.repo.path, "commit-tree", *options, f"{files_of}^{{tree}}"
        )

    async def _tree(self, commit: str) -> str:
        return await self._run("rev-parse", f"{commit}^{{tree}}")

    async def _run(self, *args: str) -> str:
        return await self.git.run(self.repo.path, *args)


def _names(listing: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in listing.split(b"\0") if name]
