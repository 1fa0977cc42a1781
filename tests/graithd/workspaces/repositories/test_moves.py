"""Repositories that are renamed, and worktrees that are moved, while they have sessions."""

from pathlib import Path

import pytest

from tests.graithd.flows.merge.test_keeping_work import add_submodule
from tests.graithd.test_doctor import doctor
from tests.support.team import statuses
from tests.support.waiting import until

pytestmark = pytest.mark.repositories


def test_doctor_follows_a_renamed_repository_with_its_trust_and_trash(world, sandboxed, team):
    add_submodule(world)
    team.trust('check = "test -e library/README"')
    team.start("live", "deleted")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    world.gr("delete", "deleted")
    old, world.repo = world.repo, world.repo.rename(world.home / "renamed")
    assert "run `gr doctor --fix`" in world.refused("diff", "live")["hint"]
    found = doctor(world, cwd=world.home)[1]["moves"]
    assert found == "warning: ~/app, the repository of live, deleted, has moved to ~/renamed\n"
    assert doctor(world, "--fix", cwd=world.home)[1]["moves"].startswith("ok")
    assert world.run("restore", "deleted").stderr == ""
    for name, tree in team.trees.items():
        assert world.info(name)["repo_path"] == str(world.repo)
        assert world.git("status", "--short", cwd=tree / "library") == ""
        assert str(old) + "/" not in world.git("config", "--list", cwd=tree)
    assert statuses(team.merge("live", "deleted")) == {"live": "merged", "deleted": "merged"}
    assert "moves" not in doctor(world)[1]


def test_a_repository_that_moved_far_is_found_from_inside_it_with_no_daemon(world):
    tree = world.new("a")["worktree_path"]
    world.new("here", "--in-place")
    world.gr("schedule", "add", "job", "@yearly")
    world.gr("daemon", "stop")
    (world.home / "far").mkdir()
    world.repo = world.repo.rename(world.home / "far/app")
    assert "no longer there" in doctor(world, cwd=world.make_repo("stranger"))[1]["moves"]
    assert doctor(world, "--fix")[1]["moves"].startswith("ok")
    assert world.json("restart", "here")["worktree_path"] == str(world.repo)
    assert world.json("schedule", "run", "job")["repo_path"] == str(world.repo)
    assert world.git("branch", "--show-current", cwd=tree) == world.info("a")["branch"]


def test_a_moved_worktree_is_followed(world, team):
    team.start("a")
    world.gr("stop", "a")
    world.git("worktree", "move", team.trees["a"], moved := world.home / "moved")
    world.commit(moved, "work")
    assert Path(world.json("restart", "a")["worktree_path"]) == moved
    until(lambda: world.info("a")["unpushed_count"] == 1)
    assert statuses(team.merge("a")) == {"a": "merged"}
    assert "since you moved it" in world.run("delete", "a").stderr
    world.gr("purge", "a")
    assert world.git("status", "--short", cwd=moved) == "" and (moved / "work").exists()
