"""Copying a session's work from another host with `gr fetch`."""

import re
from pathlib import Path

import pytest

from protocol.messages.hosts import TakeSnapshot
from tests.support.box import SANDBOX
from tests.support.busy_tree import PREPARE, WORK, describe, holds_uncommitted_work, shell
from tests.support.waiting import until

pytestmark = pytest.mark.hosts


@pytest.mark.parametrize(
    "sandbox", ["", pytest.param(SANDBOX, marks=pytest.mark.nono)], ids=["worktrees", "clones"]
)
def test_work_comes_home_again_and_again_and_is_merged(world, far, sshd, sandbox):
    there = far.home / "it's there"
    far.git("clone", world.repo, there)
    far.git("remote", "remove", "origin", cwd=there)
    world.configure(f"""{sshd.table()}repos = {{"~/app" = "~/it's there"}}\n{sandbox}""")
    far.configure(sandbox)
    tree = Path(far.new("fix", cwd=there)["worktree_path"])
    far.commit(tree, "committed")
    (tree / "draft").write_text("draft\n")
    world.new("fix")

    copy = world.json("fetch", "box:fix", cwd=world.home)
    here = Path(copy["worktree_path"])
    assert (copy["name"], copy["status"], copy["sandboxed"]) == ("fix-box", "stopped", bool(sandbox))
    assert world.git("status", "--porcelain", cwd=here) == "?? draft"
    assert [each["path"] for each in world.json("diff", "fix-box")["files"]] == ["committed", "draft"]
    assert "has all that box:fix has" in world.gr("fetch", "box:fix")

    (tree / "draft").rename(tree / "final")
    far.git("commit", "--amend", "-m", "Reworded", cwd=tree)
    (here / "mine").touch()
    assert world.refused("fetch", "box:fix")["code"] == "diverged"
    (here / "mine").unlink()
    assert world.json("fetch", "box:fix")["id"] == copy["id"]
    assert world.git("status", "--porcelain", cwd=here) == "?? final"
    world.gr("merge", "fix-box", "--commit")
    assert world.git("ls-files").split() == ["README", "committed", "final"]
    assert "Reworded" in world.git("log") and far.git("status", "--porcelain", cwd=tree) == "?? final"

    other = world.make_repo("other", empty=True)
    world.commit(other, "else")
    assert world.refused("fetch", "box:fix", "-C", other, "--as", "x")["code"] == "unrelated"
    assert "hosts.box.repos" in world.refused("fetch", "box:fix", "-C", world.root)["hint"]
    assert world.json("restart", "fix-box")["status"] == "running"


def test_a_copy_whose_origin_has_only_a_git_tree_is_brought_up_to_date(world, far, sshd):
    shell(far, f"rm -rf app; git clone -q {world.repo} app", far.home)
    tree = Path(far.new("fix")["worktree_path"])
    here = Path(world.json("fetch", "box:fix")["worktree_path"])
    world.gr("daemon", "stop")
    stored, git_tree = world.paths.state.read_text(), world.git("rev-parse", "HEAD^{tree}")
    stored, count = re.subn(r'"tree": ?"\w+",\s*"copy": ?"\w+"', f'"tree": "{git_tree}"', stored)
    assert count == 1
    world.paths.state.write_text(stored)
    far.commit(tree, "later")
    (here / "mine").touch()
    assert world.refused("fetch", "box:fix")["code"] == "diverged"
    (here / "mine").unlink()
    world.gr("fetch", "box:fix")
    assert (here / "later").exists() and world.git("status", "--porcelain", cwd=here) == ""


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "sandbox", ["", pytest.param(SANDBOX, marks=pytest.mark.nono)], ids=["worktrees", "clones"]
)
def test_every_byte_arrives_and_no_uncommitted_work_enters_either_repository(world, far, sshd, sandbox):
    shell(far, PREPARE, far.repo)
    (world.home / ".gitconfig").write_bytes((far.home / ".gitconfig").read_bytes())
    shell(world, f"rm -rf app; git clone -q --recursive file://{far.repo} app", world.home)
    world.git("remote", "remove", "origin")
    world.configure(sshd.table() + sandbox)
    far.configure(sandbox)
    tree = Path(far.new("fix")["worktree_path"])
    shell(far, WORK, tree)

    here = Path(world.json("fetch", "box:fix")["worktree_path"])
    assert describe(world, here) == describe(far, tree)
    assert not holds_uncommitted_work(far, far.repo) and not holds_uncommitted_work(world, world.repo)
    assert not any(world.paths.stores.glob("*/spool"))
    with far.client() as client:
        store = Path(client.request(TakeSnapshot("fix")).store)
        assert any(store.iterdir())
    until(lambda: not store.parent.exists())

    shell(far, "git -C lib bisect start", tree)
    assert "lib in fix is in the middle of a bisect" in world.refused("fetch", "box:fix")["message"]
    shell(far, "git -C lib bisect reset; rm -r to-folder link; echo file > to-folder; mkdir link", tree)
    shell(far, "echo in > link/in; echo later content > committed.bin; git commit -qm On committed.bin", tree)
    world.git("tag", "own", cwd=here / "nested")
    assert "has work of its own" in world.refused("fetch", "box:fix")["message"]
    world.git("tag", "--delete", "own", cwd=here / "nested")
    world.gr("fetch", "box:fix")
    assert describe(world, here) == describe(far, tree)

    shell(far, "git commit -qm Bump lib; git submodule -q deinit --force lib", tree)
    assert "unpushed commits in lib" in world.refused("fetch", "box:fix")["message"]

    shell(world, "git reset -q --hard; git clean -ffdq; git submodule -q deinit --force --all", here)
    shell(world, "git update-index --no-assume-unchanged assumed; git checkout -q assumed", here)
    shell(world, "git update-index --no-skip-worktree skipped; git checkout -q skipped", here)
    world.gr("merge", "fix")
    world.gr("delete", "fix")
    world.gr("purge", "fix")
    assert (world.repo / "committed.bin").read_text() == "later content\n"
    world.git("checkout", "HEAD~")
    assert (world.repo / "committed.bin").read_text() == "committed content\n"
