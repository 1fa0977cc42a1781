"""Listing, approving and denying an agent's requests for permission."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.tool_calls import describe_call
from tests.support.puppet import hook_output
from tests.support.waiting import until

DIALOG = """
[[agents.probe.rules]]
state = "approval"
screen = 'Run (?P<detail>.*)\\? \\[y/n\\]\\Z'
allow_keys = "y"
deny_keys = "n"
"""


def test_approve_by_session_and_deny_by_id(world):
    probe = world.probe()
    hook = probe.ask("rm -rf 'a b'\n\x1b[2Jls")
    assert world.info("probe")["agent_status"] == "approval"
    assert "\n    rm -rf 'a b'\n    ␛[2Jls" in world.gr("approvals")
    world.gr("approve", "probe")
    assert hook_output(hook)["decision"] == {"behavior": "allow"}
    assert world.refused("approve", "probe")["code"] == "not_found"

    first, second = probe.ask("one"), probe.ask("two")
    assert world.refused("approve", "probe")["code"] == "ambiguous"
    world.gr("deny", world.approvals()[1]["id"], "--reason", "not now")
    assert hook_output(second)["decision"] == {"behavior": "deny", "message": "not now"}
    assert first.poll() is None
    assert [approval["detail"] for approval in world.approvals()] == ["one"]


def test_edit_shows_its_path_and_change(world):
    world.probe().ask(tool="Edit", file_path="/app/a.py", old_string="old", new_string="new")
    assert world.gr("approvals", "--diff").splitlines()[1:] == ["    /app/a.py", "    -old", "    +new"]


def test_no_session_can_answer(world):
    probe, other = world.probe(), world.probe("other")
    hook = probe.ask()
    for env in probe.env, other.env:
        assert world.refused("approve", "probe", env=env)["code"] == "forbidden"
        for flags in [], ["--force"], ["--no-newline"]:
            assert world.refused("type", "probe", "y", *flags, env=env)["code"] == "dialog_open"
        assert world.refused("interrupt", "probe", env=env)["code"] == "dialog_open"
    terminal = world.terminal("attach", "probe", env=other.env | {"GR_AGENT_MODE": "0"})
    terminal.is_on("probe")
    terminal.type("y")
    terminal.shows("only the person")
    assert (probe.input, hook.poll()) == (b"", None)


def test_the_person_can_insist_on_typing_into_a_dialog(world):
    probe = world.probe()
    probe.ask()
    assert world.refused("type", "probe", "y")["code"] == "dialog_open"
    world.gr("type", "probe", "1", "--no-newline")
    world.gr("type", "probe", "2", "--force")
    probe.hears(b"12\r")


@pytest.mark.parametrize("setting", ['mode = "notify"', 'timeout = "100ms"'])
def test_question_goes_back_undecided_and_stays_listed(world, setting):
    world.configure(f"[approvals]\n{setting}")
    probe = world.probe()
    assert hook_output(probe.ask()) is None
    assert "gr attach probe" in world.refused("approve", "probe")["hint"]
    assert len(world.approvals()) == 1
    probe.hook("PostToolUse", tool_name="Bash", tool_input={"command": "make deploy"})
    assert world.approvals() == []


def test_answer_in_the_agents_own_dialog_wins(world):
    probe = world.probe()
    with probe.ask() as hook:
        (approval,) = world.approvals()
        hook.kill()
    until(lambda: not world.approvals())
    assert world.refused("approve", approval["id"])["code"] == "not_found"


def test_approval_keeps_its_id_through_a_restart_of_the_daemon(world):
    hook = world.probe().ask()
    (before,) = world.approvals()
    world.gr("daemon", "restart")
    until(world.approvals)
    world.gr("approve", before["id"])
    assert hook_output(hook)["decision"] == {"behavior": "allow"}


def test_stopping_the_agent_drops_its_approvals(world):
    hook = world.probe().ask()
    world.gr("stop", "probe")
    assert world.approvals() == []
    with hook:
        assert hook.stdout.read() == b""


def test_dialog_that_only_a_rule_sees_is_answered_with_keys(world):
    world.configure(probe=DIALOG)
    probe = world.probe()
    probe.say("Run make clean? [y/n]")
    assert until(world.approvals)[0]["detail"] == "make clean"
    world.gr("deny", "probe")
    probe.hears(b"n")


JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.just("*** Begin Patch\n*** Add File: a"),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["command", "path", "diff", "content"]), inner)
    ),
    max_leaves=8,
)


@given(JSON)
def test_any_input_is_described_and_an_mcp_tools_is_shown_whole(arguments):
    assert all(isinstance(part, str) for part in describe_call("Bash", arguments))
    assert not arguments or json.loads(describe_call("mcp__a__b", arguments)[0]) == arguments


def test_a_command_cannot_pose_as_a_patch():
    patch = "*** Begin Patch\n*** Update File: README\ntouch hidden"
    assert describe_call("Bash", {"command": patch}) == (patch, "")
    assert describe_call("apply_patch", {"command": patch}) == ("README", patch)


def test_an_id_never_comes_to_mean_another_command(world):
    world.configure(probe=DIALOG)
    probe = world.probe()
    probe.say("Run ls? [y/n]")
    (seen,) = until(world.approvals)
    probe.start_hook("PermissionRequest", tool_name="Bash", tool_input={"command": "make deploy"})
    until(lambda: [approval["detail"] for approval in world.approvals()] == ["make deploy"])
    assert world.refused("approve", seen["id"])["code"] == "not_found"


def test_options_that_change_a_calls_meaning_are_shown():
    arguments = {"command": "ls", "description": "Lists", "dangerouslyDisableSandbox": True}
    assert describe_call("Bash", arguments)[0] == "ls\n(with dangerouslyDisableSandbox)"


def test_a_session_is_matched_before_an_approval_with_the_same_id(world):
    meant, other = world.probe("meant").ask("ls"), world.probe("other").ask("rm -rf .")
    contested = world.approvals()[1]["id"]
    world.gr("rename", "meant", contested)
    world.gr("approve", contested)
    assert [approval["detail"] for approval in world.approvals()] == ["rm -rf ."]
    assert hook_output(meant)["decision"] == {"behavior": "allow"}
    assert other.poll() is None
