"""Scenarios that are run with every real agent CLI."""

import os
from pathlib import Path

import pytest

from graithd.flows.messages.announce import ANNOUNCEMENT
from tests.graithd.agents.real_clis.conftest import CONFIG, TESTED, Session
from tests.support.models import INPUT_TOKENS, OUTPUT_TOKENS, Hang, Run
from tests.support.waiting import until

OTHER_MODELS = {
    "claude": "claude-haiku-4-5",
    "codex": "gpt-5-mini",
    "opencode": "scripted/gpt-5-mini",
    "gemini": "gemini-2.5-pro",
}

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300), pytest.mark.parametrize("agent", TESTED)]


def prompts_with(text, models):
    return sum(prompt.count(text) for prompt in models.turns[-1].texts("prompt"))


def test_prompts_are_submitted_once_and_costed(world, models, start, agent):
    one = start(agent, "one", "--prompt=-first line\nsecond line")
    one.reaches("ready")
    assert prompts_with("-first line\nsecond line", models) == 1
    one.turn("brief-one")
    one.turn("long " + "word " * 100 + "\nand its end")
    one.turn("look at @README")
    one.turn("it ends in \\")
    assert (prompts_with("look at @README", models), prompts_with("it ends in \\", models)) == (1, 1)
    assert (prompts_with("brief-one", models), prompts_with("and its end", models)) == (1, 1)
    assert len(models.turns) == 5
    assert "gr msg inbox" in models.turns[0].body
    until(lambda: one["input_tokens"] == 5 * INPUT_TOKENS)
    assert one["output_tokens"] == 5 * OUTPUT_TOKENS
    assert one["cost_usd"] > 0
    assert world.git("status", "--porcelain", "--ignored", cwd=one["worktree_path"]) == ""


def test_approve_and_deny(world, models, start, agent):
    models.on("make yes", Run("touch yes", escalate=True))
    models.on("make no", Run("touch no", escalate=True))
    one = start(agent)
    one.type("make yes")
    approval = one.asks()
    assert approval["detail"] == "touch yes"
    assert world.refused("type", "one", "hello")["code"] == "dialog_open"
    assert world.json("msg", "send", "one", "hello")["messages"][0]["notified"] == "queued"
    assert not Path(one["worktree_path"], "yes").exists()
    world.gr("approve", approval["id"])
    until(Path(one["worktree_path"], "yes").exists)
    until(lambda: models.asked(ANNOUNCEMENT))
    one.reaches("ready")

    one.type("make no")
    one.asks()
    world.gr("deny", "one", "--reason", "not on a Friday")
    one.reaches("ready")
    assert not Path(one["worktree_path"], "no").exists()
    assert agent == "gemini" or models.asked("not on a Friday")
    assert prompts_with(ANNOUNCEMENT, models) == 1


def test_own_dialog_answers_too(world, models, start, agent):
    models.on("make it", Run("touch made", escalate=True))
    one = start(agent)
    one.type("make it")
    one.asks()
    terminal = world.terminal("attach", "one", cols=100, rows=40)
    terminal.shows({"claude": "1. Yes", "codex": "Yes, proceed"}.get(agent, "Allow once"))
    until(lambda: "screen" in {s["source"] for s in explain(world)["signals"] if s["status"] == "approval"})
    terminal.type("\r")
    until(Path(one["worktree_path"], "made").exists)
    one.reaches("ready")
    assert world.json("approvals")["approvals"] == []


def explain(world):
    return world.json("info", "one", "--explain")["explanation"]


def test_interrupt_leaves_an_empty_prompt(world, models, start, agent):
    models.on("think", Hang())
    one = start(agent)
    one.type("think")
    until(lambda: models.asked("think"))
    assert one["agent_status"] == "active"
    assert [each.wait(60) for each in [world.start("interrupt", "one") for _ in range(2)]] == [0, 0]
    assert one["agent_status"] == "ready"
    until(lambda: explain(world)["empty_prompt"])


def test_message_waits_for_a_draft(world, models, start, agent):
    start(agent)
    terminal = world.terminal("attach", "one", cols=100, rows=40)
    terminal.is_on("one")
    until(lambda: explain(world)["empty_prompt"])
    terminal.type("half a sent")
    terminal.shows("half a sent")
    terminal.press("d")
    terminal.wait()
    assert world.json("msg", "send", "one", "hello")["messages"][0]["notified"] == "queued"
    assert world.refused("type", "one", "more")["code"] == "draft"
    world.gr("type", "one", "ence", "--force")
    until(lambda: models.asked(ANNOUNCEMENT))
    assert prompts_with("half a sentence", models) == 1
    assert not any(ANNOUNCEMENT in text and "half" in text for text in models.turns[-1].texts("prompt"))


def test_restart_resumes_the_conversation_and_model(world, models, start, agent):
    model = OTHER_MODELS[agent]
    one = start(agent, "one", "--model", model)
    one.reaches("ready")
    assert "begins a new one" in world.run("restart", "one").stderr
    one.turn("remember the heron")
    assert world.run("restart", "one").stderr == ""
    one.turn("what bird")
    assert prompts_with("remember the heron", models) == 1
    assert {turn.model for turn in models.turns} == {model.rpartition("/")[2]}
    until(lambda: one["input_tokens"] == 2 * INPUT_TOKENS)


@pytest.mark.parametrize("config", ["", "[sandbox]\nenabled = false"], ids=["sandboxed", "unsandboxed"])
def test_fork_has_the_conversation_and_its_own_worktree(world, models, start, agent, config):
    world.configure(CONFIG + config)
    models.on("make it", Run("touch made", escalate=True))
    one = start(agent)
    one.turn("remember the heron")
    Path(one["worktree_path"], "draft").write_text("unsaved")
    forked = world.run("fork", "one", "two", "--prompt", "make it")
    assert forked.returncode == 0 and "warning" not in forked.stderr
    two = Session(world, "two")
    two.asks()
    world.gr("approve", "two")
    two.reaches("ready")
    assert prompts_with("remember the heron", models) == 1
    assert {"draft", "made"} <= set(os.listdir(two["worktree_path"]))
    assert not Path(one["worktree_path"], "made").exists()
    until(lambda: two["input_tokens"] == 2 * INPUT_TOKENS)
    assert one["input_tokens"] == INPUT_TOKENS
    assert world.run("restart", "two").stderr == ""
    two.turn("and now")
    assert (prompts_with("remember the heron", models), prompts_with("make it", models)) == (1, 1)
