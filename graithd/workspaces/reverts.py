"""Finds the commits by which a base has taken a session's merged work out again.

Git counts reverted work as merged. A later merge would then bring a fix without the feature that it fixes.
"""

import re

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
            return [commit]
    return []
