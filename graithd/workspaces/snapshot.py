"""All of a worktree's work as one commit, made without touching its index, files or branch."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from graithd.workspaces.git import GitRunner
from graithd.workspaces.workspace import Workspace

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "graith"), ("EMAIL", "graith@localhost"))
}


async def take_snapshot(git: GitRunner, workspace: Workspace) -> str:
    """Its tree is every file that git can add. Like a stash, its parents are HEAD and then the index."""
    tree = workspace.path
    if workspace.clone:  # Only a confined git may open its files.
        entries = await git.pipe(tree, "ls-files", "--stage", "-z")
        own = Path(tree, f".git/graith-index-{os.urandom(8).hex()}")
        git = git.with_env(GIT_INDEX_FILE=str(own))
        try:
            await git.run(tree, "read-tree", "--empty")
            await git.pipe(tree, "update-index", "-z", "--index-info", input=entries)
            return await _commit_all(git, tree)
        finally:
            with contextlib.suppress(OSError):
                own.unlink()
    admin = workspace.admin_dir
    if workspace.kind != "worktree":
        admin = Path(await git.run(tree, "rev-parse", "--absolute-git-dir"))
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        if (admin / "index").exists():
            shutil.copy2(admin / "index", index)
        return await _commit_all(
            git.with_env(GIT_DIR=str(admin), GIT_WORK_TREE=tree, GIT_INDEX_FILE=str(index)), tree
        )


async def _commit_all(git: GitRunner, tree: str) -> str:
    git = git.with_env(**IDENTITY)

    async def commit(tree_id: str, message: str, *parents: str | None) -> str:
        options = [option for parent in parents if parent for option in ("-p", parent)]
        return await git.run(tree, "commit-tree", "--no-gpg-sign", "-m", message, *options, tree_id)

    head = await git.commit_of(tree, "HEAD")
    staged = None if await git.run(tree, "ls-files", "--unmerged") else await git.run(tree, "write-tree")
    # Some things cannot be added: a nested repository with no commit, a file that a filter rejects.
    await git.ask(tree, "-c", "core.safecrlf=false", "add", "--all", "--ignore-errors")
    files = await git.run(tree, "write-tree")
    return await commit(files, "graith snapshot", head, staged and await commit(staged, "index", head))


async def pack_snapshot(git: GitRunner, workspace: Workspace, snapshot: str) -> bytes:
    """For a repository that has the workspace's base, and does not share its objects."""
    revisions = f"{snapshot}\n" + (f"^{workspace.base_commit}\n" if workspace.base_commit else "")
    return await git.pipe(
        workspace.path, "pack-objects", "--revs", "--stdout", "-q", input=revisions.encode()
    )


async def bring_over(source: GitRunner, target: GitRunner, workspace: Workspace, commit: str) -> None:
    """From a clone to the user's repository, which the commits of a worktree are in already."""
    assert workspace.repo
    if workspace.clone:
        pack = await pack_snapshot(source, workspace, commit)
        await target.pipe(workspace.repo.path, "unpack-objects", "-q", "--strict", input=pack)


async def apply_snapshot(git: GitRunner, workspace: Workspace, snapshot: str) -> None:
    """Give a clean worktree at the snapshot's HEAD its files, staged as they were."""
    await git.run(workspace.path, "read-tree", "--reset", "-u", snapshot)
    staged = await git.commit_of(workspace.path, f"{snapshot}^2")
    await git.run(workspace.path, "read-tree", "--reset", staged or "HEAD")
