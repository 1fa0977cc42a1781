"""Tests costs and budgets with a transcript in Claude Code's format. `make test-agents` uses real agents."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.puppet import Probe
from tests.support.waiting import until
from tests.support.world import PROBE, script_agent

CONFIG = f"""
[agents.bot]
command = "python"
args = [{PROBE!r}]
adapter = "claude"
"""
FREE = "[prices.nobody-sells-this]\ninput = 0\noutput = 0\n"


@pytest.fixture
def spend(world):
    """Start a session, and return a function that adds a response to its transcript."""
    world.configure(CONFIG + "[prices]\nlocal = { input = 1, output = 10, cache_read = 0 }")
    return spender(world, Probe(world, world.new("bot", "--agent", "bot")))


def spender(world, probe):
    transcript = world.root / f"{probe.session['name']}.jsonl"

    def spend(key, model, at=None, **usage):
        message = {"id": key, "model": model, "usage": {"input_tokens": 0, "output_tokens": 0} | usage}
        entry = {"type": "assistant", "timestamp": at or datetime.now(UTC).isoformat(), "message": message}
        with transcript.open("a") as file:
            file.write(f"not json\n{json.dumps(entry)}\n")
        probe.hook("Stop", session_id="one", transcript_path=str(transcript))

    spend.env = probe.env
    return spend


def cost(world, input_tokens):
    until(lambda: world.info("bot")["input_tokens"] == input_tokens)
    return world.json("cost")["total_usd"]


def test_each_response_counts_once_and_older_ones_not_at_all(world, spend):
    spend("old", "local", "2020-01-01T00:00:00Z", input_tokens=7)
    spend("nonsense", "claude-haiku-4-5", input_tokens=7, output_tokens=-1)
    spend("a", "local", input_tokens=1_000_000, output_tokens=1)
    spend("a", "local", input_tokens=1_000_000, output_tokens=100_000, cache_read_input_tokens=500)
    assert cost(world, 1_000_500) == 2
    world.gr("daemon", "restart")
    spend("b", "claude-haiku-4-5", input_tokens=1_000_000)
    assert cost(world, 2_000_500) == 3
    assert "$3.00" in world.gr("list")


def test_unknown_price_stays_unknown(world, spend):
    spend("a", "local", input_tokens=1000)
    spend("b", "nobody-sells-this", input_tokens=1000)
    assert cost(world, 2000) is None
    assert "2.0k tok" in world.gr("list")
    assert "[prices]" in world.gr("cost")
    for price in 1000, 500:
        world.configure(f"{CONFIG}{FREE}[prices.local]\ninput = {price}\noutput = 0")
        world.gr("daemon", "reload")
        until(lambda price=price: world.info("bot")["cost_usd"] == price / 1000)


def test_only_the_person_sets_a_budget_and_only_one_that_can_hold(world):
    world.configure(script_agent("other", "cat"))
    assert "cannot read" in world.refused("new", "a", "--agent", "other", "--budget", "$5")["message"]
    assert "single quotes" in world.refused("new", "a", "--budget", "")["message"]
    assert world.refused("cost", "probe", "--no-budget", env=world.probe().env)["code"] == "forbidden"


def test_an_edited_transcript_never_lowers_the_cost(world, spend):
    spend("a", "local", input_tokens=1_000_000)
    spend("fraction", "local", input_tokens=1.5)
    assert cost(world, 1_000_000) == 1
    (world.root / "bot.jsonl").write_text("")
    spend("a", "local", input_tokens=1)
    spend("a", "local", cache_read_input_tokens=1_000_000)
    spend("a", "nobody-sells-this", input_tokens=1_000_000)
    spend("b", "local", input_tokens=1_000_000)
    assert cost(world, 2_000_000) == 2


def test_children_spend_their_parents_budget_and_a_purge_gives_nothing_back(world, spend):
    world.gr("cost", "bot", "--budget", "$3")
    child = Probe(world, world.new("child", "--agent", "bot", "--budget", "$9999", env=spend.env))
    grandchild = Probe(world, world.new("grandchild", "--agent", "bot", env=child.env))
    assert "cannot read" in world.refused("new", "a", "--agent", "probe", env=child.env)["message"]
    spender(world, grandchild)("a", "local", input_tokens=2_000_000)
    until(lambda: world.info("grandchild")["cost_usd"] == 2)
    world.gr("delete", "grandchild")
    world.gr("purge", "grandchild", "--yes")
    world.gr("daemon", "restart")
    spend("a", "local", input_tokens=1_000_000)
    assert cost(world, 1_000_000) == 1
    assert "bot has spent its budget" in world.refused("type", "child", "more")["message"]
    assert world.refused("new", "a", "--agent", "bot", env=child.env)["code"] == "over_budget"
    world.gr("delete", "bot")
    assert "`gr restore bot`" in world.refused("type", "child", "more")["hint"]
    world.gr("restore", "bot")
    world.gr("cost", "bot", "--budget", "$4")
    world.new("a", "--agent", "bot", env=child.env)


def test_a_family_has_at_most_max_children(world):
    world.configure("max_children = 2")
    parent = world.probe("parent")
    child = world.probe("child", env=parent.env)
    racing = [world.start("new", name, "--agent", "probe", env=child.env) for name in "ab"]
    assert sorted(each.wait() for each in racing) == [0, 1]
    assert world.refused("fork", "child", "c", env=parent.env)["code"] == "too_many_children"
    world.probe("the-persons")
