"""Finds the commits by which a base has taken a session's merged work out again.

Git counts reverted work as merged. A later merge would then bring a fix without the feature that it fixes.
"""

import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.merge import Combiner, Conflict

MAX_COMMITS_SEARCHED = 50  # Commits that may have undone a merge with no word of it in their message.

_NAMES_A_COMMIT = re.compile(r"This reverts commit ([0-9a-f]{7,64})")


class Revert(NamedTuple):
    commit: str
    undone: str  # The same, with the session's files as they were before it. It may have changed others too.


async def find_reverts(
    combiner: Combiner, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> list[Revert]:
    """The reverts in `base` of work that `head` still has, oldest first.

    `own` holds the commits that the session made, and `landed` the base before and after each of its merges.
    """
    landed = [(before, after) for before, after in landed if await combiner.is_ancestor(after, base)]
    found, reverted = await _named_reverts(combiner, base, head, own, landed)
    for before, after in [] if found else landed:
        if await combiner.has_change(base, after, before):
            found += await _commit_that_undid(combiner, base, head, before, after)
    paths = await _paths_of_work(combiner, own, landed + reverted) if found else set()
    reverts = [
        Revert(each, await _commit_without_revert(combiner, each, head, paths))
        for each in dict.fromkeys(found)
    ]
    return [
        Revert(commit, undone)
        for commit, undone in reverts
        if not await combiner.has_change(base, commit, undone)  # The work has not been put back.
        and not await combiner.has_change(head, undone, commit)  # The session has not dropped it too.
    ]


async def undo_reverts(combiner: Combiner, base: str, reverts: list[Revert]) -> str:
    """A scaffold on top of `base` that has the reverted work again."""
    for revert in reversed(reverts):
        tree, conflicts = await combiner.try_cherry_pick(base, revert.commit, revert.undone)
        if conflicts:
            raise Conflict(conflicts)
        base = await combiner.scaffold(tree, base)
    return base


async def _paths_of_work(combiner: Combiner, own: set[str], landed: list[tuple[str, str]]) -> set[str]:
    options = "--no-walk", "--ignore-missing", "--stdin"  # A sandbox's older commits may not be here.
    git, folder = combiner.git, combiner.repo.path
    commits = await git.pipe(folder, "rev-list", *options, input="".join(f"{x}\n" for x in own).encode())
    commits += "".join(f"{after} {before}\n" for before, after in landed).encode()
    options = "--no-commit-id", "--name-only", "--stdin"
    return set(
        os.fsdecode(await git.pipe(folder, "diff-tree", "-r", "-z", *options, input=commits)).split("\0")
    )


async def _commit_without_revert(combiner: Combiner, revert: str, head: str, paths: set[str]) -> str:
    """A commit with the files of `revert`, but for `paths`, which are as they were before it."""
    before, folder = f"{revert}^", combiner.repo.path
    renames = (await combiner.run("diff-tree", "-r", "-z", "-M", "--diff-filter=R", head, before)).split("\0")
    paths = paths | {new for old, new in zip(renames[1::3], renames[2::3], strict=True) if old in paths}
    fields = (await combiner.run("diff-tree", "-r", "-z", revert, before)).split("\0")
    changes = {path: change.split() for change, path in zip(fields[:-1:2], fields[1::2], strict=True)}
    if changes.keys() <= paths:
        return before
    entries = "".join(f"{each[1]} {each[3]}\t{path}\0" for path, each in changes.items() if path in paths)
    with tempfile.TemporaryDirectory(prefix="graith-") as scratch:
        git = combiner.git.with_index(Path(scratch, "index")).with_config({"core.sparseCheckout": "false"})
        await git.run(folder, "read-tree", revert)
        await git.pipe(folder, "update-index", "-z", "--index-info", input=os.fsencode(entries))
        return await combiner.scaffold(await git.run(folder, "write-tree", "--missing-ok"), revert)


async def _named_reverts(
    combiner: Combiner, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> tuple[list[str], list[tuple[str, str]]]:
    """The reverts whose messages name the session's work, and that work, like `landed`."""
    options = "--reverse", "--no-show-signature", "--grep=This reverts commit", "-z", "--format=%H %B"
    if not (log := await combiner.run("log", *options, base, f"^{head}", "--")):
        return [], []
    ours, standing, reverted = set(own), list[str](), []
    for before, after in landed:
        ours.update((await combiner.run("rev-list", f"{before}..{after}", "--")).split())
    for revert, _, message in (entry.partition(" ") for entry in log.split("\0") if entry):
        for name in _NAMES_A_COMMIT.findall(message):
            target = await combiner.git.commit_of(combiner.repo.path, name)
            if target in standing:
                standing.remove(target)
                ours.add(revert)
            elif target and {target, *(await combiner.show(target, "%P")).split()[1:]} & ours:
                standing.append(revert)
                if parent := await combiner.git.commit_of(combiner.repo.path, f"{target}^"):
                    reverted.append((parent, target))
    return standing, reverted


async def _commit_that_undid(combiner: Combiner, base: str, head: str, before: str, after: str) -> list[str]:
    paths = [f":(literal){path}" for path in (await combiner.changed_paths(before, after))[:100]]
    options = "--first-parent", f"--max-count={MAX_COMMITS_SEARCHED}"
    for commit in (
        await combiner.run("rev-list", *options, base, f"^{after}", f"^{head}", "--", *paths)
    ).split():
        if not await combiner.has_change(f"{commit}^", after, before):
            return [] if await _has_moved(combiner, commit, before, after) else [commit]
    return []


async def _has_moved(combiner: Combiner, commit: str, before: str, after: str) -> bool:
    """Whether `commit` puts most of what the work added somewhere else, as a rename or a refactoring does."""
    added, removed = await _changed_lines(combiner, before, after)
    new, (moved, _) = added - removed, await _changed_lines(combiner, f"{commit}^", commit)
    return bool(new) and 2 * (new & moved).total() >= new.total()


async def _changed_lines(combiner: Combiner, old: str, new: str) -> tuple[Counter[str], Counter[str]]:
    """The lines that are added and removed. A file's hash counts as one, since a binary file has no other."""
    patch = await combiner.run("diff-tree", "-r", "--unified=0", "--full-index", old, new)
    added, removed = Counter[str](), Counter[str]()
    for line in patch.split("\n"):
        if line.startswith("index "):
            hashes = line.split()[1].split("..")
            removed.update(filter(lambda each: each.strip("0"), hashes[:1]))
            added.update(filter(lambda each: each.strip("0"), hashes[1:]))
        elif line[:1] in "+-" and not line.startswith(("+++ ", "--- ")) and re.search(r"\w", line):
            (added if line[0] == "+" else removed)[line[1:].strip()] += 1
    return added, removed
