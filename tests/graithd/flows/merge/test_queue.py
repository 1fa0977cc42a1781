"""Tests that the merge queue outlasts its client and its daemon, and retries by itself."""

import re
import signal
from pathlib import Path

import pytest

from tests.support.crashes import wrap_git
from tests.support.team import statuses
from tests.support.waiting import alive, until
from tests.support.world import script_agent


class Gate:
    """A check that waits until the test lets it pass, and scripts that note each of their runs."""

    def __init__(self, world, team):
        self.runs, self._open = world.home / "runs", world.home / "open"
        note = f"$GRAITH_SESSION_ID $$ >> {self.runs}"
        team.trust(
            f'check = "echo check {note}; until test -e {self._open}; do sleep 0.05; done"\n'
            f'teardown = "echo teardown {note}"'
        )

    def of(self, script):
        """Return the trial's id and the pid of each run of a script."""
        lines = [line.split() for line in self.runs.read_text().splitlines()] if self.runs.exists() else []
        return [(trial, int(pid)) for name, trial, pid in lines if name == script and "trial" in trial]

    def open(self):
        self._open.touch()


def queue(world):
    return [(each["session"], each["state"]) for each in world.json("queue")["queue"]]


def test_the_queue_outlasts_its_terminal_and_is_listed_and_cancelled(world, team):
    gate = Gate(world, team)
    team.start("a", "b", "c", "d")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    merging = world.start("merge", "a", "b")
    [(first, pid)] = until(lambda: gate.of("check"))
    merging.send_signal(signal.SIGHUP)
    merging.wait()
    assert statuses(team.merge("c", "d", "--background")) == {"c": "queued", "d": "queued"}
    assert queue(world) == [("a", "checking"), ("b", "queued"), ("c", "queued"), ("d", "queued")]
    assert [each["queue"] for each in world.sessions().values()] == ["checking", "queued", "queued", "queued"]
    assert "checking" in world.gr("list") and "a     main  checking" in world.gr("queue")
    assert "with other options" in world.refused("merge", "b", "--squash")["text"]

    world.gr("queue", "cancel", "a")
    assert not alive(pid) and gate.of("teardown")[0][0] == first
    assert "not in the merge queue" in world.refused("queue", "cancel", "a")["text"]
    world.gr("delete", "d")
    gate.open()
    assert statuses(team.merge("c")) in ({"c": "merged"}, {"c": "nothing"})
    assert [(world.repo / name).exists() for name in "abcd"] == [False, True, True, False]
    a, b = world.info("a"), world.info("b")
    assert (a["queue"], a["merged"], a["check"]) == (None, False, None)
    assert (b["queue"], b["merged"], b["check"]["status"]) == (None, True, "passed")
    assert b["check"]["commit"] == world.git("rev-parse", "HEAD", cwd=team.trees["b"])
    listing = world.gr("queue")
    assert "a: not merged; it was cancelled" in listing and "d: not merged; it was deleted" in listing
    assert "b: merged into main" in listing


@pytest.mark.parametrize("ending", ["restart", "kill", "stop"])
def test_an_entry_is_torn_down_and_tried_again_by_the_next_daemon(world, team, ending):
    gate = Gate(world, team)
    team.start("a", "b")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    merging = world.start("merge", "a", "b", "--delete")
    [(trial, pid)] = until(lambda: gate.of("check"))
    if ending == "kill":
        world.kill()
    else:
        world.gr("daemon", ending)
    if ending == "stop":
        assert [name for name, _ in gate.of("teardown")] == [trial]
        world.gr("daemon", "start")
    until(lambda: len(gate.of("check")) == 2)
    assert not alive(pid) and [name for name, _ in gate.of("teardown")] == [trial]
    gate.open()
    assert merging.wait(60) == 0 and merging.output.read_text().count("merged into main") == 2
    assert (world.repo / "b").exists() and not world.sessions() and not [*world.paths.trials.iterdir()]


def test_a_daemon_that_dies_after_moving_the_base_finishes_the_entry(world, team):
    origin, hook = team.add_origin(), world.repo / ".git/hooks/pre-push"
    hook.write_text("#!/bin/sh\ntest -e ~/pushing && exit; touch ~/pushing; sleep 300\n")
    hook.chmod(0o755)
    team.start("a")
    team.change("a", 1, "uncommitted", commit=False)
    merging = world.start("merge", "a", "--commit", "--squash", "--push", "--delete")
    until((world.home / "pushing").exists)
    world.kill()
    assert merging.wait(60) == 0 and "; pushed; deleted" in merging.output.read_text()
    assert world.git("log", "-2", "--format=%s", "main", cwd=origin) == "a: change shared\nWrite shared"


