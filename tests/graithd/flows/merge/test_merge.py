import json
import signal
from pathlib import Path

import pytest

from protocol.errors import GraithError
from protocol.messages.terminal import TypeText
from tests.support.team import statuses
from tests.support.waiting import alive, until


def test_each_method_makes_its_own_history(world, team):
    team.start("merge", "squash", "rebase", "idle")
    for line, name in (1, "merge"), (5, "squash"), (10, "rebase"):
        team.change(name, line, f"{name} 1")
        world.git(
            "commit", "--amend", "--no-edit", "--author", "Agent <agent@example.com>", cwd=team.trees[name]
        )
        team.change(name, line, f"{name} 2")
    team.change("user", 20, "mine")
    assert statuses(team.merge("merge", "idle")) == {"merge": "merged", "idle": "nothing"}
    team.merge("squash", "--squash")
    team.merge("rebase", "--rebase")
    assert world.git("log", "--first-parent", "-5", "--format=%an: %s").splitlines() == [
        *(
            "Tester: Say rebase 2",
            "Agent: Say rebase 1",
            "Tester: squash",
            "Tester: Merge merge",
            "Tester: Say mine",
        ),
    ]
    assert (world.repo / "shared").read_text().count(" 2\n") == 4 and world.git("status", "--porcelain") == ""
    assert statuses(team.merge("squash", "--squash")) == {"squash": "nothing"}
    assert {each["name"] for each in world.json("prune", "--dry-run")["sessions"]} == {
        "merge",
        "squash",
        "rebase",
    }


def test_uncommitted_work_is_never_disturbed_or_dropped(world, team):
    team.start("clashing", "ignored", "apart", "dirty")
    team.change("clashing", 1, "theirs")
    world.commit(team.trees["ignored"], "local")
    world.commit(team.trees["apart"], "apart")
    team.change("dirty", 5, "unsaved", commit=False)
    (world.repo / ".git/info/exclude").write_text("local\n")
    (world.repo / "local").write_text("precious")
    team.change("user", 20, "mine", commit=False)
    world.git("add", "shared")
    world.git("config", "merge.autoStash", "true")

    results = team.merge(*team.trees, "--delete")
    assert statuses(results) == {
        "clashing": "refused",
        "ignored": "refused",
        "apart": "merged",
        "dirty": "refused",
    }
    assert "--commit" in results["dirty"]["message"] and set(world.sessions()) == {
        "clashing",
        "ignored",
        "dirty",
    }
    assert (
        world.git("status", "--porcelain") == "M  shared" and (world.repo / "local").read_text() == "precious"
    )
    assert (world.repo / "apart").exists() and world.git("stash", "list") == ""


def test_a_base_that_moves_during_the_check_is_checked_again(world, team):
    team.start("a")
    team.change("a", 1, "by a")
    world.git("switch", "-c", "elsewhere")
    once, late = world.home / "once", world.commit(world.repo, "late")
    team.trust(f'check = "ls; test -e {once} || git -C {world.repo} branch -f main {late}; touch {once}"')
    done = world.run("merge", "a")
    assert done.stderr.count("a: check") == 2 and done.stderr.count("  late") == 1
    assert "by a" in world.git("show", "main:shared") and world.git("rev-parse", "main^") == late
    assert world.git("rev-parse", "HEAD") == late


def test_an_untrusted_or_interrupted_check_merges_nothing(world, team):
    team.start("a")
    team.change("a", 1, "by a")
    before, pid = world.git("rev-parse", "main"), world.home / "pid"
    (world.repo / ".graith.toml").write_text(f'check = "echo $$ > {pid}; exec sleep 300"')
    assert world.refused("merge", "a")["code"] == "untrusted"
    world.gr("trust")
    merging = world.start("merge", "a")
    check = int(until(lambda: pid.exists() and pid.read_text()))
    merging.send_signal(signal.SIGINT)
    until(lambda: not alive(check) and not [*world.paths.trials.iterdir()])
    assert world.git("rev-parse", "main") == before
    assert statuses(team.merge("a", "--no-check")) == {"a": "merged"}


