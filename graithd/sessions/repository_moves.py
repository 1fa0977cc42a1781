"""Points sessions at a repository that has been renamed or moved. `gr doctor --fix` asks for it."""

from pathlib import Path

from graithd.state.live_session import LiveSession
from graithd.state.session_context import SessionContext
from graithd.state.tmp_folders import tmp_folder
from graithd.structs import replace
from graithd.workspaces.repo_config import move_trust
from graithd.workspaces.workspace import Repository


async def follow_repository(session: LiveSession, new: Repository) -> None:
    """Point a session's checkout and record at the new path of its repository, which has been moved.

    The repository's `gr trust` moves too. The record changes last, so that if this is cut short `gr doctor`
    finds the move again.
    """
    async with session.locked(deleted=bool(session.record.deleted_at)) as record:
        if not (old := record.workspace.repo) or old == new:
            return
        workspace = replace(record.workspace, repo=new)
        if (path := Path(workspace.path)).is_relative_to(old.path):
            workspace = replace(workspace, path=str(new.path / path.relative_to(old.path)))
        await SessionContext(session.services, replace(record, workspace=workspace)).checkout().relink()
        move_trust(session.paths, old, new)
        tmp = str(tmp_folder(session.paths, record))  # A running agent keeps its temporary folder.
        await session.update(workspace=workspace, tmp=tmp)
        session.git_status.check_soon()
