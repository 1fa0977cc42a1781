"""Finds the commits by which a base has taken a session's merged work out again.

Git counts reverted work as merged. A later merge would then bring a fix without the feature that it fixes.
"""

import re
from collections import Counter

from graithd.workspaces.combining import Combiner, Conflict

MAX_SEARCHED = 50  # Commits that may have undone a merge with no word of it in their message.

_NAMES_A_COMMIT = re.compile(r"This reverts commit ([0-9a-f]{7,64})")


async def find_reverts(
    combiner: Combiner, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> list[str]:
    """The reverts in `base` of work that `head` still has, oldest first.

    `own` holds the commits that the session made, and `landed` the base before and after each of its merges.
    """
    landed = [(before, after) for before, after in landed if await combiner.is_ancestor(after, base)]
    found = await _named_reverts(combiner, base, head, own, landed)
    for before, after in [] if found else landed:
        if await combiner.has_change(base, after, before):
            found += await _commit_that_undid(combiner, base, head, before, after)
    return [
        revert
        for revert in dict.fromkeys(found)
        if not await combiner.has_change(base, revert, f"{revert}^")  # The work has not been put back.
        and not await combiner.has_change(head, f"{revert}^", revert)  # The session has not dropped it too.
    ]


async def undo_reverts(combiner: Combiner, base: str, reverts: list[str]) -> str:
    """A scaffold on top of `base` that has the reverted work again."""
    for revert in reversed(reverts):
        tree, conflicts = await combiner.try_pick(base, revert, f"{revert}^")
        if conflicts:
            raise Conflict(conflicts)
        base = await combiner.scaffold(tree, base)
    return base


async def _named_reverts(
    combiner: Combiner, base: str, head: str, own: set[str], landed: list[tuple[str, str]]
) -> list[str]:
    options = "--reverse", "--no-show-signature", "--grep=This reverts commit", "-z", "--format=%H %B"
    if not (log := await combiner.run("log", *options, base, f"^{head}", "--")):
        return []
    ours, standing = set(own), list[str]()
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
    return standing


async def _commit_that_undid(combiner: Combiner, base: str, head: str, before: str, after: str) -> list[str]:
    paths = [f":(literal){path}" for path in (await combiner.changed_paths(before, after))[:100]]
    options = "--first-parent", f"--max-count={MAX_SEARCHED}"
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
