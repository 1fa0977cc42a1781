"""Makes a new session's tree as a copy of another, for `gr fork` and `gr fetch`."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.workspaces import worktree
from graithd.workspaces.populate import copy_included
from graithd.workspaces.safe_folder import SafeFolder
from graithd.workspaces.transfer import Transfer
from graithd.workspaces.tree_copy import import_state
from graithd.workspaces.tree_state import SessionTree, TreeState
from protocol.messages import Notice


def session_tree(session: LiveSession, writing: bool = False) -> SessionTree:
    return SessionTree(session.tree_git(writing), session.record.workspace.path)


async def make_copy(
    session: LiveSession,
    state: TreeState,
    spool: Path,
    write_files: Callable[[SafeFolder], Awaitable[None]],
    notify: Notify,
) -> None:
    """The person's repository must have the state's HEAD. Files come from `write_files` alone."""
    git, workspace = session.git(), session.record.workspace

    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    if workspace.clone:
        await session.clone().make(report, state.head)
        tree = session_tree(session, writing=True)
        await tree.git.run(workspace.path, "symbolic-ref", "HEAD", f"refs/heads/{workspace.branch}")
        await tree.git.run(workspace.path, "update-ref", "-m", "branch: Created", "HEAD", state.head)
    else:
        async with session.repo_lock:
            await worktree.register(git, workspace, state.head)
        tree = session_tree(session)
    if_slow = asyncio.get_running_loop().call_later(0.5, report, "Copying files")
    try:
        await write_files(tree.files)
    finally:
        if_slow.cancel()
    # This comes before any filter, which in a clone may be an agent's, and could put a link in the way.
    warnings = await copy_included(git, tree.git, workspace)
    await import_state(tree, state, spool)
    if workspace.clone:
        await deliver_content(session, state.head)
    elif workspace.repo and (hook := await worktree.find_post_checkout(git, workspace.repo.path)):
        warnings += await worktree.run_post_checkout(tree.git, workspace, hook, report)
    for warning in warnings:
        notify(Notice(warning))


async def deliver_content(session: LiveSession, head: str) -> None:
    """Give a clone the LFS objects of `head` and of its own commits, so that it can undo its changes."""
    record = session.record
    transfer = Transfer(session.git(), session.tree_git(writing=True), record.workspace)
    await transfer.deliver(f"{head}^{{tree}}")
    if base := record.workspace.base_commit:
        await transfer.deliver(head, f"^{base}")