def test_push_a_pull_request_and_prune_after_a_squash_elsewhere(world, team):
    origin = team.add_origin()
    team.start("pushed", "proposed", "open", "fresh")
    for line, name in (1, "pushed"), (10, "proposed"), (20, "open"):
        team.change(name, line, name)
    assert team.merge("pushed", "--push")["pushed"]["pushed"]
    assert world.git("rev-parse", "main", cwd=origin) == world.git("rev-parse", "main")

    (gh := world.home / "gh").write_text(
        f'#!/bin/sh\n[ $2 = list ] || {{ echo "$@" > {gh}.args; echo URL; }}\n'
    )
    gh.chmod(0o755)
    opened = world.json("pr", "proposed", env={"PATH": f"{world.home}:{world.env['PATH']}"})
    assert (opened["url"], opened["created"]) == ("URL", True)
    assert (
        f"--head={opened['branch']} --base=main --title=Say proposed" in (world.home / "gh.args").read_text()
    )

    world.git("clone", origin, hub := world.home / "hub")
    world.git("merge", "--squash", f"origin/{opened['branch']}", cwd=hub)
    world.git("commit", "-m", "Squashed", cwd=hub)
    team.trees["hub"] = hub
    team.change("hub", 10, "changed again")
    world.git("push", cwd=hub)
    assert [each["name"] for each in world.json("prune")["sessions"]] == ["pushed", "proposed"]


def test_the_radar_touches_nothing_and_a_diff_applies(world, team):
    team.start("a", "b")
    for name in "ab":
        (team.trees[name] / "new é\x1b[31m").write_bytes(name.encode() + b"\xff\r\n")

    def state():
        return {path: path.stat().st_size for path in (world.repo / ".git").rglob("*") if path.is_file()}

    before = state()
    assert "new é␛[31m" in world.gr("conflicts") and state() == before
    (team.trees["b"] / "new é\x1b[31m").write_bytes(b"a\xff\r\n")
    assert world.json("conflicts")["conflicts"] == [] and world.info("a")["conflicts"] == []
    patch = world.start("diff", "a")
    assert patch.wait() == 0
    world.git("apply", "--whitespace=nowarn", patch.output)
    assert (world.repo / "new é\x1b[31m").read_bytes() == b"a\xff\r\n"


def test_work_that_a_squash_has_merged_conflicts_with_no_later_session(world, team):
    team.start("a")
    team.change("a", 1, "squashed")
    team.merge("a", "--squash")
    team.start("b")
    team.change("b", 1, "built on that")
    team.change("a", 20, "far from it")
    found = world.json("conflicts")
    assert (found["conflicts"], found["overlaps"]) == ([], [{"sessions": ["a", "b"], "files": ["shared"]}])
    team.change("a", 1, "line 1")
    assert world.json("conflicts")["conflicts"] == [{"sessions": ["a", "b"], "files": ["shared"]}]


def test_one_task_fans_out_and_is_compared(world, team):
    agents = {"good": "echo good > answer", "bad": "echo bad > answer; echo > extra"}
    scripts = (
        f'[agents.{name}]\ncommand = "sh"\nargs = ["-c", {json.dumps(text)}]\n'
        for name, text in agents.items()
    )
    world.configure("".join(scripts))
    team.trust('check = "grep -q good answer"')
    assert (
        world.refused("new", "task", "--agent", "good,nobody")["code"] == "agent_missing"
        and not world.sessions()
    )
    started = world.json("new", "task", "--agent", "good,bad", "-p", "Answer")["sessions"]
    world.gr("wait", *(each["name"] for each in started), "--for", "stopped")
    compared = world.json("compare", "task")["sessions"]
    assert [(each["name"], each["check"], len(each["files"])) for each in compared] == [
        ("task-good", "passed", 1),
        ("task-bad", "failed", 2),
    ]
    assert world.json("conflicts")["conflicts"] == []
    assert "answer +1 -0 +1 -0" in " ".join(world.gr("compare", "task", "--no-check").split())


def test_comments_on_a_diff_reach_the_agent_as_one_prompt(world, team):
    probe = world.probe("a")
    team.trees["a"] = Path(world.info("a")["worktree_path"])
    team.change("a", 1, "[bold]first", commit=False)
    terminal = world.terminal("attach", "a")
    terminal.is_on("a")
    terminal.press("v")
    terminal.shows("1 file, +1 -1, against main", "+[bold]first")
    terminal.type("jjcWhy remove?\rjc\x1b[200~Too\rbold\x1b[201~\x1b[A\rq")
    terminal.shows("Too bold", "are not sent")
    terminal.type("s")
    terminal.shows("Sent 2 comments to a.")
    wanted = b"shared:1 (removed)\n> line 1\nWhy remove?\n\nshared:1\n> [bold]first\nToo bold\r"
    until(lambda: probe.input.endswith(wanted), describe=lambda: repr(probe.input))
    world.new("shell")
    with pytest.raises(GraithError, match="would run this"):
        world.client().request(TypeText("shell", "> README", prose=True))


