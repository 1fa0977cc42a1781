"""Moves the sessions that are based on a merged or deleted session's branch to that session's base."""

from pathlib import Path
from typing import NamedTuple

from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.structs import replace
from graithd.workspaces.git.object_store import temporary_store, with_store
from graithd.workspaces.git.repository import current_base
from graithd.workspaces.merging.merge import Merger
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.text import counted


class _NewBase(NamedTuple):
    """The values that a session's record gets when it moves to its new base."""

    base_commit: str | None
    merged: tuple[str, str] | None
    unmerged: int  # How many of the lower session's commits it has, and the base lacks.


async def move_dependents(fleet: Fleet, lower_session: LiveSession, notify: Notify) -> None:
    """Make the base of `lower_session` the base of every session that was based on its branch.

    Call this while that branch still exists. It changes the sessions' records, and rewrites no commit.
    """
    lower = lower_session.record
    lower_workspace = lower.workspace
    if not lower_workspace.has_own_worktree or lower_workspace.borrowed:
        return
    for session in list(fleet.sessions.values()):
        upper = session.record
        if upper.id == lower.id or (upper.workspace.repo, upper.workspace.base_branch) != (
            lower_workspace.repo,
            lower_workspace.branch,
        ):
            continue
        text = f"{upper.name} was based on {lower.name}, and is now based on {lower_workspace.base_branch}"
        try:
            async with temporary_store(fleet.paths.stores) as store:
                new_base = await _find_new_base(lower_session, session, store)
            if new_base.unmerged:
                commits = counted(new_base.unmerged, "commit")
                text += f": it keeps {commits} of {lower.name}'s that {lower_workspace.base_branch} lacks"
        except (GraithError, OSError) as error:
            new_base = _NewBase(lower_workspace.base_commit, upper.merged, 1)
            text += f": it keeps any commits of {lower.name}'s, which could not be compared ({error})"
        if session.is_stored:
            current = session.record
            workspace = replace(
                current.workspace, base_branch=lower_workspace.base_branch, base_commit=new_base.base_commit
            )
            # With the lower session's merges listed, a revert of the work that this one builds on is noticed
            # too.
            landed = [*(lower.landed or []), *(current.landed or [])]
            await session.observe(workspace=workspace, merged=new_base.merged, landed=landed)
            session.git_status.check_soon()
            if not upper.deleted_at:
                notify(Notice(text) if new_base.unmerged else Notice(text, "info"))


async def _find_new_base(lower_session: LiveSession, upper_session: LiveSession, store: Path) -> _NewBase:
    """Return the record's values for `upper_session` once it takes over the base of `lower_session`.

    `upper_session` is based on the other's branch. The values depend on which of that branch's commits it
    has, and on whether those are merged. `store` is a temporary folder for git objects.
    """
    lower, upper = lower_session.record, upper_session.record
    git, repo, start_commit = lower_session.git(), lower.workspace.repo, upper.workspace.base_commit
    assert repo
    merger = Merger(git := with_store(git, store, repo.git_dir), repo)
    if not upper.deleted_at:
        await upper_session.git_status.sync_branch()
    base = await current_base(git, repo, lower.workspace.base_branch)
    base_tip = base.commit if base else lower.workspace.base_commit
    lower_tip = await git.commit_of(repo.path, f"refs/heads/{lower.workspace.branch}") or start_commit
    upper_tip = await git.commit_of(repo.path, f"refs/heads/{upper.workspace.branch}") or start_commit
    if not (start_commit and base_tip and lower_tip and upper_tip):
        return _NewBase(start_commit, upper.merged, 0)

    # This is the last commit that `upper` has from `lower`, which may since have rewritten its history.
    shared = await merger.fork_point(lower_tip, upper_tip)
    candidates, earlier = [start_commit], upper.merged
    if earlier and await merger.is_ancestor(earlier[1], lower_tip):
        candidates.append(earlier[0])  # Work that was merged into `lower` counts as a part of `lower`.
    if earlier and not await merger.is_ancestor(earlier[1], base_tip):
        earlier = None
    for later in candidates:
        if await merger.is_ancestor(shared, later) and await merger.is_ancestor(later, upper_tip):
            shared = later
    if await merger.is_ancestor(shared, base_tip):
        return _NewBase(start_commit, earlier, 0)

    effective_base = await merger.effective_base(base_tip, lower_tip, lower.merged)
    # A session that has only dropped its commits has nothing unmerged either, and must not count as merged.
    is_merged = lower.merged and await merger.is_contained(effective_base, lower_tip)
    is_merged = is_merged or await merger.is_contained(effective_base, shared)
    if not is_merged and shared != lower_tip and await merger.is_ancestor(shared, lower_tip):
        is_merged = await merger.is_contained(effective_base, lower_tip)
    if is_merged:
        landed = lower.merged[1] if lower.merged and effective_base != base_tip else base_tip
        return _NewBase(start_commit, (shared, landed), 0)

    merged_part = await merger.fork_point(effective_base, shared)
    is_squashed = not await merger.is_ancestor(merged_part, base_tip)
    merged = (merged_part, lower.merged[1]) if lower.merged and is_squashed else earlier
    return _NewBase(merged_part, merged, len(await merger.own_commits(effective_base, shared)))
