"""Repairs the paths by which a session's checkout and its repository find each other, after either moves."""

import os
from pathlib import Path

from graithd.workspaces.checkouts.worktree import worktree_path_of
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Workspace

_PREFIX = b"gitdir: "


def moved_to(workspace: Workspace) -> str | None:
    """Return the new path of a worktree that `git worktree move` has moved, or None if it has not moved."""
    is_linked = workspace.sandbox_git or not workspace.clone
    if workspace.kind not in ("worktree", "shared") or not is_linked or not workspace.repo:
        return None
    tree = None if os.path.isdir(workspace.path) else worktree_path_of(workspace.admin_dir)
    return str(tree) if tree and (tree / ".git").is_file() else None


def linked_git_dir(tree: str | Path) -> Path | None:
    """Return the git folder that a checkout's `.git` file names, or None if it has no such file."""
    file = Path(tree, ".git")
    if not file.is_file() or not (content := file.read_bytes()).startswith(_PREFIX):
        return None
    return Path(tree, os.fsdecode(content.removeprefix(_PREFIX).rstrip(b"\r\n"))).resolve()


async def link_worktree(git: GitRunner, workspace: Workspace) -> None:
    """Point a worktree and its submodules at their git folders, and the worktree's git folder back at it."""
    tree, admin = Path(workspace.path).resolve(), workspace.admin_dir.resolve()
    await _link_submodules(git, tree, admin, admin)
    if not (tree / ".git").is_dir():
        link_checkout(tree, admin)
    if worktree_path_of(admin) != tree:
        (admin / "gitdir").write_bytes(bytes(tree / ".git") + b"\n")


async def link_clone(confined: GitRunner, workspace: Workspace) -> None:
    """Point a clone's `core.hooksPath` at the user's hooks, if the folder that it names is gone."""
    assert workspace.repo
    hooks = await confined.with_hooks().query(workspace.path, "config", "--local", "core.hooksPath")
    if hooks and os.path.isabs(hooks) and hooks.endswith(".git/hooks") and not os.path.isdir(hooks):
        await confined.run(workspace.path, "config", "core.hooksPath", f"{workspace.repo.git_dir}/hooks")


async def _link_submodules(git: GitRunner, tree: Path, git_dir: Path, admin: Path) -> None:
    if not (git_dir / "modules").is_dir():
        return
    runner = git.with_env(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(tree))
    entries = (await runner.run(tree, "ls-files", "--stage", "-z")).split("\0")
    for folder in {tree / entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")}:
        old = linked_git_dir(folder)
        name = str(old).partition(f"/worktrees/{admin.name}/modules/")[2]
        if name and (new := admin / "modules" / name).is_dir():
            if new != old:
                await git.run("/", "config", "--file", str(new / "config"), "core.worktree", str(folder))
                link_checkout(folder, new)
            await _link_submodules(git, folder, new, admin)


def link_checkout(tree: Path, git_dir: Path) -> None:
    if linked_git_dir(tree) != git_dir:
        (tree / ".git").write_bytes(_PREFIX + bytes(git_dir) + b"\n")
