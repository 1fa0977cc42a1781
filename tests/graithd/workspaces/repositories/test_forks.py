from pathlib import Path

import pytest

from tests.support.box import SANDBOX, SandboxedSession, script_runner_config
from tests.support.busy_tree import PREPARE, WORK, describe, holds_uncommitted_work, shell

pytestmark = [pytest.mark.repositories, pytest.mark.nono]


def test_a_fork_is_the_same_into_a_sandbox_within_one_and_out_again(world):
    world.drop_privileges()
    shell(world, PREPARE, world.repo)
    source = Path(world.new("a")["worktree_path"])
    shell(world, WORK, source)
    expected = describe(world, source)
    for old, new, config in ("a", "b", ""), ("b", "c", SANDBOX), ("c", "d", SANDBOX), ("d", "e", ""):
        world.configure(config)
        world.gr("daemon", "reload")
        tree = Path(world.json("fork", old, new)["worktree_path"])
        assert describe(world, tree) == expected, new
        assert (tree / "ignored").read_text() == "theirs\n"
        if new != "b":
            world.gr("delete", old)
            world.gr("purge", old)
        shell(world, "cp -p changed.bin ../saved; rm changed.bin committed.bin", tree)
        shell(world, "git checkout -q changed.bin committed.bin", tree)
        assert (tree / "committed.bin").read_text() == "committed content\n"
        shell(world, "mv ../saved changed.bin", tree)
    assert describe(world, source) == expected
    assert not holds_uncommitted_work(world, world.repo)
    assert not any(world.paths.stores.glob("*/*.pack"))


def test_a_sandboxed_source_leads_the_daemon_nowhere(world):
    world.drop_privileges()
    world.configure(SANDBOX + script_runner_config())
    private, marker = world.make_repo("private"), world.home / "escaped"
    world.commit(private, "notes", "private text\n")
    world.new("box", "--agent", "box")
    box = SandboxedSession(world, "box")
    box.does(f"""
        mkdir folder; echo x > folder/notes; echo x > pipe; git add folder pipe; rm -r folder pipe
        ln -s {private} folder; mkfifo pipe
        printf '#!/bin/sh\\ntouch {marker}\\ncat\\n' > plant; chmod +x plant
        git init -q nested; cd nested; echo '* filter=own' > .gitattributes; git add .; git commit -qm a
        for key in core.fsmonitor filter.own.clean; do git config $key $PWD/../plant; done
        cp ../plant .git/hooks/post-index-change; ln -s {private}/notes .git/logs/refs/stash
    """)
    world.configure(script_runner_config())
    world.gr("daemon", "reload")
    tree = Path(world.json("fork", "box", "free")["worktree_path"])
    assert (tree / "folder").readlink() == private and not (tree / "pipe").exists()
    assert world.git("status", "--porcelain", cwd=tree / "nested") == "" and not marker.exists()
    assert shell(world, "grep -rl 'private text' . || :", tree) == b""

    box.does(f"git add nested; rm -rf nested/.git; echo 'gitdir: {private}/.git' > nested/.git")
    assert "nested in box" in world.refused("fork", "box", "other")["message"]
    assert list(world.sessions()) == ["box", "free"]
