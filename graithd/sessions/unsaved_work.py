"""Finds the work that would be lost with a session, even if its HEAD were merged."""

from graithd.state.live_session import LiveSession
from graithd.workspaces.changes.status import describe_unsaved_refs
from graithd.workspaces.changes.uncommitted import read_changes
from graithd.workspaces.checkouts.private_refs import MAX_NAMES
from protocol.text import listed


async def unsaved_work(session: LiveSession) -> list[str]:
    """Describe what only this session has beyond its HEAD, in phrases that can follow "it has".

    This runs git instead of using the cached status, and raises if git fails.
    """
    record = session.record
    workspace, tree_git, created = record.workspace, session.tree_git(), record.created_at.timestamp()
    if not workspace.repo:
        return []
    changes = await read_changes(tree_git, workspace.path)
    phrases = [f"uncommitted changes to {listed(changes.paths, MAX_NAMES)}"] if changes.paths else []
    return phrases + await describe_unsaved_refs(session.git(), tree_git, workspace, created, changes.head)
