"""Commands that are given several sessions, or the name of a fan-out."""

import json
from datetime import UTC, datetime

import pytest

from gr.commands.shared.approval_targets import resolve_approvals
from protocol.errors import GraithError
from protocol.messages.agents import Approval, Approvals, ListApprovals
from protocol.messages.sessions import Session, Sessions
from tests.gr.test_completion import offered
from tests.support.puppet import Probe, hook_output
from tests.support.waiting import until


def outcomes(world, command, *args, **options):
    """Run `gr`, and return each failed session's name with its error code, then each other's with None."""
    ran = world.run("--json", command, *args, **options)
    key, name = ("approvals", "session_name") if command in ("approve", "deny") else ("sessions", "name")
    printed = json.loads(ran.stdout)
    assert [*printed] == [key, "errors"] and ran.returncode == bool(printed["errors"])
    assert all([*each] == ["name", "code", "message", "hint"] for each in printed["errors"])
    failed = [(each["name"], each["code"]) for each in printed["errors"]]
    return failed + [(each[name], None) for each in printed[key]]


def running(world):
    return {name for name, session in world.sessions().items() if session["status"] == "running"}


def test_every_name_is_resolved_first_and_each_session_is_handled_once(world):
    first = world.new("first", "--no-repo")
    world.new("fan", "--agent", "shell,shell", "--no-repo")
    everyone = {"first", "fan-shell", "fan-shell-2"}
    pids = [each["pid"] for each in world.sessions().values()]
    for command in "stop", "delete", "restart":
        assert world.refused(command, "fan", "frist")["hint"] == "did you mean first?"
    assert [each["pid"] for each in world.sessions().values()] == pids
    assert offered(world, "gr stop fan-shell f") == ["first", "fan-shell-2", "fan"]
    assert offered(world, "gr logs fa") == ["fan-shell", "fan-shell-2"]

    stopped = world.gr("stop", "fan-shell-2", "first", first["id"], "fan")
    assert stopped == "Stopped fan-shell-2\nStopped first\nStopped fan-shell\n" and not running(world)
    assert len(world.json("wait", "fan", "fan-shell", "--for", "stopped")["sessions"]) == 2
    assert [each["name"] for each in world.json("cost", "fan")["sessions"]] == ["fan-shell", "fan-shell-2"]
    assert outcomes(world, "restart", "fan") == [("fan-shell", None), ("fan-shell-2", None)]
    assert world.json("restart", "first")["name"] == "first" and running(world) == everyone

    world.gr("rename", "first", "fan")
    assert [each["name"] for each in world.json("stop", "fan")["sessions"]] == ["fan"]
    world.gr("delete", "fan-shell", "fan-shell-2")
    assert world.refused("purge", "fan", "--yes")["code"] == "not_found"
    world.gr("rename", "fan", "first")
    assert world.refused("purge", "fan")["code"] == "unconfirmed"
    assert {each["name"] for each in world.json("purge", "fan", "-y")["sessions"]} == everyone - {"first"}


def test_a_failure_does_not_stop_the_others(world):
    world.new("owner")
    world.new("guest", "--share-worktree", "owner")
    world.new("other", "--no-repo")
    ran = world.run("delete", "owner", "other")
    assert ran.returncode == 1 and ran.stdout.startswith("Deleted other.")
    assert ran.stderr.startswith("gr: owner: ") and "guest" in ran.stderr
    assert outcomes(world, "delete", "owner", "owner") == [("owner", "in_use")]
    assert outcomes(world, "delete", "owner", "guest") == [("guest", None), ("owner", None)]


def test_a_child_goes_with_its_parent_and_the_caller_goes_last(world):
    parent = world.probe("parent", "--no-repo")
    world.new("child", "--no-repo", env=parent.env)
    world.start("stop", "parent", "child", env=parent.env).wait()  # Stopping the parent ends this command.
    until(lambda: not running(world))
    assert world.gr("stop", "child", "parent", "--children") == "Stopped child, parent\n"
    assert outcomes(world, "delete", "child", "parent", "--children") == [("child", None), ("parent", None)]


