"""`gr diff`: the difference between a session's files and its base."""

import os
from collections.abc import AsyncIterator

from graithd.sessions.commits import SessionWork
from graithd.state.live_session import LiveSession
from graithd.workspaces.changes.diffs import TreeDiff
from graithd.workspaces.changes.snapshot import write_file_tree
from graithd.workspaces.changes.uncommitted import TreeChanges, read_changes
from graithd.workspaces.git.object_store import make_store, with_store
from protocol.messages.work import Changes


async def read_diff(session: LiveSession, with_patch: bool, binary: bool = False) -> tuple[Changes, bytes]:
    """Return the files that a session has changed, including those in nested repositories, and a patch."""
    async with SessionWork.of(session).in_store() as work:
        head, changes = await work.head_and_changes()
        base, diff = await diff_against_base(work, head, changes)
        diffs = [diff, *[each async for each in _nested_diffs(work, "", changes)]]
        files = [file for each in diffs for file in await each.stat()]
        patch = b"".join([await each.patch(binary) for each in diffs]) if with_patch else b""
        return Changes(session.name, base, files), patch


async def diff_against_base(work: SessionWork, head: str, changes: TreeChanges) -> tuple[str, TreeDiff]:
    """Return the base's name, and the diff from where the session left its base to its current files."""
    base = await work.base()
    new = await (work.commit_files(changes) if changes.paths else work.export_commit(head))
    old = await work.merger.fork_point(await work.effective_base(base.commit, new), new)
    return base.branch, TreeDiff(work.merger.git, work.repo.path, old, new)


async def _nested_diffs(work: SessionWork, prefix: str, changes: TreeChanges) -> AsyncIterator[TreeDiff]:
    """Yield a diff for each changed submodule or nested repository, at any depth.

    A submodule is compared with its own HEAD. In any other repository, all files count as new.
    """
    for name in changes.nested:
        folder, store = (
            os.path.join(work.record.workspace.path, prefix + name),
            make_store(work.required_store),
        )
        inside = changes.submodules.get(name) or await read_changes(work.tree_git, folder)
        git_dir = await work.tree_git.run(folder, "rev-parse", "--path-format=absolute", "--git-common-dir")
        git = with_store(work.tree_git, store, git_dir)
        old = inside.head if name in changes.submodules and inside.head else await git.run(folder, "mktree")
        yield TreeDiff(
            git, folder, old, await write_file_tree(git, folder, inside, store), f"{prefix}{name}/"
        )
        async for diff in _nested_diffs(work, f"{prefix}{name}/", inside):
            yield diff
