"""What would be lost with a session, even if its HEAD were merged."""

from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.workspaces.private_refs import PrivateRefs, describe, describe_submodule_commits
from graithd.workspaces.status import read_fingerprint


async def unsaved_work(fleet: Fleet, record: Record) -> list[str]:
    """Name what only this session has beyond its HEAD, in phrases that can follow "it has".

    Git is asked afresh, and its failure is raised.
    """
    workspace, git = record.workspace, fleet.tree_git(record)
    if not workspace.repo:
        return []
    head, uncommitted = await read_fingerprint(git, workspace)
    phrases = ["uncommitted changes"] if uncommitted else []
    if workspace.own_clone:
        refs = PrivateRefs(fleet.git(record), git, workspace, record.created_at.timestamp())
        phrases += describe(await refs.find())
    if head != "(initial)":
        phrases += await describe_submodule_commits(git, workspace.path, head)
    return phrases