def test_a_fan_out_can_be_followed_but_its_sessions_are_merged_only_by_name(world):
    sessions = world.new("fan", "--agent", "shell,shell")["sessions"]
    events = world.start("--json", "events", "fan", "-n", "50").output
    for session in sessions:
        world.commit(session["worktree_path"], session["name"])
    assert "not in the merge queue" in world.refused("queue", "cancel", "fan")["message"]
    base = world.git("rev-parse", "main")
    refusal = world.refused("merge", "fan-shell", "fan")
    assert refusal["code"] == "ambiguous" and "(fan-shell, fan-shell-2)" in refusal["hint"]
    assert world.git("rev-parse", "main") == base and not world.json("queue")["queue"]
    assert offered(world, "gr merge fa") == ["fan-shell", "fan-shell-2"]
    merged = world.json("merge", "fan-shell", "fan-shell-2", "fan-shell")["results"]
    assert [each["status"] for each in merged] == ["merged"] * 2
    until(lambda: all(session["id"] in events.read_text() for session in sessions))


def test_approve_and_deny_answer_several(world):
    started = world.new("fan", "--agent", "probe,probe,probe", "--no-repo")["sessions"]
    one, two, _ = (Probe(world, each) for each in started)
    assert [code for _, code in outcomes(world, "approve", "fan")] == ["not_found"] * 3
    hooks = one.ask("make test"), two.ask("make deploy")
    assert world.refused("approve", "fan")["code"] == "ambiguous"
    assert world.refused("approve", "fan-probe", "typo")["code"] == "not_found"
    assert outcomes(world, "deny", "fan", "--reason", "no") == [("fan-probe", None), ("fan-probe-2", None)]
    assert [hook_output(hook)["decision"] for hook in hooks] == [{"behavior": "deny", "message": "no"}] * 2

    hooks = one.ask("make test"), two.ask("make test")
    expected = [("fan-probe-3", "not_found"), ("fan-probe", None), ("fan-probe-2", None)]
    assert outcomes(world, "approve", "fan-probe-3", "fan", world.approvals()[0]["id"]) == expected
    assert [hook_output(hook)["decision"] for hook in hooks] == [{"behavior": "allow"}] * 2


class FakeDaemon:
    """Lists the sessions a, b and c, of which a and b form a fan-out, and the given approvals."""

    def __init__(self, *approvals):
        now = datetime.now(UTC)
        fields = {"agent": "x", "worktree_path": "/", "status": "running", "created_at": now}
        groups = {"a": "fan", "b": "fan", "c": None}
        self._sessions = [Session(id=f"id-{x}", name=x, group=group, **fields) for x, group in groups.items()]
        self._approvals = [
            Approval(id, f"id-{x}", x, "Edit", "f", now, change) for id, x, change in approvals
        ]

    def request(self, request):
        return Approvals(self._approvals) if isinstance(request, ListApprovals) else Sessions(self._sessions)


@pytest.mark.parametrize(
    ("approvals", "names", "expected"),
    [
        ([("1", "a", ""), ("2", "b", ""), ("3", "c", "")], ["fan"], ["1", "2"]),
        ([("1", "a", ""), ("2", "a", ""), ("3", "c", "")], ["a", "c"], ["ambiguous", "3"]),
        ([("1", "a", ""), ("2", "a", "")], ["2", "b"], ["2", "not_found"]),
        ([("b", "c", ""), ("fan", "c", ""), ("1", "b", "")], ["b", "fan"], ["1", "1"]),
        ([("1", "c", ""), ("1", "a", ""), ("2", "b", "")], ["a", "b"], ["ambiguous", "2"]),
    ],
)
def test_only_an_approval_that_was_clearly_meant_is_chosen(approvals, names, expected):
    targets = resolve_approvals(FakeDaemon(*approvals), names, allowing=True)
    assert [each.problem.code if each.problem else each.id for each in targets] == expected


def test_different_edits_to_one_file_are_not_allowed_by_one_name():
    with pytest.raises(GraithError, match=r"different things.*: 1 2"):
        resolve_approvals(FakeDaemon(("1", "a", "+x"), ("2", "b", "+y")), ["fan"], allowing=True)
