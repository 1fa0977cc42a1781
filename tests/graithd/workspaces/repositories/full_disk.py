"""Deletes, restores and purges in a world on a small tmpfs. `test_trash` runs it in a mount namespace."""

import contextlib
import os
import sys
from pathlib import Path

from tests.support.box import SANDBOX
from tests.support.world import fresh_world


def fill(folder):
    with contextlib.suppress(OSError), open(folder / "filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert os.statvfs(folder).f_bavail == 0


with fresh_world(disk := Path(sys.argv[1])) as world:
    if sys.argv[2] == "True":
        world.drop_privileges()
        world.configure(SANDBOX)
    trees = {name: Path(world.new(name)["worktree_path"]) for name in "abc"}
    for name, tree in trees.items():
        world.commit(tree, "committed", name)
        (tree / "README").write_text(f"staged by {name}")
        world.git("add", "README", cwd=tree)
        (tree / "README").write_text("edited")
    fill(disk)
    with contextlib.suppress(OSError):  # The first delete cannot even make an empty file.
        while True:
            (disk / f"empty-{os.urandom(8).hex()}").touch()
    for name in trees:
        fill(disk)
        world.gr("delete", name)
        assert not trees[name].exists()
        for file in disk.glob("empty-*"):
            file.unlink()
    fill(disk)
    assert world.paths.state.read_text().count('"deleted_at":"') == 3
    world.gr("daemon", "restart")
    assert len(world.json("list", "--deleted")["sessions"]) == 3
    world.gr("restore", "c")
    fill(disk)
    world.gr("purge", "b")
    assert os.statvfs(disk).f_bavail > 0

    (disk / "filler").unlink()
    world.git("worktree", "prune")
    world.git("gc", "--prune=now")
    world.gr("restore", "a")
    for name in "ac":
        assert world.git("show", ":README", "HEAD:committed", cwd=trees[name]) == f"staged by {name}{name}"
        assert (trees[name] / "README").read_text() == "edited"
    assert world.git("fsck", "--no-dangling") == ""
    assert trees["b"].name not in world.git("for-each-ref") + world.git("worktree", "list")
    assert "locked" not in world.git("worktree", "list")
