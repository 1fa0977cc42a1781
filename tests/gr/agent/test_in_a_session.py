"""The built-in agent under a real daemon."""

import json
from pathlib import Path

import pytest

from tests.gr.agent.conftest import bash, call, read, write
from tests.support.box import SANDBOX
from tests.support.models import Hang, Say
from tests.support.waiting import until

PRICE = "[prices.test]\ninput = 1\noutput = 10"


def ready(world, name="a"):
    world.gr("wait", name, "--timeout", "60s")


def test_its_state_approvals_cost_and_conversation_are_the_daemons_to_know(agent, models, world):
    agent.configure(PRICE)
    models.play(write("made"), bash("touch denied"), call("AskUserQuestion", question="Sure?"))
    tree = Path(world.new("a", "--agent", "builtin", "-p", "!touch never")["worktree_path"])
    [approval] = until(world.approvals, 60)
    assert (approval["tool"], approval["detail"], "+new" in approval["change"]) == ("Write", "made", True)
    assert world.info("a")["agent_status"] == "approval"
    world.gr("approve", "a")
    until(lambda: [each["tool"] for each in world.approvals()] == ["Bash"])
    world.kill()
    until(world.approvals)
    world.gr("deny", "a", "--reason", "Not that.")
    until(lambda: world.info("a")["agent_status"] == "question")
    assert world.refused("type", "a", "x")["code"] == "dialog_open"
    world.gr("type", "a", "Yes", "--force")
    ready(world)
    assert "Not that." in models.turns[-1].texts("result")[1] and models.turns[-1].texts("result")[2] == "Yes"
    assert sorted(path.name for path in tree.iterdir()) == [".git", "README", "made"]
    until(lambda: world.info("a")["cost_usd"] == 0.008)

    models.play(hang := Hang())
    world.gr("type", "a", "Slow")
    until(lambda: models.asked("Slow"))
    world.gr("interrupt", "a")
    hang.release.set()
    world.gr("fork", "a", "b", "-p", "Forked")
    world.gr("type", "a", "/clear", "--wait")
    world.gr("type", "a", "Fresh", "--wait")
    world.gr("restart", "a")
    world.gr("type", "a", "Again", "--wait")
    ready(world, "b")
    assert models.asked("Again")[0].texts("prompt") == ["Fresh", "Again"]
    first, slow, moved, _ = models.asked("Forked")[0].texts("prompt")
    assert (first, slow) == ("!touch never", "Slow") and world.info("b")["worktree_path"] in moved
    until(lambda: world.info("b")["cost_usd"] == 0.002)


def test_messages_reach_it_with_no_keys_and_it_drives_other_sessions(agent, models, world):
    agent.configure('allowed_tools = ["StartSession", "Bash"]')
    tree = Path(world.new("a", "--agent", "builtin")["worktree_path"])
    ready(world)
    terminal = world.terminal("attach", "a")
    terminal.shows("❯")
    terminal.type("half a thought")
    terminal.shows("❯ half a thought")

    start = call("StartSession", name="child", prompt="Child's task")
    message = call("SendMessage", to="human", message="--all done")
    waiting = bash("until [ -e go ]; do sleep 0.01; done")
    models.on("Child's task", Say("The child's answer"))
    models.on("First", waiting)
    models.on("Second", start, call("WaitForSessions", sessions=["child"]), call("ListSessions"), message)
    world.gr("msg", "send", "a", "First\x1b[2J")
    terminal.shows("✉ human: First␛[2J", "Bash until")
    assert world.json("msg", "send", "a", "Second")["messages"][0]["notified"] == "queued"
    (tree / "go").touch()
    ready(world)

    *_, waited, listed, sent = models.turns[-1].texts("result")
    assert "The child's answer" in waited and sent == "Sent."
    assert {each["name"] for each in json.loads(listed)} == {"a", "child"}
    assert [post["body"] for post in world.lines("msg", "inbox")] == ["--all done"]
    assert world.info("child")["parent_id"] == world.info("a")["id"] and world.info("a")["unread"] == 0
    terminal.shows("❯ half a thought")
    assert not models.asked("half a thought")


@pytest.mark.cold
@pytest.mark.nono
def test_in_a_sandbox_it_has_its_settings_and_keys_and_no_more(agent, models, world):
    world.drop_privileges()
    agent.configure(f'permission_mode = "bypassPermissions"\n{PRICE}', before=SANDBOX)
    del world.env["CUSTOM_API_KEY"]
    agent.home.mkdir(parents=True)
    (agent.home / "providers.json").write_text('{"keys": {"custom": "saved-key"}}')
    (world.config.parent / "AGENTS.md").write_text("PERSONAL")
    (private := world.home / "private").write_text("PRIVATE")
    commit = bash("git add . && git commit -qm Mine && git log -1 --format=%s")
    models.on("Work", [read(private), write(world.home / "out"), write("in"), commit, call("ListSessions")])

    assert world.new("a", "--agent", "builtin", "-p", "Work")["sandboxed"]
    ready(world)
    was_read, _, _, committed, listed = models.turns[-1].texts("result")
    assert "error" in was_read and "PRIVATE" not in was_read and not (world.home / "out").exists()
    assert committed == "Mine" and '"name":"a"' in listed
    assert (
        "PERSONAL" in models.turns[0].body and models.turns[0].headers["authorization"] == "Bearer saved-key"
    )
    until(lambda: world.info("a")["cost_usd"] == 0.004)
    world.gr("fork", "a", "b", "-p", "Forked")
    assert until(lambda: models.asked("Forked"), 60)[0].texts("prompt")[0] == "Work"
