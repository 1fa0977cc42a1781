"""Finds the commits by which a base branch has reverted a session's merged work.

Git counts reverted work as merged. A later merge would then bring a fix without the feature that it fixes.
"""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.merging.merge import MergeConflict, Merger

# This many commits are searched for a revert whose message does not say that it is one.
MAX_COMMITS_SEARCHED = 50

_NAMES_A_COMMIT = re.compile(r"This reverts commit ([0-9a-f]{7,64})")


class Revert(NamedTuple):
    """A commit in the base that took out some of a session's work."""

    commit: str
    undone: str  # A commit like `commit`, except that the session's files are as they were before it.


async def find_reverts(
    merger: Merger, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> list[Revert]:
    """Return the commits of `base` that revert work which `head` still has, oldest first.

    `own` holds the commits that the session made. `landed` holds the base before and after each of its
    merges.
    """
    landed = [(before, after) for before, after in landed if await merger.is_ancestor(after, base)]
    found, reverted = await _named_reverts(merger, base, head, own, landed)
    if not found:
        for before, after in landed:
            if await merger.has_change(base, after, before):
                found += await _commit_that_undid(merger, base, head, before, after)
    paths = await _paths_of_work(merger, own, landed + reverted) if found else set()
    reverts = [
        Revert(each, await _commit_without_revert(merger, each, head, paths)) for each in dict.fromkeys(found)
    ]
    return [
        Revert(commit, undone)
        for commit, undone in reverts
        if not await merger.has_change(base, commit, undone)  # The work has not been put back.
        and not await merger.has_change(head, undone, commit)  # The session has not dropped the work too.
    ]


async def undo_reverts(merger: Merger, base: str, reverts: list[Revert]) -> str:
    """Return a temporary commit on top of `base` that has the reverted work again."""
    for revert in reversed(reverts):
        tree, conflicts = await merger.try_cherry_pick(base, revert.commit, revert.undone)
        if conflicts:
            raise MergeConflict(conflicts)
        base = await merger.temporary_commit(tree, base)
    return base


async def _paths_of_work(merger: Merger, own: set[str], landed: list[tuple[str, str]]) -> set[str]:
    options = "--no-walk", "--ignore-missing", "--stdin"  # A sandbox's older commits may not be here.
    git, folder = merger.git, merger.repo.path
    commits = await git.pipe(folder, "rev-list", *options, input="".join(f"{x}\n" for x in own).encode())
    commits += "".join(f"{after} {before}\n" for before, after in landed).encode()
    options = "--no-commit-id", "--name-only", "--stdin"
    return set(
        os.fsdecode(await git.pipe(folder, "diff-tree", "-r", "-z", *options, input=commits)).split("\0")
    )


async def _commit_without_revert(merger: Merger, revert: str, head: str, paths: set[str]) -> str:
    """Return a commit with the files of the commit `revert`, but with its changes to `paths` undone."""
    before, folder = f"{revert}^", merger.repo.path
    renames = (await merger.run("diff-tree", "-r", "-z", "-M", "--diff-filter=R", head, before)).split("\0")
    paths = paths | {new for old, new in zip(renames[1::3], renames[2::3], strict=True) if old in paths}
    fields = (await merger.run("diff-tree", "-r", "-z", revert, before)).split("\0")
    changes = {path: change.split() for change, path in zip(fields[:-1:2], fields[1::2], strict=True)}
    if changes.keys() <= paths:
        return before
    entries = "".join(f"{each[1]} {each[3]}\t{path}\0" for path, each in changes.items() if path in paths)
    with tempfile.TemporaryDirectory(prefix="graith-") as scratch:
        git = merger.git.with_index(Path(scratch, "index")).with_config({"core.sparseCheckout": "false"})
        await git.run(folder, "read-tree", revert)
        await git.pipe(folder, "update-index", "-z", "--index-info", input=os.fsencode(entries))
        return await merger.temporary_commit(await git.run(folder, "write-tree", "--missing-ok"), revert)


async def _named_reverts(
    merger: Merger, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> tuple[list[str], list[tuple[str, str]]]:
    """Find the commits in `base` whose messages say that they revert a commit of the session's.

    Return those that have not been reverted in turn, and a `(parent, commit)` pair for each reverted commit.
    """
    options = "--reverse", "--no-show-signature", "--grep=This reverts commit", "-z", "--format=%H %B"
    if not (log := await merger.run("log", *options, base, f"^{head}", "--")):
        return [], []
    ours, standing, reverted = set(own), list[str](), []
    for before, after in landed:
        ours.update((await merger.run("rev-list", f"{before}..{after}", "--")).split())
    for revert, _, message in (entry.partition(" ") for entry in log.split("\0") if entry):
        for name in _NAMES_A_COMMIT.findall(message):
            target = await merger.git.commit_of(merger.repo.path, name)
            if target in standing:
                standing.remove(target)
                ours.add(revert)
            elif target and {target, *(await merger.show(target, "%P")).split()[1:]} & ours:
                standing.append(revert)
                if parent := await merger.git.commit_of(merger.repo.path, f"{target}^"):
                    reverted.append((parent, target))
    return standing, reverted


async def _commit_that_undid(merger: Merger, base: str, head: str, before: str, after: str) -> list[str]:
    """Return a list of the one commit in `base` that undid the change from `before` to `after`, or `[]`.

    A commit that only moved the changed lines elsewhere does not count.
    """
    paths = [f":(literal){path}" for path in (await merger.changed_paths(before, after))[:100]]
    options = "--first-parent", f"--max-count={MAX_COMMITS_SEARCHED}"
    for commit in (
        await merger.run("rev-list", *options, base, f"^{after}", f"^{head}", "--", *paths)
    ).split():
        if not await merger.has_change(f"{commit}^", after, before):
            return [] if await _has_moved(merger, commit, before, after) else [commit]
    return []


async def _has_moved(merger: Merger, commit: str, before: str, after: str) -> bool:
    """Whether `commit` adds at least half of the lines that the change from `before` to `after` added.

    Such a commit has moved that work, as a rename or a refactoring does, and has not reverted it.
    """
    added, removed = await _changed_lines(merger, before, after)
    new, (moved, _) = added - removed, await _changed_lines(merger, f"{commit}^", commit)
    return bool(new) and 2 * (new & moved).total() >= new.total()


async def _changed_lines(merger: Merger, old: str, new: str) -> tuple[Counter[str], Counter[str]]:
    """Return how often each line is added, and how often each is removed, from commit `old` to `new`.

    A file's hash counts as one line, since a binary file has no other lines.
    """
    patch = await merger.run("diff-tree", "-r", "--unified=0", "--full-index", old, new)
    added, removed = Counter[str](), Counter[str]()
    for line in patch.split("\n"):
        if line.startswith("index "):
            hashes = line.split()[1].split("..")
            removed.update(filter(lambda each: each.strip("0"), hashes[:1]))
            added.update(filter(lambda each: each.strip("0"), hashes[1:]))
        elif line[:1] in "+-" and not line.startswith(("+++ ", "--- ")) and re.search(r"\w", line):
            (added if line[0] == "+" else removed)[line[1:].strip()] += 1
    return added, removed
