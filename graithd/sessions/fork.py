"""Creates a session that continues from another's files and conversation, for `gr fork`."""

import asyncio
import secrets
import shutil
import uuid
from pathlib import Path

from graithd.agents.adapter import SavedConversation, write_if_changed
from graithd.agents.catalog import adapter_for
from graithd.cancelling import finish_in_thread
from graithd.sessions import launch
from graithd.sessions.children import check_may_start_child
from graithd.sessions.command_line import saved_conversation
from graithd.sessions.commits import SessionWork
from graithd.sessions.copy_worktree import make_copy, session_tree
from graithd.sessions.create import new_worktree, open_session
from graithd.sessions.first_prompt import type_first_prompt
from graithd.sessions.rename import check_name
from graithd.sessions.sandbox_rules import copy_in_sandbox, with_sandbox
from graithd.sessions.sandboxed_work import check_fork
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record, now
from graithd.state.services import Notify
from graithd.structs import replace
from graithd.workspaces.copying.tree_copy import copy_files, export_objects
from graithd.workspaces.copying.tree_state import read_tree_state
from graithd.workspaces.safe_folder import SafeFolder
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Fork


async def fork(fleet: Fleet, request: Fork, parent_id: str | None, notify: Notify) -> LiveSession:
    original = fleet.find(request.session)
    check_name(request.name)
    fleet.registry.check_name_is_free(request.name)
    session_id = secrets.token_hex(4)
    if original.record.status == "creating" and (run := original.setup_run):
        notify(Notice(f"Waiting for the setup of {original.name}", "progress"))
        with fleet.creations.track(request.name, session_id, parent_id) as creation:
            await creation.run(asyncio.wait([run.task]))
        fleet.find(original.id)  # This raises if it was deleted meanwhile.
    source = original.record
    source_workspace = source.workspace
    if source_workspace.repo:
        workspace = await new_worktree(fleet, original.git(), source_workspace.repo, request.name, session_id)
        workspace = replace(
            workspace,
            base_branch=source_workspace.base_branch or source_workspace.branch,
            base_commit=source_workspace.base_commit,
            subfolder=source_workspace.subfolder,
        )
    else:
        workspace = Workspace("scratch", str(fleet.paths.scratch / session_id))
    record = Record(
        id=session_id,
        name=request.name,
        agent=source.agent,
        agent_session_id=str(uuid.uuid4()),
        model=source.model,
        unattended=source.unattended,
        budget=source.budget,
        parent_id=parent_id,
        workspace=workspace,
        merged=source.merged,
        landed=source.landed,
        created_at=now(),
    )
    launch.check(fleet, record, request.environment, request.prompt or "")
    record = await with_sandbox(fleet, record, request.environment, parent_id, notify, source)
    record = replace(record, fork_source=await _conversation_to_fork(original, record, notify))
    if source.sandbox and not record.sandbox:
        if parent_id or not request.trusts_work:
            check_fork(fleet, source)
        notify(Notice(f"{record.name} has no sandbox, and runs among the files that {source.name} wrote"))

    async def make_files() -> None:
        if source_workspace.repo:
            await _copy_work(original, session, notify)
        else:
            await _copy_scratch(original, session)
        if record.sandbox and record.fork_source:
            await _copy_conversation(original, session)

    adapter = adapter_for(source.agent, fleet.settings.config.agents[source.agent])
    if adapter and adapter.drops_prompt_on_resume and record.fork_source and request.prompt:
        record, request = replace(record, prompt_to_type=request.prompt), replace(request, prompt=None)
    check_may_start_child(fleet, parent_id, record.agent)
    session = LiveSession(fleet, record)
    session.is_typing_first_prompt = True
    try:
        await open_session(fleet, session, request, make_files, notify)
        await type_first_prompt(fleet, session)
    finally:
        session.is_typing_first_prompt = False
    return session


async def _copy_scratch(original: LiveSession, session: LiveSession) -> None:
    async with original.locked() as source:
        folder, own = Path(source.workspace.path), Path(session.record.workspace.path)
        if not folder.is_dir():
            raise GraithError("worktree_missing", f"the folder of {source.name} is gone")
        if source.sandbox:
            await copy_in_sandbox(original, folder, own, folder)
        else:
            await finish_in_thread(shutil.copytree, folder, own, symlinks=True)


async def _copy_work(original: LiveSession, session: LiveSession, notify: Notify) -> None:
    async with original.locked() as source, SessionWork.of(original).in_store() as work:
        tree, spool = session_tree(original), work.required_store
        state = await read_tree_state(tree, source.name, logins=not session.record.sandbox)
        await export_objects(tree, state, spool)
        await work.checkout.save_commits(state.head, work.repo_with_store, spool)

        async def write_files(target: SafeFolder) -> None:
            await copy_files(tree.files, target, state.files)

        await make_copy(session, state, spool, write_files, notify)


async def _conversation_to_fork(
    original: LiveSession, record: Record, notify: Notify
) -> SavedConversation | None:
    """Return the conversation that a fork can continue, or None after warning that it gets only files."""
    source = original.record
    agent = original.config.agents[source.agent]
    adapter = adapter_for(source.agent, agent)
    if adapter and (source.sandbox or record.sandbox) and not (record.sandbox and adapter.conversations):
        found, reason = None, f"{source.agent} cannot take a conversation out of a sandbox, or into one"
    elif adapter:
        saved = await saved_conversation(adapter, source, original.agent_variables())
        found, reason = saved or source.fork_source, f"{source.name} has no saved conversation"
    else:
        found = source.conversation if agent.fork_args else None
        reason = f"{source.agent} has no fork_args to carry a conversation over"
    if not found:
        notify(Notice(f"{reason}, so {record.name} gets only its files"))
    return found


async def _copy_conversation(original: LiveSession, session: LiveSession) -> None:
    """Copy the conversation to be forked into the new session's sandbox.

    If `original` is sandboxed, its whole folder of conversations is copied, since all of them are its own.
    From the person's folder, only the one transcript is copied.
    """
    record = session.record
    adapter = adapter_for(record.agent, session.config.agents[record.agent])
    if not (adapter and record.fork_source and record.fork_source.transcript):
        return
    target, transcript = (
        session.sandbox.home / adapter.conversations,
        Path(record.fork_source.transcript),
    )
    if original.record.sandbox:
        home = original.sandbox.home
        await copy_in_sandbox(original, home / adapter.conversations, target, home)
    elif root := next((folder for folder in transcript.parents if folder.name == target.name), None):
        write_if_changed(
            target / transcript.relative_to(root), await asyncio.to_thread(transcript.read_bytes)
        )
