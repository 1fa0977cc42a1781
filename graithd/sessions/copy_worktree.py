"""Makes a new session's tree as a copy of another, for `gr fork` and `gr fetch`."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from graithd.workspaces.checkouts.populate import copy_included
from graithd.workspaces.copying.tree_copy import import_state
from graithd.workspaces.copying.tree_state import SessionTree, TreeState
from graithd.workspaces.safe_folder import SafeFolder
from protocol.messages import Notice


def session_tree(session: LiveSession, writing: bool = False) -> SessionTree:
    return SessionTree(session.tree_git(writing), session.record.workspace)


async def make_copy(
    session: LiveSession,
    state: TreeState,
    spool: Path,
    write_files: Callable[[SafeFolder], Awaitable[None]],
    notify: Notify,
) -> None:
    """Create a session's checkout as a copy of another checkout.

    `state` describes the HEAD, the index and the nested repositories. `write_files` writes the files, and git
    checks out none itself. `spool` is a temporary folder with the git objects that `state` needs. The
    person's repository must already have the HEAD commit.
    """
    git, workspace = session.git(), session.record.workspace

    def report(text: str) -> None:
        notify(Notice(text, "progress"))

    checkout = session.checkout()
    await checkout.create_without_files(state.head, report)
    tree = session_tree(session, writing=True)
    if_slow = asyncio.get_running_loop().call_later(0.5, report, "Copying files")
    try:
        await write_files(tree.files)
    finally:
        if_slow.cancel()
    # The included files are copied before any git filter runs. In a clone a filter may be an agent's, and
    # could put a link in the way.
    warnings = await copy_included(git, tree.git, workspace)
    await import_state(tree, state, spool)
    warnings += await checkout.finish_copy(state.head, report)
    for warning in warnings:
        notify(Notice(warning))