def test_a_file_added_to_a_folder_that_the_base_has_split_is_a_conflict(world, team):
    for folder in "old", "x", "y":
        (world.repo / folder).mkdir()
    for name in "xy":
        world.commit(world.repo, f"old/{name}", name)
    team.start("a")
    world.commit(team.trees["a"], "old/new")
    for name in "xy":
        world.git("mv", f"old/{name}", name)
    world.git("commit", "-m", "Split the folder")
    result = team.merge("a")["a"]
    assert (result["status"], result["files"]) == ("conflict", ["old"])


def test_what_others_push_during_the_check_is_checked_too_and_the_push_succeeds(world, team):
    world.git("clone", origin := team.add_origin(), other := world.home / "other")
    team.start("a", "b")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    world.commit(other, "late")
    team.trust(f'check = "ls >> ~/seen; git -C {other} push -q"')
    assert team.merge("a", "--push")["a"]["pushed"] and "late" in (world.home / "seen").read_text()
    assert world.git("rev-parse", "main", cwd=origin) == world.git("rev-parse", "main")
    world.git("commit", "--amend", "-m", "Diverge")
    assert "commits that your main lacks: pull" in team.merge("b", "--push", "--no-check")["b"]["message"]


def test_a_merge_waits_for_another_git_command_in_the_checkout(world, team):
    team.start("a")
    world.commit(team.trees["a"], "a")
    (lock := world.repo / ".git/index.lock").touch()
    team.merge("a", "--background")
    until(lambda: "Waiting for another git command" in world.gr("queue"))
    lock.unlink()
    until(lambda: "a: merged into main" in world.gr("queue"))


def test_the_base_is_pushed_to_the_ref_that_git_would_push_it_to(world, team):
    origin = team.add_origin()
    world.git("push", "--set-upstream", "origin", "main:trunk")
    before = world.git("rev-parse", "main")
    team.start("a", args=["--base", "main"])
    for key, value, ref in (
        ("push.default", "upstream", "trunk"),
        ("remote.origin.push", "refs/heads/*:refs/for/*", "refs/for/main"),
    ):
        world.git("config", key, value)
        head = world.commit(team.trees["a"], key)
        team.merge("a", "--push")
        assert world.git("rev-parse", ref, "main", cwd=origin).split() == [head, before]


def test_a_stack_is_merged_from_its_top(world, sandboxed, team):
    team.start("lower")
    world.commit(team.trees["lower"], "lower")
    team.start("upper", args=["--base", "lower"])
    world.commit(team.trees["upper"], "upper")
    world.commit(team.trees["lower"], "later")
    assert set(statuses(team.merge("upper", "lower", "--delete")).values()) == {"merged"}
    assert world.git("ls-files").split() == ["README", "later", "lower", "shared", "upper"]
    assert not world.sessions()


def test_a_session_goes_on_after_its_squash_was_rewritten(world, team):
    team.start("a")
    world.commit(team.trees["a"], "scratch")
    team.change("a", 1, "first")
    team.merge("a", "--squash")
    world.git("commit", "--amend", "-m", "Better words")
    team.change("user", 20, "mine")
    world.git("rm", "scratch", cwd=team.trees["a"])
    team.change("a", 1, "second")
    assert statuses(team.merge("a", "--squash")) == {"a": "merged"}
    assert not (world.repo / "scratch").exists()
    assert (world.repo / "shared").read_text().split("\n")[::19] == ["second", "mine"]


def test_a_stack_reaches_the_base_when_it_is_merged_from_the_bottom(world, team):
    team.start("lower")
    team.change("lower", 1, "lower")
    team.start("upper", args=["--base", "lower"])
    team.change("upper", 1, "upper")
    results = team.merge("lower", "upper", "--squash")
    assert [(each["status"], each["base"]) for each in results.values()] == [("merged", "main")] * 2
    assert (world.repo / "shared").read_text().startswith("upper\n")


def test_work_that_an_ignored_file_keeps_out_stays_out_of_the_repository(world, team):
    team.start("a")
    (world.repo / ".gitignore").write_text("local\n")
    (world.repo / "local").write_text("precious")
    (team.trees["a"] / "local").write_text("uncommitted")
    assert "ignored files that it would replace (local)" in team.merge("a", "--commit")["a"]["message"]
    blob = world.git("hash-object", team.trees["a"] / "local")
    assert blob not in world.git("cat-file", "--batch-all-objects", "--batch-check")
