"""Tests `gr check`, `gr sync`, and the reuse of a trial's setup."""

import os
import subprocess
from pathlib import Path

import pytest

from graithd.workspaces.trials.setup_inputs import AccessWatch
from tests.support.team import statuses
from tests.support.waiting import until
from tests.support.world import script_agent


def test_a_check_tests_the_work_with_its_base_and_moves_nothing(world, team):
    team.start("a")
    assert "gr init" in world.refused("check", "a")["text"]
    team.trust('check = "cat shared; ! test -e mine -a -e theirs"')
    head = world.commit(team.trees["a"], "mine")
    assert world.json("check", "a")["status"] == "passed"
    assert world.info("a")["check"] | {"at": 0} == {"status": "passed", "commit": head, "at": 0}
    base = world.commit(world.repo, "theirs")
    failed = world.run("check", "a")
    assert failed.returncode == 1 and "  line 20\n  The whole log is ~/" in failed.stdout
    (team.trees["a"] / "mine").unlink()
    assert "includes its uncommitted work (mine)" in world.run("check", "a").stderr
    assert world.info("a")["check"]["commit"] != head
    world.commit(team.trees["a"], "theirs", "other\n")
    assert "a: it conflicts in theirs" in world.run("check", "a").stdout
    assert "passed earlier" in world.gr("list") and world.git("rev-parse", "main") == base


def test_setup_is_reused_until_its_inputs_change_and_no_trial_affects_another(world, sandboxed, team):
    world.commit(world.repo, ".gitignore", "deps\n")
    world.commit(world.repo, "lock", "one\n")
    check = (
        "cmp lock deps/lock; test $(cat deps/where) = $PWD$GRAITH_PORT; test ! -e left -a ! -e $TMPDIR/left"
    )
    team.trust(
        'setup = "mkdir deps; cp lock deps; echo $PWD$GRAITH_PORT > deps/where; echo installed"\n'
        f'check = "{check}; test ! -e bad; touch left $TMPDIR/left; echo spoilt | tee deps/lock shared"'
    )
    team.start("a", "bad", "b", "lock", "c")
    for name, tree in team.trees.items():
        world.commit(tree, name, "two\n")
    done = world.run("merge", *team.trees)
    assert [line.split()[1] for line in done.stdout.splitlines() if not line.startswith(" ")] == [
        *("merged", "not", "merged", "merged", "merged")
    ]
    assert [line for line in done.stderr.splitlines() if line.endswith(": setup")] == [
        "a: setup",
        "lock: setup",
    ]
    assert not [*world.paths.trials.iterdir()]


@pytest.mark.parametrize("setup", ["sleep 300 & touch made", "echo outside > ~/made"])
def test_a_setup_that_makes_more_than_files_runs_every_time(world, team, setup):
    team.start("a")
    team.trust(f'setup = "{setup}"\ncheck = "true"')
    assert all("a: setup\n" in world.run("check", "a").stderr for _ in range(2))


@pytest.mark.parametrize(
    ("script", "declared", "change", "holds"),
    [
        ("cat lock", None, {"src/a.py": "new"}, True),
        ("cat lock", None, {"src/b.py": "new", "docs/new/page": "new", "notes.txt": "new"}, True),
        ("cat lock", None, {"lock": "new"}, False),
        ("cat lock", None, {"lock": None}, False),
        ("cat lock", None, {".npmrc": "new"}, False),
        ("cat lock", None, {"src/.gitattributes": "new"}, False),
        ("echo >> lock", None, {"lock": "new"}, False),
        ("cat src/*.py", None, {"src/a.py": "new"}, False),
        ("ls src", None, {"src/a.py": "new"}, True),
        ("ls src", None, {"src/deep/b.py": "new"}, False),
        ("ls app", ["lock"], {"app/b.py": "new"}, True),
        ("cat src/a.py", ["lock"], {"src/a.py": "new"}, False),
        ("true", ["*.toml"], {"src/uv.toml": "new"}, False),
        ("sh install", None, {"extra.txt": "new"}, False),
        ("sh install", None, {"a.txt": "new"}, True),
        ("mkdir deps", ["lock"], {"deps/planted": "new"}, False),
        ("cat src/*.py", ["lock"], {"src/deep/b.py": "new"}, False),
        ("./pip install -e .", None, {"src/a.py": "new", "app/b.py": "new", "notes.md": "new"}, True),
        ("./pip install -e .", None, {"migrations/1.sql": "new"}, False),
        ("./pip install -e .", ["lock"], {"b.py": "new"}, False),
        ("./pip install -e .", ["lock"], {"src/b.py": "new"}, False),
        ("cp -r src built", ["lock"], {"src/logo.svg": "new"}, False),
        ("ls app; cat app/a.py", ["lock"], {"app/b.py": "new"}, False),
        ("sh install", ["lock"], {"extra.txt": "new"}, False),
        ("./pip install -e .", None, {"src/package/__init__.py": "new"}, False),
        ("./pip install -e .", None, {"src/pyproject.toml": "new"}, False),
        ("./pip install -e . && ls", None, {"src/b.py": "new"}, False),
        ("cat .git/HEAD", None, {"src/a.py": "new"}, False),
    ],
)
def test_what_a_setup_depends_on(tmp_path, script, declared, change, holds):
    tree = tmp_path / "tree"
    files = dict.fromkeys(["lock", "setup.py", "src/a.py", "app/a.py", "app/a_test.py", "install"], "old")
    for name in *files, ".git/HEAD":
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("test ! -e extra.txt\n")
    (tree / "pip").write_text("cat setup.py .git/HEAD; ls -R")
    (tree / "pip").chmod(0o755)
    watch = AccessWatch(tree, files)
    subprocess.run(["sh", "-c", script], cwd=tree, env={"PATH": os.defpath}, capture_output=True, check=True)
    if not (inputs := watch.finish(script, declared)) or os.statvfs(tree).f_flag & getattr(
        os, "ST_NOATIME", 0
    ):
        pytest.skip("this file system keeps no access times")
    assert (
        inputs.are_valid_for({path: blob for path, blob in (files | change).items() if blob}, tree) == holds
    )


