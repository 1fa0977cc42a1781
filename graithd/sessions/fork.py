"""`gr fork`: a new session that goes on from another's files and conversation."""

import asyncio
import os
import secrets
import shutil
import uuid
from pathlib import Path

from msgspec.structs import replace

from graithd.agents.adapter import Conversation, keep_file
from graithd.agents.catalog import adapter_for
from graithd.sessions import launching
from graithd.sessions.conversation import saved_conversation
from graithd.sessions.create import new_worktree, open_session
from graithd.sessions.driving import type_text
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.naming import check_name
from graithd.sessions.records import Record, now
from graithd.sessions.sandboxing import copy_confined, with_sandbox
from graithd.threads import finish_in_thread
from graithd.workspaces import worktree
from graithd.workspaces.snapshot import apply_snapshot, pack_snapshot, take_snapshot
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
    if theirs.repo:
        workspace = await new_worktree(fleet, fleet.git(source), theirs.repo, request.name, session_id)
        workspace = replace(
            workspace,
            base_branch=theirs.base_branch or theirs.branch,
            base_commit=theirs.base_commit,
            subfolder=theirs.subfolder,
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
    record = await with_sandbox(fleet, record, request.environment, parent_id, notify)
    record = replace(record, fork_source=await _conversation(fleet, source, record, notify))
    if source.sandbox and not record.sandbox:
        notify(Notice(f"{record.name} has no sandbox, and runs among the files that {source.name} wrote"))

    async def copy_files() -> None:
        await _copy_work(fleet, source, record, notify)
        if record.sandbox and record.fork_source:
            await _copy_conversation(fleet, source, record)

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


async def _copy_work(fleet: Fleet, source: Record, record: Record, notify: Notify) -> None:
    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    theirs, workspace, pack = source.workspace, record.workspace, b""
    async with fleet.locked(source):
        if not os.path.isdir(theirs.path):
            raise GraithError("worktree_missing", f"the worktree of {source.name} is gone")
        if not theirs.repo and source.sandbox:
            return await copy_confined(
                fleet, source, Path(theirs.path), Path(workspace.path), Path(theirs.path)
            )
        if not theirs.repo:
            await finish_in_thread(shutil.copytree, theirs.path, workspace.path, symlinks=True)
            return None
        their_git = fleet.tree_git(source, writing=True)
        snapshot = await take_snapshot(their_git, theirs)
        if theirs.clone or workspace.clone:
            pack = await pack_snapshot(their_git, theirs, snapshot)
    git, store = fleet.git(record), workspace.path if workspace.clone else theirs.repo.path
    if workspace.clone:
        await fleet.clone(record).make(report, workspace.base_commit)
    if pack:
        await git.pipe(store, "index-pack", "--stdin", input=pack)
    if not (head := await git.commit_of(store, f"{snapshot}^")):
        raise GraithError("no_commits", f"{source.name} has no commit to fork from")
    if workspace.clone:
        warnings = await fleet.clone(record, writing=True).check_out(head, report)
    else:
        warnings = await worktree.add(git, workspace, fleet.repo_lock(workspace), report, head)
    for warning in warnings:
        notify(Notice(warning))
    return await apply_snapshot(fleet.tree_git(record, writing=True), workspace, snapshot)


async def _conversation(fleet: Fleet, source: Record, record: Record, notify: Notify) -> Conversation | None:
    agent = fleet.settings.config.agents[source.agent]
    adapter = adapter_for(source.agent, agent)
    if adapter and (source.sandbox or record.sandbox) and not (record.sandbox and adapter.conversations):
        found, lack = None, f"{source.agent} cannot take a conversation out of a sandbox, or into one"
    elif adapter:
        saved = await saved_conversation(adapter, source, fleet.agent_variables(source))
        found, lack = saved or source.fork_source, f"{source.name} has no saved conversation"
    else:
        found = source.conversation if agent.fork_args else None
        lack = f"{source.agent} has no fork_args to carry a conversation over"
    if not found:
        notify(Notice(f"{lack}, so {record.name} gets only its files"))
    return found


async def _copy_conversation(fleet: Fleet, source: Record, record: Record) -> None:
    """All of a sandbox's conversations are its own. Of the user's, only the one is."""
    adapter = adapter_for(record.agent, fleet.settings.config.agents[record.agent])
    if not (adapter and record.fork_source and record.fork_source.transcript):
        return
    target, transcript = (
        fleet.confinement(record).home / adapter.conversations,
        Path(record.fork_source.transcript),
    )
    if source.sandbox:
        home = fleet.confinement(source).home
        await copy_confined(fleet, source, home / adapter.conversations, target, home)
    elif root := next((folder for folder in transcript.parents if folder.name == target.name), None):
        keep_file(target / transcript.relative_to(root), await asyncio.to_thread(transcript.read_bytes))
