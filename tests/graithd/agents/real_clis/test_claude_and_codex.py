"""Scenarios that are run only with the real Claude Code and Codex."""

import json
from pathlib import Path

import pytest

from graithd.flows.messages.announce import ANNOUNCEMENT
from tests.graithd.agents.real_clis.conftest import CONFIG, TESTED
from tests.support.models import INPUT_TOKENS, Anthropic, Call, Fail, Hang, Responses, Run
from tests.support.waiting import until
from tests.support.world import GR

BOTH = [agent for agent in ("claude", "codex") if agent in TESTED]
both = pytest.mark.parametrize("agent", BOTH)
claude = pytest.mark.skipif("claude" not in BOTH, reason="Claude Code was not chosen")
codex = pytest.mark.skipif("codex" not in BOTH, reason="Codex was not chosen")
pytestmark = [pytest.mark.agents, pytest.mark.timeout(300)]


@claude
@codex
@pytest.mark.parametrize("config", ["", CONFIG], ids=["default", "manual"])
def test_they_exchange_a_message_and_a_reply_unasked(world, models, start, config):
    world.configure(config)
    start("claude", "asker")
    start("codex", "oracle")
    events = world.start("--json", "events", "--recent", 100)
    models.on("ask it", Run('gr msg send oracle "which bird?"'))
    models.on(
        ANNOUNCEMENT, Run("gr msg inbox"), Run('gr msg send asker "a heron" --thread birds'), wire=Responses
    )
    models.on(ANNOUNCEMENT, Run("gr msg inbox"), wire=Anthropic)
    world.gr("type", "asker", "ask it")
    until(
        lambda: any(
            "a heron" in r for turn in models.turns if turn.wire is Anthropic for r in turn.texts("result")
        ),
        60,
    )
    assert any(
        "which bird?" in result
        for turn in models.turns
        if turn.wire is Responses
        for result in turn.texts("result")
    )
    kinds = [json.loads(line)["type"] for line in events.output.read_text().splitlines()]
    assert kinds.count("message") == 2
    assert "approval" not in kinds


@codex
def test_gr_is_no_way_out_of_the_sandbox_of_codex(world, models, start):
    world.configure("[sandbox]\nenabled = false")
    models.on("go", Run("gr status busy; gr new escaped --agent shell"))
    start("codex").turn("go")
    assert "forbidden" in models.turns[-1].texts("result")[0]
    assert {name: session["summary_text"] for name, session in world.sessions().items()} == {"one": "busy"}


@codex
def test_approval_goes_back_to_the_dialog_at_the_timeout(world, models, start):
    world.configure('[approvals]\ntimeout = "1s"')
    models.on("make it", Run("touch made", escalate=True))
    one = start("codex")
    one.type("make it")
    one.shows("Yes, proceed")
    assert one.asks()["detail"] == "touch made"
    assert not Path(one["worktree_path"], "made").exists()
    world.gr("approve", "one")
    until(Path(one["worktree_path"], "made").exists)


@both
def test_approval_survives_a_killed_daemon(world, models, start, agent):
    models.on("make it", Run("touch made", escalate=True))
    one = start(agent)
    one.type("make it")
    one.asks()
    world.kill()
    until(lambda: [a["detail"] for a in world.json("approvals")["approvals"]] == ["touch made"])
    world.gr("approve", "one")
    until(Path(one["worktree_path"], "made").exists)


@both
def test_escape_ends_a_turn_though_no_hook_fires(world, models, start, agent):
    models.on("think", Hang())
    one = start(agent)
    one.type("think")
    until(lambda: models.asked("think"))
    world.gr("type", "one", "--no-newline", "\x1b")
    one.reaches("ready")


@both
def test_api_error_is_a_state(world, models, start, agent):
    models.on("break", Fail())
    one = start(agent)
    assert world.refused("type", "one", "break", "--wait")["code"] == "not_reached"
    assert one["agent_status"] == "error"


@both
def test_restart_after_a_new_conversation_or_a_lost_one(world, models, start, agent):
    one = start(agent)
    one.turn("the heron")
    one.turn("/clear")
    one.turn("the wren")
    assert world.run("restart", "one").stderr == ""
    one.turn("which")
    assert "the wren" in models.turns[-1].body
    assert "the heron" not in models.turns[-1].body
    world.gr("stop", "one")
    for transcript in world.paths.sandboxes.glob(f"*/home/{agent}/**/*.jsonl"):
        transcript.unlink()
    assert "begins a new one" in world.run("restart", "one").stderr
    one.turn("again")
    assert "the wren" not in models.turns[-1].body


