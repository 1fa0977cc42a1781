"""How a running daemon learns an agent's status, and stops and wakes idle agents."""

import base64
import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graithd.agents.activity import apply_report, overall_report
from graithd.terminal.keystrokes import KeyEffect, classify_keys
from tests.support.waiting import alive, until
from tests.support.world import PROBE, script_agent

SLEEPY = 'resume_args = ["-I", "-S", {probe!r}, "resumed"]\nidle_timeout = "1s"'


def decided_by(world):
    return world.json("info", "probe", "--explain")["explanation"]["decided_by"]


def test_no_evidence_is_unknown(world):
    world.probe().say("Do you want to proceed?\r\n> ")
    world.shows("probe", "proceed")
    assert world.info("probe")["agent_status"] == "unknown"
    assert "there is no signal" in world.gr("info", "probe", "--explain")


def test_program_status_is_probed_for_and_believed(world):
    probe = world.probe()
    probe.say("\x1b]7501;?\a")
    probe.hears(b"\x1b]7501;?\a")
    for state, status in (
        ("working", "active"),
        ("blocked", "question"),
        ("error", "error"),
        ("done", "ready"),
    ):
        probe.report(state)
        probe.reaches(status)
    probe.report("clear")
    probe.reaches("unknown")


def test_order_of_trust(world):
    rules = """
    rules = [{ state = "error", screen = "oops" }, { state = "active", title = "^busy" }]
    """
    world.configure(probe=rules)
    probe = world.probe()
    probe.say("oops")
    probe.reaches("error")
    probe.say("\x1b]2;busy\a")
    probe.reaches("active")
    assert decided_by(world)["source"] == "title"
    probe.hook("Stop")
    assert decided_by(world) == {"source": "hook", "status": "ready", "evidence": "Stop"}
    probe.report("working")
    probe.reaches("active")
    assert decided_by(world)["source"] == "osc7501"


def test_ready_pattern(world):
    script = 'while printf "bot> "; read line; do echo "thinking"; read more; done'
    world.configure(script_agent("bot", script) + 'ready_pattern = "bot> $"')
    world.new("bot", "--agent", "bot")
    world.gr("wait", "bot", "--timeout", 20)
    world.gr("type", "bot", "go")
    until(lambda: world.info("bot")["agent_status"] == "unknown")
    world.gr("type", "bot", "on", "--wait", "--timeout", 20)
    assert world.gr("logs", "bot").splitlines()[-2:] == ["on", "bot>"]


@pytest.mark.parametrize("setting", ['ready_pattern = "("', 'rules = [{ state = "ready" }]'])
def test_bad_rule_names_the_agent(world, setting):
    world.configure(probe=setting)
    assert "agents.probe" in world.refused("list")["text"]


def test_subagent_that_finishes_does_not_end_the_turn(world):
    probe = world.probe()
    probe.hook("UserPromptSubmit")
    probe.hook("PreToolUse", tool_name="Bash")
    probe.hook("Stop", agent_id="helper")
    probe.hook("SubagentStop")
    assert (world.info("probe")["agent_status"], world.info("probe")["summary_text"]) == (
        "active",
        "Using Bash",
    )
    probe.hook("Stop")
    assert (world.info("probe")["agent_status"], world.info("probe")["summary_text"]) == ("ready", None)


def test_result_is_unseen_until_an_attach(world):
    probe = world.probe()
    probe.hook("UserPromptSubmit")
    probe.hook("Stop")
    world.kill()
    assert (world.info("probe")["agent_status"], world.info("probe")["unseen"]) == ("ready", True)
    world.terminal("attach", "probe").is_on("probe")
    assert not world.info("probe")["unseen"]