def test_sync_brings_the_base_and_keeps_uncommitted_work(world, sandboxed, team):
    team.start("a")
    tree = team.trees["a"]
    assert world.json("sync", "a")["status"] == "nothing"
    base = world.commit(world.repo, "first")
    assert world.json("sync", "a")["commit"] == base == world.git("rev-parse", "HEAD", cwd=tree)
    assert world.json("prune")["sessions"] == [] and not world.info("a")["merged"]

    team.change("a", 1, "mine")
    team.change("user", 20, "theirs")
    team.change("a", 10, "unsaved", commit=False)
    assert "uncommitted changes to shared" in world.refused("sync", "a")["text"]
    world.git("checkout", "shared", cwd=tree)
    (tree / "first").write_text("unsaved")
    assert "now has all of main" in world.gr("sync", "a")
    assert (tree / "shared").read_text().split("\n")[::19] == ["mine", "theirs"]
    assert world.git("status", "--porcelain", cwd=tree) == "M first"

    team.change("user", 1, "other")
    before, done = world.git("rev-parse", "HEAD", cwd=tree), world.run("sync", "a", "--hand-back")
    assert done.returncode == 1 and "it conflicts in shared; handed back" in done.stdout
    assert world.git("rev-parse", "HEAD", cwd=tree) == before
    assert "Merge in your local `main`" in world.lines("msg", "sub", "-t", "inbox:a")[0]["body"]


def test_sync_never_runs_under_a_working_agent(world, team):
    world.configure(script_agent("busy", r"printf '\033]7501;state=working\007'; sleep 300"))
    tree = Path(world.new("a", "--agent", "busy")["worktree_path"])
    until(lambda: world.info("a")["agent_status"] == "active")
    world.commit(world.repo, "news")
    assert "is working" in world.refused("sync", "a")["text"] and not (tree / "news").exists()
    world.gr("stop", "a")
    world.gr("sync", "a")
    assert (tree / "news").exists()


@pytest.mark.parametrize("way", ["squash", "merge", "by hand", "unnamed"])
def test_a_fix_is_not_merged_without_its_reverted_feature(world, team, way):
    team.start("a")
    for name in "feature", "more":
        world.commit(team.trees["a"], name)
    world.commit(world.repo, "other")
    if way == "by hand":
        world.git("merge", "--no-edit", world.info("a")["branch"])
    else:
        team.merge("a", *([] if way == "merge" else ["--squash"]))
    until(lambda: world.info("a")["merged"])
    world.git("revert", "--no-edit", "-m1", "HEAD")
    if way == "unnamed":
        world.git("commit", "--amend", "-m", "Back that out")
    revert = world.git("rev-parse", "--short", "HEAD")
    world.commit(world.repo, "later")
    assert world.json("prune")["sessions"] == []
    until(lambda: not world.info("a")["merged"])

    world.commit(team.trees["a"], "fix")
    refused = team.merge("a")["a"]
    assert (
        refused["status"] == "refused" and revert in refused["message"] and "gr sync a" in refused["message"]
    )
    if way == "unnamed":
        world.git("revert", "--no-edit", revert)
    else:
        world.gr("sync", "a")
    assert statuses(team.merge("a")) == {"a": "merged"}
    assert all((world.repo / name).exists() for name in ("feature", "more", "fix", "later"))


def test_work_that_the_base_has_renamed_or_inlined_is_not_taken_for_reverted(world, team):
    team.start("renamed", "inlined")
    for name, tree in team.trees.items():
        world.commit(tree, name, f"def {name}():\n    return '{name}'\n")
    team.merge(*team.trees)
    world.git("mv", "renamed", "better")
    world.git("commit", "-m", "Rename it")
    text = (world.repo / "inlined").read_text()
    world.git("rm", "inlined")
    world.commit(world.repo, "README", f"text\n{text}")
    for name, tree in team.trees.items():
        world.commit(tree, f"more-{name}")
    assert set(statuses(team.merge(*team.trees)).values()) == {"merged"}
    assert world.git("ls-files").split() == ["README", "better", "more-inlined", "more-renamed", "shared"]


def test_sync_brings_back_only_the_sessions_own_part_of_a_revert(world, sandboxed, team):
    team.start("a", "b")
    for name, tree in team.trees.items():
        world.commit(tree, name, name)
    team.merge("a", "b", "--squash")
    world.git("revert", "--no-commit", "HEAD", "HEAD^")
    world.commit(world.repo, "notes")
    world.commit(team.trees["a"], "fix")
    assert statuses(team.merge("a")) == {"a": "refused"}
    world.gr("sync", "a")
    assert statuses(team.merge("a")) == {"a": "merged"}
    assert world.git("ls-files").split() == ["README", "a", "fix", "notes", "shared"]
