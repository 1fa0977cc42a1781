"""Every kind of workspace gives the same results through the `Checkout` interface. These need no daemon."""

import asyncio
from pathlib import Path

import pytest
from msgspec.structs import replace

from graithd.workspaces.changes.uncommitted import read_changes
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import make_store, with_store
from graithd.workspaces.git.repository import BaseBranch
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.kinds.factory import open_checkout
from graithd.workspaces.workspace import Repository, Workspace


def quiet(_):
    pass


def opened(world, workspace):
    git = GitRunner(world.env)
    tree_git = GitRunner(world.env, located=workspace.sandbox_git and (workspace.path, workspace.sandbox_git))
    return open_checkout(workspace, git, lambda writing=False: tree_git, asyncio.Lock())


def in_checkout(checkout, *args):
    return asyncio.run(checkout.work_git.run(checkout.workspace.path, *args))


def with_new_store(checkout, world):
    """Return the user's repository with a runner that writes to a new temporary store, and that store."""
    store = make_store(world.root / "stores")
    return GitDir.of(with_store(checkout.git, store, checkout.repo.git_dir), checkout.repo), store


@pytest.fixture(params=["linked worktree", "private clone", "sandboxed worktree"])
def checkout(request, world):
    repo, head = Repository(str(world.repo), f"{world.repo}/.git"), world.git("rev-parse", "HEAD")
    workspace = Workspace("worktree", str(world.root / "trees/0000000a"), repo, "topic", "main", head)
    if request.param != "linked worktree":
        sandbox = world.root / "sandboxes/0000000a"
        workspace = workspace.for_sandbox(None if request.param == "private clone" else sandbox)
    made = opened(world, workspace)
    assert not made.workspace.is_intact
    assert asyncio.run(made.create(head, quiet)) == [] and made.workspace.is_intact
    assert world.git("diff-files", cwd=workspace.path) == ""  # The index knows the times of the files.
    return made


def test_commits_reach_the_users_branch_and_discard_takes_it_back(world, checkout):
    Path(checkout.workspace.path, "work").write_text("text")
    in_checkout(checkout, "add", "work")
    in_checkout(checkout, "commit", "-m", "Work")
    assert asyncio.run(checkout.sync_branch()) is None
    assert world.git("show", f"{checkout.branch_in_repository('topic')}:work") == "text"
    asyncio.run(checkout.discard())
    assert not Path(checkout.workspace.path).exists()
    assert world.git("for-each-ref", "refs/heads/topic", "refs/graith") == ""


def test_a_snapshot_is_readable_through_the_store_and_never_enters_the_repository(world, checkout):
    Path(checkout.workspace.path, "draft").write_text("uncommitted")
    repo, store = with_new_store(checkout, world)
    changes = asyncio.run(read_changes(checkout.work_git, checkout.workspace.path))
    commit = asyncio.run(checkout.commit_files(changes, repo, store))
    assert asyncio.run(repo.run("show", f"{commit}:draft")) == "uncommitted"
    assert not asyncio.run(repo.using(checkout.git).has(commit))


def test_the_base_and_new_commits_become_readable_in_the_checkout(world, checkout):
    world.commit(world.repo, "newer")
    base = BaseBranch("main", world.git("rev-parse", "HEAD"))
    assert in_checkout(checkout, "rev-parse", asyncio.run(checkout.deliver_base(base))) == base.commit
    repo, store = with_new_store(checkout, world)
    commit = asyncio.run(repo.run("commit-tree", "-m", "Merged", "-p", "HEAD", "HEAD^{tree}"))
    asyncio.run(checkout.import_commits(repo, store, commit, f"^{base.commit}"))
    assert in_checkout(checkout, "log", "-1", "--format=%s", commit) == "Merged"


def test_a_session_that_shares_a_checkout_never_removes_it(world, checkout):
    shared = opened(world, replace(checkout.workspace, kind="shared").for_sandbox())
    assert shared.git_dir == checkout.git_dir and not shared.workspace.has_private_refs
    assert asyncio.run(shared.create("", quiet)) == []
    shared.trash(world.root / "trash", quiet).move_to_trash()
    asyncio.run(shared.discard())
    assert world.git("branch", "--show-current", cwd=checkout.workspace.path) == "topic"


def test_either_field_of_a_sandboxed_worktree_alone_keeps_git_confined():
    """An earlier release reads only `clone`."""
    stored = Workspace("worktree", "/trees/a").for_sandbox(Path("/sandboxes/a"))
    assert replace(stored, sandbox_git=None).needs_confined_git
    assert replace(stored, clone=False).needs_confined_git
    assert stored.for_sandbox() == stored


def test_a_scratch_folder_is_made_and_discarded(world):
    scratch = opened(world, Workspace("scratch", str(world.root / "scratch/a")).for_sandbox())
    asyncio.run(scratch.create("", quiet))
    assert scratch.workspace.is_intact and not scratch.workspace.needs_confined_git
    asyncio.run(scratch.discard())
    assert not scratch.workspace.is_intact