def test_a_session_that_is_handed_back_is_tried_again_three_times_at_most(world, team):
    team.trust('check = "echo ran >> ~/ran; seq 100; test -e fixed"')
    team.start("mends", "fails")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    done = world.run("merge", "fails", "mends", "--hand-back")
    log = Path(world.json("queue")["queue"][0]["result"]["log"])
    assert done.returncode == 1 and "  100\n" in done.stdout and f"{log.parent.name}/check.log" in done.stdout
    assert log.read_text().split() == [str(n) for n in range(1, 101)]
    assert "check failed" in world.gr("list") and world.info("fails")["queue"] is None

    def entry(name):
        found = world.json("queue")
        return next(each for each in [*found["queue"], *found["finished"]] if each["session"] == name)

    for retry in 1, 2, 3:
        world.commit(team.trees["fails"], f"try-{retry}")
        until(lambda retry=retry: (found := entry("fails"))["retries"] == retry and found["result"])
    assert entry("fails")["state"] == "done" and "is not tried again" in entry("fails")["result"]["message"]
    assert len(world.lines("msg", "sub", "-t", "inbox:fails")) == 3

    (team.trees["mends"] / "fixed").touch()
    world.commit(team.trees["mends"], "half")
    until(lambda: "rest of its work" in entry("mends")["waits_for"])
    world.kill()
    world.commit(team.trees["mends"], "fixed")
    until(lambda: world.info("mends")["merged"])
    assert (world.repo / "fixed").exists() and (world.home / "ran").read_text().count("ran") == 6


def test_a_damaged_queue_stops_only_merging(world, team):
    world.paths.make_run_dir()
    world.paths.queue.write_text("{")
    team.start("a")
    assert world.refused("merge", "a")["code"] == "damaged_data" and world.paths.queue.read_text() == "{"


def test_a_kill_while_a_session_gets_its_commit_is_made_good_whatever_was_stored(world, team):
    wrap_git(world, before='case "$*" in *"gr merge --commit"*) mkdir ~/held && exec sleep 300;; esac')
    team.start("a", "b")
    team.change("a", 1, "uncommitted", commit=False)
    team.merge("a", "--commit", "--background")
    until((world.home / "held").exists)
    team.merge("b", "--background")  # This stores the whole queue, with the result that `a` has so far.
    world.kill()
    until(lambda: not queue(world))
    assert world.git("status", "--porcelain", cwd=team.trees["a"]) == ""
    assert world.git("rev-parse", "HEAD", cwd=team.trees["a"]) == world.git("rev-parse", "main")


def test_after_a_reboot_a_check_never_runs_with_another_shells_values(world, team):
    team.trust('check = "echo $PROFILE >> ~/profiles; test -e ~/open || sleep 300"')
    team.start("a")
    world.commit(team.trees["a"], "a")
    world.gr("merge", "a", "--background", env={"PROFILE": "staging"})
    profiles = world.home / "profiles"
    until(profiles.exists)
    world.gr("daemon", "stop")
    (world.home / "open").touch()
    world.gr("daemon", "start", env={"PROFILE": "production"})
    until(lambda: "waits for its own values of PROFILE" in world.gr("queue"))
    world.gr("prune", env={"PROFILE": "staging"})
    until(lambda: (world.repo / "a").exists())
    assert profiles.read_text().split() == ["staging"]


def test_a_hand_back_names_the_base_that_was_tried_even_if_the_local_branch_is_behind(world, sandboxed, team):
    team.add_origin()
    team.start("a")
    team.change("a", 1, "by a")
    team.change("user", 1, "by a colleague")
    theirs = world.git("rev-parse", "HEAD")
    world.git("push", "origin", "main", "main:release")
    world.git("reset", "--hard", "HEAD^")
    for command in ["sync"], ["merge"], ["merge", "--into", "release"]:
        assert "; handed back" in world.run(*command, "a", "--hand-back").stdout
    messages = [each["body"] for each in world.lines("msg", "sub", "-t", "inbox:a")]
    names = [re.search("your local `(.*?)`", text)[1] for text in messages]
    assert world.git("rev-parse", *names, cwd=team.trees["a"]).split() == [theirs] * 3


def test_a_second_merge_during_the_check_also_lands_what_was_committed_since(world, team):
    gate = Gate(world, team)
    team.start("a")
    world.commit(team.trees["a"], "first")
    team.merge("a", "--background")
    until(lambda: gate.of("check"))
    head = world.commit(team.trees["a"], "second")
    team.merge("a", "--background")
    gate.open()
    until(lambda: not queue(world))
    assert world.git("rev-parse", "main") == head and len(gate.of("check")) == 2


def test_a_session_that_was_given_another_task_meanwhile_is_not_deleted(world, team):
    world.configure(script_agent("busy", r"read task; printf '\033]7501;state=working\007'; sleep 300"))
    gate = Gate(world, team)
    team.start("a", args=["--agent", "busy"])
    world.commit(team.trees["a"], "a")
    team.merge("a", "--delete", "--background")
    world.gr("type", "a", "one more thing")
    until(lambda: world.info("a")["agent_status"] == "active")
    gate.open()
    until(lambda: "not deleted: its agent has begun another turn" in world.gr("queue"))
    assert (world.repo / "a").exists() and "a" in world.sessions()
