"""A snapshot holds every file, or fails and names what is missing. These need no daemon."""

import asyncio
import os
import subprocess

import pytest

from graithd.workspaces.changes.snapshot import check_snapshot_complete, write_file_tree
from graithd.workspaces.changes.uncommitted import read_changes
from graithd.workspaces.git.object_store import make_store, with_store
from graithd.workspaces.git.runner import GitRunner
from protocol.errors import GraithError


def look(world, git=None):
    return asyncio.run(read_changes(git or GitRunner(world.env), str(world.repo)))


def snapshot(world, max_bytes=None):
    """Take a snapshot, assert that the repository is unchanged, and return each path's content."""
    before, store, changes = files_of(world.repo / ".git"), make_store(world.root), look(world)
    check_snapshot_complete(changes)
    git = with_store(GitRunner(world.env), store, world.repo / ".git")
    tree = asyncio.run(write_file_tree(git, str(world.repo), changes, store, max_bytes))
    assert files_of(world.repo / ".git") == before

    def show(*args):
        return subprocess.run(["git", *args], cwd=world.repo, env=git.env, capture_output=True).stdout

    names = show("ls-tree", "-r", "-z", "--name-only", tree).split(b"\0")[:-1]
    return {os.fsdecode(name): show("cat-file", "blob", tree.encode() + b":" + name) for name in names}


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write(world, name, content):
    (world.repo / name).parent.mkdir(parents=True, exist_ok=True)
    (world.repo / name).write_bytes(content)


def test_no_setting_or_flag_hides_a_file(world):
    for name in "in/kept", "out/absent", "in/assumed", "in/gone", "in/file", "in/folder/file", "in/dropped":
        write(world, name, b"old\n")
    world.git("add", ".")
    world.git("commit", "-m", "Files")
    world.git("sparse-checkout", "set", "in")
    for setting in "core.autocrlf=input", "core.safecrlf=true", "status.showUntrackedFiles=no":
        world.git("config", *setting.split("="))
    world.git("update-index", "--assume-unchanged", "in/assumed", "in/gone", "in/kept")
    world.git("rm", "--cached", "in/dropped")
    write(world, ".git/info/exclude", b"dropped\n")
    for name in "in/gone", "in/file", "in/folder/file":
        (world.repo / name).unlink()
    (world.repo / "in/folder").rmdir()
    (world.repo / "in/folder").symlink_to("file")
    odd = os.fsdecode(b"new \n\xff")
    for name in "in/assumed", "elsewhere/dos", "in/file/inside", odd:
        write(world, name, b"new\r\n")
    assert snapshot(world) == {
        "README": b"text\n",
        "in/folder": b"file",
        **dict.fromkeys(["in/kept", "out/absent"], b"old\n"),
        **dict.fromkeys(["in/assumed", "elsewhere/dos", "in/file/inside", odd], b"new\n"),
    }


def test_edits_that_git_is_told_to_skip_are_seen(world):
    world.git("update-index", "--skip-worktree", "README")
    assert look(world).paths == []
    write(world, "README", b"edited\n")
    first = look(world)
    assert first.paths == first.skip_worktree_edits == ["README"]
    write(world, "README", b"edited again\n")
    assert look(world).fingerprint != first.fingerprint
    assert snapshot(world) == {"README": b"edited again\n"}


def test_what_no_commit_can_hold_is_named(world):
    world.git("-c", "protocol.file.allow=always", "submodule", "add", world.make_repo("library"), "library")
    world.git("commit", "-m", "Add a library")
    world.git("config", "submodule.library.ignore", "all")
    world.git("update-index", "--assume-unchanged", "README", cwd=world.repo / "library")
    write(world, "library/README", b"edited\n")
    with pytest.raises(GraithError, match="edits in the submodule library"):
        snapshot(world)
    world.git("submodule", "deinit", "--force", "library")
    write(world, "library/stray", b"text\n")
    with pytest.raises(GraithError, match="cannot read the files in library"):
        snapshot(world)
    (world.repo / "library/stray").unlink()
    write(world, "GIT~1/file", b"text\n")
    with pytest.raises(GraithError, match="refuses the name of GIT~1/file"):
        snapshot(world)
    world.git("init", "nested")
    with pytest.raises(GraithError, match=r"nested, which has a \.git"):
        snapshot(world)


def test_a_folder_that_cannot_be_opened_is_named(world):
    world.drop_privileges()
    write(world, "locked/file", b"text\n")
    (world.repo / "locked").chmod(0)
    changes = look(world, GitRunner(world.env, lambda env, writable=(): [*world.wrapper]))
    with pytest.raises(GraithError, match="cannot read the files in locked/"):
        check_snapshot_complete(changes)


def test_a_filter_that_fails_or_is_missing_fails_the_snapshot(world):
    write(world, ".gitattributes", b"data filter=vault\n")
    write(world, "data", b"text\n")
    world.git("config", "filter.vault.required", "true")
    world.git("config", "filter.vault.clean", "false")
    with pytest.raises(GraithError, match="filter"):
        snapshot(world)
    world.git("config", "filter.vault.clean", "vault-clean")
    with pytest.raises(GraithError, match="needs the program vault-clean"):
        snapshot(world)


def test_files_past_a_limit_take_no_room(world):
    write(world, "README", b"edited\n")
    write(world, "large", os.urandom(100_000))
    assert snapshot(world, max_bytes=64_000) == {"README": b"edited\n", "large": b""}
    for number in range(10):
        write(world, f"modules/{number}", b"text\n")
    assert {name for name, content in snapshot(world, max_bytes=64_000).items() if content} == {"README"}