@both
def test_idle_agent_sleeps_and_a_message_resumes_it(world, models, start, agent):
    world.configure(f'[agents.{agent}]\nidle_timeout = "3s"')
    one = start(agent, "one", "--prompt", "the heron")
    one.reaches("stopped")
    assert one["asleep"]
    world.gr("msg", "send", "one", "hello")
    assert "the heron" in until(lambda: models.asked(ANNOUNCEMENT))[0].body


@both
def test_budget_interrupts_and_notifies(world, models, start, agent):
    world.configure(f'[notifications]\ncommand = "echo $GRAITH_EVENT >> ~/told"\n{CONFIG}')
    models.on("spend", Run("ls"), Hang())
    one = start(agent, "one", "--budget", "$0.001", "--prompt", "spend")
    one.reaches("ready")
    assert one["cost_usd"] > 0.001
    until(lambda: (world.home / "told").exists() and "budget" in (world.home / "told").read_text())
    assert "released" not in one.screen
    assert world.refused("type", "one", "more")["code"] == "over_budget"
    assert world.json("msg", "send", "one", "hello")["messages"][0]["notified"] == "queued"
    world.gr("cost", "one", "--no-budget")
    until(lambda: models.asked(ANNOUNCEMENT))


@claude
def test_question_is_no_approval(world, models, start):
    options = [{"label": bird, "description": bird} for bird in ("Heron", "Wren")]
    question = {"question": "Which?", "header": "Bird", "options": options, "multiSelect": False}
    models.on("ask me", Call("AskUserQuestion", {"questions": [question]}))
    one = start("claude")
    one.type("ask me")
    one.reaches("question")
    assert world.json("approvals")["approvals"] == []
    assert world.refused("type", "one", "hello")["code"] == "dialog_open"


@claude
def test_trust_dialog_is_a_question_and_gets_no_keys(world, models, start):
    one = start("claude", "one", "--no-repo")
    one.reaches("question")
    assert world.json("msg", "send", "one", "hello")["messages"][0]["notified"] == "queued"
    assert world.refused("type", "one", "hello")["code"] == "dialog_open"


@claude
def test_claude_uses_the_mcp_server_as_its_session(world, models, start):
    servers = json.dumps({"mcpServers": {"graith": {"command": GR, "args": ["mcp"]}}})
    args = ["--permission-mode", "manual", f"--mcp-config={servers}", "--allowedTools=mcp__graith"]
    world.configure(f"[agents.claude]\nargs = {json.dumps(args)}")
    models.on("delegate", Call("mcp__graith__create_session", {"name": "helper", "agent": "shell"}))
    one = start("claude")
    until(lambda: one.turn("hello") or "mcp__graith__create_session" in models.turns[-1].body)
    one.turn("delegate")
    assert world.info("helper")["parent_id"] == one["id"]


@both
def test_a_session_can_only_prompt_another_agent(world, models, start, agent):
    world.configure(f"{CONFIG}[sandbox]\nenabled = false")  # The probe reports through a folder outside.
    start(agent)
    env = world.probe().env
    for text in " !touch made", "\x1b[Z", "/permissions":
        assert world.refused("type", "one", text, env=env)["code"] == "forbidden"
    world.gr("type", "one", "hello", "--wait", env=env)
    assert len(models.turns) == 1


@both
def test_args_that_place_the_prompt_keep_the_hooks(world, models, start, agent):
    world.configure(f'[agents.{agent}]\nargs = ["--", "{{prompt}}"]')
    one = start(agent, "one", "--prompt=- the heron")
    one.reaches("ready")
    assert world.run("restart", "one").stderr == ""
    one.turn("which")
    assert models.turns[-1].body.count("- the heron") == 1


@both
def test_interrupt_ends_a_queued_prompt_too(world, models, start, agent):
    models.on("think", Hang())
    one = start(agent)
    one.type("think")
    until(lambda: models.asked("think"))
    one.type("think more")
    world.gr("interrupt", "one")
    assert one["agent_status"] == "ready"


@claude
def test_fork_that_is_copied_again_does_not_pay_for_its_source(world, models, start):
    one = start("claude")
    one.turn("the heron")
    world.gr("fork", "one", "two")
    one.turn("the wren")
    assert "again" in world.run("restart", "two").stderr
    world.gr("type", "two", "which", "--wait")
    assert until(lambda: world.info("two")["input_tokens"]) == INPUT_TOKENS


@claude
def test_attaching_reveals_the_dialog_of_a_background_subagent(world, models, start):
    job = {"description": "job", "prompt": "the job", "subagent_type": "general-purpose"}
    models.on("delegate", Call("Agent", job | {"run_in_background": True}))
    models.on("the job", Run("touch made"))
    one = start("claude")
    one.type("delegate")
    one.asks()
    world.terminal("attach", "one", cols=100, rows=40).shows("Do you want")
