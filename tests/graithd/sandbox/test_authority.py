"""What a sandboxed session can do through graith, tried from inside."""

import json

import pytest

from tests.support.box import SandboxedSession, script_runner_config

pytestmark = pytest.mark.nono

AGENTS = {
    "free": "disabled = true",
    "writer": 'write_dirs = ["~/extra"]',
    "reader": 'read_dirs = ["~/extra"]',
    "online": "network = {}",
    "featured": 'features = ["ssh"]',
    "nosy": 'allow_env = ["*"]',
}


def test_it_cannot_start_a_wider_session(world, configure, box):
    (world.home / "extra").mkdir()
    agents = "".join(
        f"{script_runner_config(name)}sandbox = {{ {setting} }}\n" for name, setting in AGENTS.items()
    )
    configure(f"network.block = true\n{agents}")
    box("other")
    mine = box()
    mine.does("git init -q $TMPDIR/made")
    commands = [f"new a --agent {name}" for name in AGENTS]
    commands += [f"new a --agent box {flags}" for flags in ("--in-place", "--share-worktree other")]
    commands += [f"new a --agent box -C {world.make_repo('private')}", "fork other a"]
    assert set(mine.refusals(commands).values()) == {"forbidden"}
    assert mine.refusals(["new a --agent box -C $TMPDIR/made"]).popitem()[1] == "sandbox"
    configure('write_dirs = ["~/extra"]')
    assert set(mine.refusals(["restart box", "fork box a", "new a --agent box"]).values()) == {"forbidden"}
    assert set(world.sessions()) == {"box", "other"}


def test_it_drives_only_its_own_tree(world, configure, box):
    configure(f"{script_runner_config('free')}sandbox.disabled = true")
    box("other")
    world.new("unconfined", "--agent", "free")
    mine = box(env={"EDITOR": "the person's"})
    mine.does("EDITOR=forged gr new child --agent box; gr new reader --agent box --share-worktree child")
    assert SandboxedSession(world, "child").does("echo $EDITOR") == "the person's"
    verbs = (
        "type {} true",
        "logs {}",
        "status {} a",
        "info {} --explain",
        "interrupt {}",
        "restart {}",
        "rename {0} {0}",
        "stop {}",
    )
    for name, code in ("other", "forbidden"), ("unconfined", "forbidden"), ("child", None):
        assert set(mine.refusals([verb.format(name) for verb in verbs]).values()) == {code}
    assert mine.refusals(["delete other", "delete reader"]) == {
        "delete other": "forbidden",
        "delete reader": None,
    }
    events = mine.run("timeout 2 gr events -n 200").output.splitlines()
    assert {json.loads(line)["session_name"] for line in events} == {"box", "child"}

    configure('features = ["shm"]')
    world.gr("restart", "child")
    assert mine.refusals(["type child true"]) == {"type child true": "forbidden"}


def test_it_cannot_act_as_the_person(world, box):
    box("other")
    mine = box()
    commands = ["approvals", "approve other", "deny other", "daemon stop", "daemon reload", "daemon restart"]
    commands += ["purge a", "restore a", "restart --all", "cost box --no-budget", "msg sub -t inbox:other"]
    commands += ["sandbox profile", "sandbox why --path /"]
    assert set(mine.refusals(commands).values()) == {"forbidden"}
    assert not mine.can(
        ["env -u GRAITH_TOKEN gr list", "GRAITH_TOKEN=guess gr list", f"rm {world.paths.socket}"]
    )
    mine.does("GRAITH_SESSION_ID=human GRAITH_SESSION_NAME=human gr msg send other hello")
    assert world.lines("msg", "sub", "-t", "inbox:other")[0]["sender_name"] == "box"
