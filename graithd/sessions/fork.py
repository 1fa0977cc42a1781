"""`gr fork`: a new session that goes on from another's files and conversation."""

import asyncio
import os
import secrets
import shutil
import uuid

from msgspec.structs import replace

from graithd.agents.adapter import Conversation
from graithd.agents.catalog import adapter_for
from graithd.sessions import launching
from graithd.sessions.conversation import saved_conversation
from graithd.sessions.create import new_worktree, open_session
from graithd.sessions.driving import type_text
from graithd.sessions.environment import session_git
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.naming import check_name
from graithd.sessions.records import Record, now
from graithd.workspaces import worktree
from graithd.workspaces.snapshot import apply_snapshot, take_snapshot
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Fork
from protocol.messages.terminal import TypeText


async def fork(fleet: Fleet, request: Fork, parent_id: str | None, notify: Notify) -> str:
    """Returns the new session's id."""
    source = fleet.registry.find(request.session)
    check_name(request.name)
    fleet.registry.check_name_is_free(request.name)
    session_id, theirs = secrets.token_hex(4), source.workspace
    git = session_git(session_id, request.environment.decoded())
    if theirs.repo:
        workspace = new_worktree(fleet, theirs.repo, request.name, session_id)
        workspace = replace(
            workspace, base_branch=theirs.base_branch or theirs.branch, base_commit=theirs.base_commit
        )
    else:
        workspace = Workspace("scratch", str(fleet.paths.scratch / session_id))
    record = Record(
        id=session_id,
        name=request.name,
        agent=source.agent,
        agent_session_id=str(uuid.uuid4()),
        model=source.model,
        budget=source.budget,
        parent_id=parent_id,
        workspace=workspace,
        created_at=now(),
    )
    launching.check(fleet, record, request.environment, request.prompt or "")
    record = replace(record, fork_source=await _conversation(fleet, source, request, notify))

    async def copy_files() -> None:
        async with fleet.locked(source):
            if not os.path.isdir(theirs.path):
                raise GraithError("worktree_missing", f"the worktree of {source.name} is gone")
            if not theirs.repo:
                await asyncio.to_thread(shutil.copytree, theirs.path, workspace.path, symlinks=True)
                return
            snapshot = await take_snapshot(git, theirs)
        if not (head := await git.commit_of(theirs.repo.path, f"{snapshot}^")):
            raise GraithError("no_commits", f"{source.name} has no commit to fork from")
        async with fleet.repo_lock(workspace):
            await worktree.add(git, workspace, lambda text: notify(Notice(text, "progress")), head)
        await apply_snapshot(git, workspace, snapshot)

    adapter = adapter_for(source.agent, fleet.settings.config.agents[source.agent])
    typed = adapter and adapter.drops_prompt_on_resume and record.fork_source and request.prompt
    await open_session(fleet, record, replace(request, prompt=None) if typed else request, copy_files, notify)
    if typed:
        try:
            await type_text(fleet, fleet.registry.records[session_id], TypeText(session_id, typed), parent_id)
        except GraithError as error:
            cause = f"{request.name} has started, but has not had its prompt ({error.message})"
            raise GraithError("not_submitted", cause, error.hint) from None
    return session_id


async def _conversation(fleet: Fleet, source: Record, request: Fork, notify: Notify) -> Conversation | None:
    agent = fleet.settings.config.agents[source.agent]
    if adapter := adapter_for(source.agent, agent):
        saved = await saved_conversation(adapter, source, request.environment.decoded() | agent.env)
        found, lack = saved or source.fork_source, f"{source.name} has no saved conversation"
    else:
        found = source.conversation if agent.fork_args else None
        lack = f"{source.agent} has no fork_args to carry a conversation over"
    if not found:
        notify(Notice(f"{lack}, so {request.name} gets only its files"))
    return found