def test_hook_does_not_wait_for_a_daemon_that_is_frozen_or_gone(world):
    probe = world.probe()
    pid = world.daemon()["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert probe.hook("PermissionRequest", tool_name="Bash") is None
    os.kill(pid, signal.SIGCONT)
    world.gr("daemon", "stop")
    assert probe.hook("PermissionRequest", tool_name="Bash") is None
    assert not world.daemon()["running"]


def test_instruction_can_be_switched_off(world):
    assert "gr msg inbox" in world.probe("told").hook("SessionStart")["additionalContext"]
    world.configure(probe="instructions = false")
    world.gr("daemon", "reload")
    assert world.probe("untold").hook("SessionStart") is None


@pytest.fixture
def sleepy(world):
    world.configure(probe=SLEEPY.format(probe=PROBE))


def fall_asleep(world, name):
    probe = world.probe(name)
    probe.report("idle")
    until(lambda: world.info(name)["asleep"] and world.info(name)["status"] == "stopped")
    return probe


@pytest.mark.parametrize("waker", ["attach", "type", "message"])
def test_idle_agent_sleeps_until_it_is_wanted(world, sleepy, waker):
    probe = fall_asleep(world, "probe")
    if waker == "attach":
        world.terminal("attach", "probe")
    else:
        world.gr(*(["type"] if waker == "type" else ["msg", "send"]), "probe", "hello")
    until(lambda: probe.launch["argv"] == ["resumed"])
    assert not world.info("probe")["asleep"]


def test_only_an_agent_with_nothing_to_lose_sleeps(world, sleepy):
    script = (
        r"""printf '\033]7501;state=working\a'; read go; sleep 600 & printf '\033]7501;state=done\a'; wait"""
    )
    server = script_agent("server", script) + 'resume_args = ["-c", "cat"]\nidle_timeout = "1s"\n'
    once = script_agent("once", r"printf '\033]7501;state=idle\a'; cat") + 'idle_timeout = "1s"\n'
    world.config.write_text(world.config.read_text() + server + once)
    world.new("server", "--agent", "server")
    world.new("once", "--agent", "once")
    until(lambda: world.info("server")["agent_status"] == "active")
    world.gr("type", "server", "go")
    world.probe("unknown")
    world.probe("working").report("working")
    drafted, watched = world.probe("drafted"), world.probe("watched")
    world.gr("type", "drafted", "half a", "--no-newline")
    world.terminal("attach", "watched").is_on("watched")
    drafted.report("idle")
    watched.report("idle")
    world.gr("wait", "server", "once", "drafted", "watched", "--timeout", 20)
    # Waiting for two sessions in turn gives the others twice their idle timeout.
    for name in "first", "second":
        fall_asleep(world, name)
    stopped = {name for name, s in world.sessions().items() if not (s["pid"] and alive(s["pid"]))}
    assert stopped == {"first", "second"}


FIELDS = st.sampled_from(["state=idle", "state=blocked", "state=clear", "kind=permission", "id=a", "id=a/b"])


@given(st.lists(st.lists(FIELDS | st.text().map("msg={}".format) | st.text()).map(":".join)))
def test_any_reports_give_a_known_state_and_clear_forgets_them(sequences):
    reports = {}
    for sequence in sequences:
        reports = apply_report(reports, sequence)
    assert {signal.status for signal in reports.values()} <= {"ready", "question", "approval"}
    assert overall_report(apply_report(reports, "state=clear")) is None


def test_a_blocked_part_blocks_the_program():
    message = base64.b64encode(b"which?").decode()
    reports = apply_report(apply_report({}, "state=working"), f"state=blocked:id=a/b:msg={message}")
    assert (overall_report(reports).status, overall_report(reports).evidence) == (
        "question",
        "state=blocked (which?)",
    )
    assert overall_report(apply_report(reports, "state=clear:id=a")).status == "active"


REPORTS = st.lists(st.sampled_from([b"\x1b[I", b"\x1b[<35;4;5M", b"\x1b[97;1:3u", b"\x1b]11;rgb:0/0/0\a"]))
STROKES = {
    b"a": KeyEffect.TEXT,
    b"a\r": KeyEffect.ENTER,
    b"\x1b[13u": KeyEffect.ENTER,
    b"\x1b[13;2u": KeyEffect.TEXT,
}
STROKES |= {
    b"\x1b\r": KeyEffect.TEXT,
    b"\x1b[27u": KeyEffect.ESCAPE,
    b"\x1b[99;5u": KeyEffect.CANCEL,
    b"": KeyEffect.NONE,
}


@given(REPORTS, st.sampled_from(list(STROKES)), REPORTS)
def test_a_terminals_reports_are_no_keys(before, stroke, after):
    assert classify_keys(b"".join([*before, stroke, *after])) is STROKES[stroke]
