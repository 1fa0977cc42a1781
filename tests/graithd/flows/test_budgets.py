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
    probe = Probe(world, world.new("bot", "--agent", "bot"))
    transcript = world.root / "transcript.jsonl"

    def spend(key, model, at=None, **usage):
        message = {"id": key, "model": model, "usage": {"input_tokens": 0, "output_tokens": 0} | usage}
        entry = {"type": "assistant", "timestamp": at or datetime.now(UTC).isoformat(), "message": message}
        with transcript.open("a") as file:
            file.write(f"not json\n{json.dumps(entry)}\n")
        probe.hook("Stop", session_id="one", transcript_path=str(transcript))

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
