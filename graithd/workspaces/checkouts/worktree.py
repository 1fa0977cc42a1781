"""Names and makes a session's linked worktree and branch, and removes them if the create fails."""

import asyncio
import hashlib
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.git.remotes import LOCAL_BRANCHES, Remotes, read_refs, tracking_ref
from graithd.workspaces.git.repository import BranchTips, find_branch
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Repository, Workspace, remove_tree
from protocol.paths import tilde


def repo_folder(root: Path, repo: Repository) -> Path:
    """Return the path `root/NAME/HASH` for a repository. The hash tells apart repositories with one name."""
    return root / repo.name / hashlib.sha256(os.fsencode(repo.path)).hexdigest()[:12]


def branch_name(prefix: str, session_name: str, session_id: str) -> str:
    """Build a session's branch name. Characters that git refuses, or a shell would misread, become dashes."""
    parts = [*map(_slug, prefix.split("/")), _slug(f"{session_name[:48]}-{session_id}")]
    return "/".join(part for part in parts if part)


async def free_branch_name(git: GitRunner, repo: Repository, name: str) -> str:
    """Return `name` with a dash for each slash that would collide with an existing branch.

    Git cannot have both `dev` and `dev/x`, locally or on a remote.
    """
    places = [LOCAL_BRANCHES, *(tracking_ref(remote, "") for remote in (await Remotes.read(git, repo)).names)]
    free, *rest = name.split("/")
    for part in rest:
        refs = [place + free for place in places]
        is_taken = (await read_refs(git, repo, *refs)).keys() & refs
        free += f"-{part}" if is_taken else f"/{part}"
    return free


def _slug(text: str) -> str:
    return re.sub(r"(?:[^\w.]|\.(?=\.|lock$))+", "-", text).strip("-.")


def worktree_path_of(admin_dir: Path) -> Path | None:
    """Return the path that a worktree's git folder records for it, or None if that cannot be read."""
    try:
        return (admin_dir / os.fsdecode((admin_dir / "gitdir").read_bytes().strip())).resolve().parent
    except OSError:
        return None


async def add(
    git: GitRunner, workspace: Workspace, lock: asyncio.Lock, report: Callable[[str], None], start: str
) -> list[str]:
    """Make a session's worktree with its files, run the user's post-checkout hook, and return warnings.

    `lock` is the repository's lock. It is held only during `register`, and not while the files are written.
    """
    async with lock:
        await register(git, workspace, start)
    await check_out(git, workspace, report)
    assert workspace.repo
    # The hook comes from the user's checkout, since the new worktree may hold a stranger's pull request.
    hook = await find_post_checkout(git, workspace.repo.path)
    return await run_post_checkout(git, workspace, hook, report) if hook else []


async def register(git: GitRunner, workspace: Workspace, start: str) -> None:
    """Add a session's worktree to the repository, with no files and no index.

    Its branch is made at `start`, unless the session continues an existing local branch. This runs no hook or
    filter and uses no network, so the caller may hold the repository's lock.
    """
    assert workspace.repo and workspace.branch
    repo, name = workspace.repo, workspace.branch
    existing = await find_branch(git, repo, name) if workspace.borrowed else None
    # With the base as its upstream, `push.default=upstream` would push the agent's work onto it.
    where = (
        [workspace.path, name]
        if existing and existing.local_tip
        else ["--no-track", "-b", name, workspace.path, start]
    )
    await git.run(repo.path, "worktree", "add", "--quiet", "--no-checkout", *where)
    if existing:
        await track_remote(git, repo, existing)
    link_git_crypt_keys(workspace)


async def track_remote(git: GitRunner, repo: Repository, branch: BranchTips) -> None:
    """Set the upstream of a branch that so far exists only on a remote."""
    if branch.remote and not branch.local_tip:
        await git.run(repo.path, "config", f"branch.{branch.name}.remote", branch.remote)
        await git.run(repo.path, "config", f"branch.{branch.name}.merge", LOCAL_BRANCHES + branch.name)


def link_git_crypt_keys(workspace: Workspace) -> None:
    """Link the user's git-crypt keys into the worktree's own git folder, where git-crypt looks for them.

    Each key has its own link, so that `git-crypt lock` in a session removes only the link.
    """
    assert workspace.repo
    shared, own = Path(workspace.repo.git_dir), workspace.admin_dir / "git-crypt/keys"
    for key in [*shared.glob("git-crypt/keys/*"), *shared.glob("worktrees/*/git-crypt/keys/*")]:
        is_link_of_ours = key.is_symlink() and key.parent.parent.parent != shared
        if not is_link_of_ours and not os.path.lexists(own / key.name):
            own.mkdir(0o700, parents=True, exist_ok=True)
            (own / key.name).symlink_to(os.path.relpath(key, own))


async def check_out(git: GitRunner, workspace: Workspace, report: Callable[[str], None]) -> None:
    """Write the files of a worktree that `register` made. Filters run, and a partial clone may download."""
    options = "--hard", "--quiet", "--no-recurse-submodules"
    await git.run(workspace.path, "reset", *options, step=GitStep("Checking out", report))


async def find_post_checkout(git: GitRunner, checkout: str) -> str | None:
    """Return the post-checkout hook that git would run in a checkout, or None if there is none."""
    query = "rev-parse", "--path-format=absolute", "--git-path", "hooks/post-checkout"
    hook = await git.with_hooks().run(checkout, *query)
    return hook if os.access(hook, os.X_OK) else None


async def run_post_checkout(
    git: GitRunner, workspace: Workspace, hook: str, report: Callable[[str], None]
) -> list[str]:
    """Run the post-checkout hook in a new checkout, as `git worktree add` would, and return warnings."""
    head = await git.run(workspace.path, "rev-parse", "HEAD")
    step = GitStep(f"Waiting for the post-checkout hook, {tilde(hook)}", report)
    # `git hook run` needs git 2.36.
    git = git.with_hooks().with_config({"alias.post-checkout": f"!exec >&2; {shlex.quote(hook)}"})
    try:
        await git.run(workspace.path, "post-checkout", "0" * len(head), head, "1", step=step)
    except GitError as error:
        return [f"the post-checkout hook, {tilde(hook)}, failed ({error.cause})"]
    return []


async def discard(git: GitRunner, workspace: Workspace) -> None:
    """Remove the folder, registration and branch of a worktree, however far its creation got."""
    if workspace.is_managed:
        await asyncio.to_thread(remove_tree, workspace.path)
        await unregister(git, workspace)


async def unregister(git: GitRunner, workspace: Workspace) -> None:
    """Take a worktree whose folder is gone out of the repository, and delete its branch.

    The branch stays if it existed before the session, or if the user has it checked out.
    """
    if workspace.repo and workspace.branch and workspace.repo.exists:
        if (tree := worktree_path_of(workspace.admin_dir)) and tree.is_dir():
            return  # The user has moved it, and so made it theirs.
        # `git worktree prune` is not used, as it would also drop the user's worktrees on an unmounted disk.
        await asyncio.to_thread(remove_tree, workspace.admin_dir)
        # Git refuses if the user has the branch checked out somewhere, and then it stays.
        if not workspace.borrowed:
            await git.query(workspace.repo.path, "branch", "-D", workspace.branch)
