"""Deleting, restoring and purging through a gc, a crash, a second disk and a full one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.graithd.flows.merge.test_keeping_work import add_submodule
from tests.support.crashes import crash_during
from tests.support.waiting import alive, until

pytestmark = pytest.mark.repositories

# With a stride of 1, the daemon is killed at every step, which takes minutes.
CRASH_STRIDE = int(os.environ.get("CRASH_STRIDE", "7"))


@pytest.fixture
def other_disk(world):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == world.root.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def collect_garbage(world):
    world.git("worktree", "prune")
    world.git("gc", "--quiet", "--prune=now")
    assert world.git("fsck", "--full", "--no-dangling") == ""


def has_object(world, name):
    return not subprocess.run(["git", "cat-file", "-e", name], cwd=world.repo, env=world.env).returncode


def test_what_survives_a_gc_while_live_survives_it_in_the_trash(world):
    add_submodule(world)
    session = world.new("a")
    tree = Path(session["worktree_path"])

    def git(*args):
        return world.git(*args, cwd=tree)

    git("update-index", "--split-index")
    amended = world.commit(tree, "README", "first draft\n")
    git("reset", "--hard", "HEAD^")
    git("update-ref", "refs/worktree/mark", marked := git("commit-tree", "-m", "Marked", "HEAD^{tree}"))
    world.commit(tree, "README", "mine\n")
    world.commit(tree, "later")
    in_submodule = world.commit(tree / "library", "private")
    world.git("switch", "-c", "doomed")
    world.commit(world.repo, "README", "theirs\n")
    assert subprocess.run(
        ["git", "rebase", "doomed"], cwd=tree, env=world.env, capture_output=True
    ).returncode
    (tree / "staged").write_text("only in the index")
    git("add", "staged")
    (tree / "staged").unlink()
    (tree / "secret").write_text("untracked")
    with (tree / "large").open("wb") as file:
        file.truncate(300 << 20)
    staged, secret, inode = git("rev-parse", ":staged"), git("hash-object", "secret"), tree.stat().st_ino
    views = ["status"], ["ls-files", "--stage"], ["reflog"], ["reflog", session["branch"]], ["diff", "README"]
    before = [git(*view) for view in views]

    assert world.run("delete", "a").stderr == ""
    assert (world.paths.trash / session["id"] / "tree").stat().st_ino == inode
    assert not has_object(world, secret) and staged not in world.git("rev-list", "--objects", "--all")
    world.git("switch", "main")
    world.git("branch", "-D", "doomed")
    world.git("reflog", "expire", "--expire=now", "--all")
    collect_garbage(world)
    assert not any(has_object(world, name) for name in (staged, amended, marked))

    assert world.run("restore", "a").stderr == ""
    assert git("log", "-1", "--format=%s", "refs/worktree/mark") == "Marked"
    git("update-ref", "-d", "refs/worktree/mark")  # A gc in another checkout does not see such a ref.
    collect_garbage(world)
    assert has_object(world, staged) and has_object(world, amended)
    assert [git(*view) for view in views] == before
    assert world.git("rev-parse", "HEAD", cwd=tree / "library") == in_submodule
    git("checkout", "--theirs", "README")
    git("add", "README")
    git("rm", "--cached", "staged")
    git("-c", "core.editor=true", "rebase", "--continue")
    assert git("log", "-2", "--format=%s") == "Write later\nWrite README"


def test_a_tree_that_git_cannot_read_is_deleted_and_comes_back(world):
    sessions = {name: world.new(name) for name in ("index", "HEAD", "gitfile")}
    for name, session in sessions.items():
        tree, admin = Path(session["worktree_path"]), world.repo / ".git/worktrees" / session["id"]
        commit = world.commit(tree, "work", name)
        (tree / ".git" if name == "gitfile" else admin / name).write_text("damaged")
        world.gr("delete", name)
        assert not tree.exists() and not admin.exists()
        collect_garbage(world)
        world.gr("restore", name)
        assert (world.git("rev-parse", session["branch"]), (tree / "work").read_text()) == (commit, name)
        world.gr("delete", name)
    world.gr("purge", "--yes")
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_worktrees_on_another_disk_are_renamed_and_never_copied(world, sandboxed, other_disk):
    world.paths.data.mkdir(0o700, parents=True)
    world.paths.worktrees.symlink_to(other_disk)
    tree = Path(world.new("a")["worktree_path"])
    commit = world.commit(tree, "work")
    (tree / "untracked").write_text("kept")
    inode = (tree / "untracked").stat().st_ino
    assert world.run("delete", "a").stderr == ""
    (trashed,) = other_disk.glob("*/*/*")
    if sandboxed:
        assert world.refused("new", "b", "-C", trashed)["code"] == "sandbox"
    assert world.run("restore", "a").stderr == ""
    assert (tree / "untracked").stat().st_ino == inode
    assert world.git("rev-parse", world.git("symbolic-ref", "HEAD", cwd=tree)) == commit
    world.gr("delete", "a")
    world.gr("purge", "a")
    assert [*other_disk.glob("*/*/*"), *world.paths.trash.glob("*")] == []


def test_git_files_are_copied_from_a_repository_on_another_disk(world, other_disk):
    world.repo = world.make_repo(other_disk / "app")
    tree = Path(world.new("a")["worktree_path"])
    (tree / "README").write_text("staged")
    world.git("add", "README", cwd=tree)
    assert world.run("delete", "a").stderr == ""
    assert [*world.repo.glob(".git/worktrees/*")] == []
    collect_garbage(world)
    assert world.run("restore", "a").stderr == ""
    assert world.git("show", ":README", cwd=tree) == "staged"
    assert [*world.paths.trash.glob("*"), *world.repo.glob(".git/graith*")] == []


def test_a_full_disk_keeps_nothing_from_being_deleted(world, sandboxed):
    (disk := world.root / "d").mkdir()
    mount = 'mount -t tmpfs -o size=8m,nr_inodes=2000 tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "-Urm", "sh", "-c", mount, disk]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("a private tmpfs cannot be mounted")
    script = [sys.executable, "-m", "tests.graithd.workspaces.repositories.full_disk", disk, str(sandboxed)]
    options = {"cwd": Path(__file__).parents[4], "env": world.env, "capture_output": True, "text": True}
    done = subprocess.run([*mounted, *script], **options)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("operation", ["delete", "restore", "purge"])
def test_a_kill_at_any_step_leaves_nothing_stray(world, operation):
    for steps in range(CRASH_STRIDE // 2, 1000, CRASH_STRIDE):
        session = world.new("a")
        tree = Path(session["worktree_path"])
        commit = world.commit(tree, "work", str(steps))
        (tree / "README").write_text(f"staged {steps}")
        world.git("add", "README", cwd=tree)
        if operation != "delete":
            world.gr("delete", "a")
        has_crashed = crash_during(world, [operation, "a"], steps)
        collect_garbage(world)
        if world.json("list", "--deleted")["sessions"]:
            world.gr("restore", "a")
        assert [*world.paths.trash.glob("*")] == [] and world.git("for-each-ref", "refs/graith") == ""
        if operation != "purge" or world.sessions():
            assert world.git("show", ":README", cwd=tree) == f"staged {steps}"
            assert world.git("rev-parse", world.git("symbolic-ref", "HEAD", cwd=tree)) == commit
            assert "locked" not in world.git("worktree", "list")
            world.gr("delete", "a")
            world.gr("purge", "a")
        assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
        assert [*world.paths.data.rglob(f"*{session['id']}*"), *world.repo.glob(".git/worktrees/*")] == []
        if not has_crashed:
            break
    assert steps > CRASH_STRIDE // 2


def test_a_half_done_delete_never_ends_a_running_agent(world):
    session = world.new("a")
    state = json.loads(world.paths.state.read_text())
    state["sessions"][0]["unfinished"] = "delete"
    world.paths.state.write_text(json.dumps(state))
    (world.paths.trash / session["id"] / "git").mkdir(parents=True)
    world.git("update-ref", f"refs/graith/{session['id']}/head", "HEAD")
    world.kill()
    assert world.info("a")["pid"] == session["pid"] and alive(session["pid"])
    assert [*world.paths.trash.glob("*")] == [] and world.git("for-each-ref", "refs/graith") == ""
    assert json.loads(world.paths.state.read_text())["sessions"][0]["unfinished"] is None


def test_what_the_persons_branches_need_outlasts_the_session(world, sandboxed):
    add_submodule(world)
    world.git("lfs", "install")
    world.commit(world.repo, ".gitattributes", "*.bin filter=lfs -text\n")
    world.git("-C", "library", "switch", "-c", "unpushed")
    world.commit(world.repo / "library", "the person's own")
    world.git("-C", "library", "switch", "main")
    sessions = {name: world.new(name) for name in ("before", "after")}
    heads, pins = {}, {}
    for name, session in sessions.items():
        tree = Path(session["worktree_path"])
        assert world.info(name)["unsaved"] == []
        world.git("switch", "-c", "private", cwd=tree / "library")
        pins[name] = world.commit(tree / "library", name)
        until(lambda name=name: world.info(name)["unsaved"] == ["1 commit in the submodule library"])
        world.git("add", "library", cwd=tree)
        heads[name] = world.commit(tree, "data.bin", f"content of {name}")
        until(lambda name=name: world.info(name)["unsaved"] == [])
        until(lambda name=name: world.git("rev-parse", sessions[name]["branch"]) == heads[name])
    world.git("branch", "before", heads["before"])
    for name in sessions:
        assert world.run("delete", name).stderr == ""
    world.git("-C", "library", "cat-file", "-e", pins["before"])
    world.git("branch", "after", heads["after"])
    world.gr("purge", "--yes")
    world.git("-C", "library", "gc", "--prune=now")
    for name in sessions:
        world.git("switch", "--recurse-submodules", name)
        assert (world.repo / "data.bin").read_text() == f"content of {name}"
        assert (world.repo / "library" / name).exists()


@pytest.mark.parametrize("lost", ["tree", "."])
def test_a_lost_folder_is_checked_out_whole_and_holds_up_no_other_session(world, lost):
    add_submodule(world)
    world.git("crypt", "init")
    world.commit(world.repo, ".gitattributes", "secret filter=git-crypt\nREADME filter=slow\n")
    world.commit(world.repo, "secret", "plain\n")
    world.commit(world.repo, ".gitignore", ".env\n")
    world.commit(world.repo, ".worktreeinclude", ".env\n")
    (world.repo / ".env").write_text("KEY=1\n")
    session = world.new("a")
    tree = Path(session["worktree_path"])
    if lost == "tree":
        world.commit(tree / "library", "private")
    world.gr("delete", "a")
    shutil.rmtree(world.paths.trash / session["id"] / lost)

    began, go_on = world.root / "began", world.root / "go-on"
    wait = f"mkdir {began} && until test -e {go_on}; do sleep 0.05; done; cat"
    world.git("config", "filter.slow.smudge", wait)
    restoring = world.start("restore", "a")
    until(began.exists)
    world.new("b")
    go_on.touch()
    assert restoring.wait() == 0
    assert (tree / "secret").read_text() == "plain\n"
    assert (tree / ".env").read_text() == "KEY=1\n"
    assert (tree / "library/README").exists()
    assert (tree / "library/private").exists() == (lost == "tree")
    assert world.git("status", "--short", cwd=tree / "library") == ""


@pytest.mark.parametrize("is_on_other_disk", [False, True])
def test_the_lfs_content_of_its_commits_survives_a_prune_in_the_trash(world, request, is_on_other_disk):
    if is_on_other_disk:
        world.paths.data.mkdir(0o700, parents=True)
        world.paths.trash.symlink_to(request.getfixturevalue("other_disk"))
    world.git("lfs", "install")
    world.commit(world.repo, ".gitattributes", "*.bin filter=lfs -text\n")
    tree = Path(world.new("a")["worktree_path"])
    for text in "first\n", "second\n":
        world.commit(tree, "model.bin", text)
    world.gr("delete", "a")
    world.git("lfs", "prune")
    assert len(list(world.repo.glob(".git/lfs/objects/*/*/*"))) < 2
    world.gr("restore", "a")
    world.git("checkout", "HEAD^", "model.bin", cwd=tree)
    assert (tree / "model.bin").read_text() == "first\n"
    world.git("reset", "--hard", cwd=tree)
    world.gr("merge", "a")
    assert (world.repo / "model.bin").read_text() == "second\n"
