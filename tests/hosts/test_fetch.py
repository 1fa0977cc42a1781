from pathlib import Path

import pytest

from tests.support.box import SANDBOX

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
