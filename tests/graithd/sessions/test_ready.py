"""What a new worktree has when its agent starts: files, submodules, ports, setup and branch."""

import contextlib
import socket
from pathlib import Path

from tests.support.waiting import alive, until


def test_a_worktree_gets_its_files_submodules_ports_and_setup(world, sandboxed, team):
    world.git("config", "--global", "protocol.file.allow", "always")
    world.git("submodule", "add", world.make_repo("library"), "library")
    world.commit(world.repo, ".gitignore", ".env\nsecret\ndata/\nready\n")
    (world.repo / "data").mkdir()
    for name in ".env", "secret", "data/a", "not-ignored":
        (world.repo / name).write_text(name)
    (world.repo / ".worktreeinclude").write_bytes("\ufeff.env\r\ndata/\r\nnot-ignored\r\n".encode())
    outside = world.home / "outside"
    setup = f"echo $GRAITH_PORT > ready; cat .env library/README; touch {outside} || true"
    (world.repo / ".graith.toml").write_text(
        f"setup = '{setup}'\nteardown = 'echo torn $GRAITH_SESSION_NAME'"
    )

    assert "is not trusted" in world.run("new", "untrusted").stderr
    assert not Path(world.info("untrusted")["worktree_path"], "ready").exists()
    world.gr("trust")
    assert ".envtext" in world.run("new", "a").stderr
    session = world.info("a")
    tree = Path(session["worktree_path"])
    assert [(tree / name).exists() for name in ("data/a", "secret", "not-ignored")] == [True, False, False]
    assert int((tree / "ready").read_text()) == session["port"] != world.info("untrusted")["port"]
    assert outside.exists() != sandboxed

    (tree / ".graith.toml").write_text("teardown = 'echo theirs'")
    assert ".envtext" in world.run("fork", "a", "b").stderr
    assert "torn a" in world.run("delete", "a").stderr
    (world.repo / ".graith.toml").write_text("teardown = 'echo torn'")
    assert "has changed" in world.run("delete", "b").stderr


def test_ports_in_use_are_passed_over_and_a_session_keeps_its_own(world):
    port = int(world.probe("a").launch["env"]["GRAITH_PORT"])
    world.gr("delete", "a")
    with socket.socket() as listener:
        # If the bind fails, something else has the port, which serves the test as well.
        with contextlib.suppress(OSError):
            listener.bind(("127.0.0.1", port + 13))
        assert world.new("b", "--no-repo")["port"] not in (port, port + 10)
    assert world.json("restore", "a")["port"] == port


def test_a_setup_that_fails_or_hangs_does_not_cost_the_session(world, team):
    team.trust('setup = "echo why; false; echo never"')
    errors = world.run("new", "failed").stderr
    assert (
        "  why\nwarning: setup failed with exit code 1" in errors
        and world.info("failed")["status"] == "running"
    )
    team.trust(f'setup = "sleep 300 & echo $! > {world.home}/pid; wait"')
    world.start("new", "hung")
    pid = int(until(lambda: (world.home / "pid").exists() and (world.home / "pid").read_text()))
    world.gr("delete", "hung")
    assert not alive(pid)
    (world.repo / ".graith.toml").write_text('chek = "x"')
    assert "did you mean check?" in world.refused("trust")["text"]


def test_a_session_goes_on_with_a_branch_or_a_pull_request(world, sandboxed, team):
    world.git("switch", "-c", "mine")
    mine = world.commit(world.repo, "mine")
    world.git("switch", "-c", "theirs", "main")
    theirs = world.commit(world.repo, "theirs")
    world.git("switch", "main")
    origin = team.add_origin()
    world.git("update-ref", "refs/pull/7/head", theirs, cwd=origin)
    world.git("branch", "-D", "theirs")

    team.start("local", args=["--branch", "mine"])
    team.start("remote", args=["--branch", "theirs"])
    team.start("pull", args=["--pr", "7"])
    assert [world.git("rev-parse", "HEAD", cwd=tree) for tree in team.trees.values()] == [
        mine,
        theirs,
        theirs,
    ]
    assert [each["path"] for each in world.json("diff", "pull")["files"]] == ["theirs"]
    assert "is working on mine" in world.refused("new", "x", "--branch", "mine")["text"]
    assert (
        world.refused("new", "x", "--branch", "none")["code"]
        == world.refused("new", "x", "--pr", "8")["code"]
    )
    more = world.commit(team.trees["local"], "more")
    world.gr("delete", "local")
    world.gr("purge", "local")
    assert world.git("rev-parse", "mine") == more
