"""Merges, squashes and rebases that make only objects: no index, file or branch is touched."""

import os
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
        return Trial(names[0], sorted(set(names[1:])))

    async def changed_paths(self, old: str, new: str) -> list[str]:
        return _names(await self.git.pipe(self.repo.path, "diff-tree", "-r", "--name-only", "-z", old, new))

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
        trial = await self.try_merge(base, head)
        if not trial.conflicts and trial.tree == await self._tree(base):
            return True
        # The base may have changed those lines again since. Then it still has a commit with the same patch.
        squashed = await self._scaffold(head, await self.fork_point(base, head))
        verdicts = [await self._run("cherry", base, each) for each in (squashed, head)]
        return any(text and "+" not in text for text in verdicts)

    async def combine(self, method: Method, base: str, head: str, name: str, message: str | None) -> str:
        """The commit that the base would move to. That is `base` itself if there is nothing to add."""
        if method != "squash" and await is_ancestor(self.git, self.repo, base, head):
            has_merges = await self._run("rev-list", "--merges", f"{base}..{head}", "--")
            if method == "merge" or not has_merges:
                return head
        if method == "rebase":
            return await self._rebase(base, head)
        tree = await self._clean_merge(base, head)
        if tree == await self._tree(base):
            return base
        if method == "merge":
            return await self._commit(tree, message or f"Merge {name}", base, head)
        return await self._commit(tree, message or await self._summary(base, head, name), base)

    async def _rebase(self, base: str, head: str) -> str:
        tip = base
        for commit in await self.own_commits(base, head):
            # On the commit's own parent, so that git takes that for the merge base, as a cherry-pick does.
            tree = await self._clean_merge(await self._scaffold(tip, f"{commit}^"), commit)
            if tree != await self._tree(tip):
                name, email, date, message = (await self.show(commit, "%an%x00%ae%x00%aI%x00%B")).split(
                    "\0", 3
                )
                author = self.git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
                tip = await Combiner(author, self.repo)._commit(tree, message, tip)
        # A merge commit can hold changes of its own, which picking the others would drop.
        whole = await self.try_merge(base, head)
        if not whole.conflicts and (lost := await self.changed_paths(whole.tree, tip)):
            raise Conflict(lost)
        return tip

    async def _summary(self, base: str, head: str, name: str) -> str:
        if len(commits := await self.own_commits(base, head)) == 1:
            return await self.show(commits[0], "%B")
        return f"{name}\n\n" + "\n".join([await self.show(commit, "- %s") for commit in commits])

    async def _clean_merge(self, ours: str, theirs: str) -> str:
        if (trial := await self.try_merge(ours, theirs)).conflicts:
            raise Conflict(trial.conflicts)
        return trial.tree

    async def _commit(self, tree: str, message: str, *parents: str) -> str:
        signed = await self.git.ask(self.repo.path, "config", "--type=bool", "commit.gpgSign") == "true"
        options = ["-S"] if signed else []
        options += [option for parent in parents for option in ("-p", parent)]
        text = os.fsencode(message.strip() + "\n")
        return (
            (await self.git.pipe(self.repo.path, "commit-tree", *options, tree, input=text)).decode().strip()
        )

    async def _scaffold(self, files_of: str, parent: str) -> str:
        options = "--no-gpg-sign", "-m", "scaffold", "-p", parent
        return await self.git.with_env(**IDENTITY).run(
            self.repo.path, "commit-tree", *options, f"{files_of}^{{tree}}"
        )

    async def _tree(self, commit: str) -> str:
        return await self._run("rev-parse", f"{commit}^{{tree}}")

    async def _run(self, *args: str) -> str:
        return await self.git.run(self.repo.path, *args)


def _names(listing: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in listing.split(b"\0") if name]
