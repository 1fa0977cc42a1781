"""What goes on, what is kept and what is cleared away when a session is deleted."""

import asyncio
import socket
from functools import partial
from pathlib import Path

import pytest

from graithd.state.git_status import MAX_AWAITED, GitStatus, refresh_statuses
from protocol.paths import Paths
from tests.support.box import SANDBOX, SandboxedSession, script_runner_config
from tests.support.fleet import fleet_of
from tests.support.team import statuses
from tests.support.waiting import until


def changed_files(world, name):
    return [each["path"] for each in world.json("diff", name)["files"]]


def test_a_session_on_a_merged_one_holds_only_its_own_work(world, team, sandboxed):
    method = "--squash" if sandboxed else "--rebase"
    team.start("a")
    team.change("a", 1, "draft")
    team.start("b", args=["--base", world.info("a")["branch"]])
    world.commit(team.trees["b"], "upper")
    if method == "--rebase":
        world.git("commit", "--amend", "-m", "Reworded", cwd=team.trees["a"])
    team.change("a", 1, "final")
    world.commit(world.repo, "news")
    if sandboxed:
        lower = world.git("rev-parse", "HEAD", cwd=team.trees["a"])
        until(lambda: world.sessions() and lower in world.git("show-ref", cwd=team.trees["b"]))
    team.merge("a", method, "--delete")
    world.gr("purge", "a")
    world.git("gc", "--prune=now")
    assert (world.info("b")["base_branch"], changed_files(world, "b")) == ("main", ["upper"])
    assert team.merge("b", method, "--delete")["b"]["deleted"]
    assert world.git("diff", "--name-only", "HEAD^") == "upper"
    assert (world.repo / "shared").read_text().startswith("final\n")


def test_a_session_keeps_the_unmerged_commits_of_its_base(world, team):
    team.start("a")
    world.commit(team.trees["a"], "merged")
    team.merge("a", "--squash")
    world.commit(team.trees["a"], "lower")
    team.start("b", args=["--base", world.info("a")["branch"]])
    world.commit(team.trees["b"], "upper")
    assert "now based on main: it keeps 1 commit of a's" in world.run("delete", "a").stderr
    assert changed_files(world, "b") == ["lower", "upper"]
    until(lambda: world.info("b")["unpushed_count"] == 2)


@pytest.mark.nono
def test_a_sandboxed_sessions_stash_tags_and_branches_are_shown_and_outlast_it(world):
    world.drop_privileges()
    world.configure(SANDBOX + script_runner_config())
    world.git("tag", "theirs")
    world.git("branch", "stale", world.git("commit-tree", "-m", "Stale", "HEAD^{tree}"))
    world.new("a", "--agent", "box")
    world.git("branch", "-D", "stale")
    box = SandboxedSession(world, "a")
    commits = box.does("""
        for text in one two; do echo $text > README; git stash -q; git rev-parse stash; done
        git switch -qc trunk; git commit -q --allow-empty -m Tagged; git tag -am Note v1; git rev-parse HEAD
        git reset -q --hard HEAD^; git commit -q --allow-empty -m Side; git rev-parse HEAD; git switch -q -
    """).split()
    until(lambda: world.info("a")["unsaved"] == ["2 stashes", "the tag v1", "the branch trunk"])
    assert "2 stashes, the tag v1" in world.gr("list")
    world.commit(box.tree, "work")
    assert "2 stashes" in world.run("merge", "a", "--delete").stdout + world.run("prune").stderr
    assert (world.repo / "work").exists() and "a" in world.sessions()
    world.gr("delete", "a")
    assert not box.tmp.exists() and commits[0] not in world.git("rev-list", "--all")
    assert f"refs/graith/kept/a-{box.session['id']}/stash/0" in world.run("purge", "a").stderr
    world.git("gc", "--prune=now")
    assert set(commits) <= set(world.git("rev-list", "--all").split())
    assert (world.git("stash", "list"), world.git("tag")) == ("", "theirs")


def test_dirty_is_never_a_wrong_false(world):
    trees = [Path(world.new(f"s{number}")["worktree_path"]) for number in range(MAX_AWAITED + 1)]
    world.git("update-index", "--assume-unchanged", "README", cwd=trees[0])
    for tree in trees:
        (tree / "README").write_text("edited")
    world.gr("daemon", "restart")
    assert False not in [session["dirty"] for session in world.sessions().values()]
    until(lambda: world.info("s0")["dirty"])
    (world.repo / ".git/worktrees" / trees[0].name / "index").write_text("damaged")
    until(lambda: world.info("s0")["git_error"])
    assert world.info("s0")["dirty"] is None


def test_a_list_of_many_sessions_asks_only_about_the_new_ones(tmp_path):
    fleet, asked = fleet_of(tmp_path, *map(str, range(MAX_AWAITED + 1)), "new"), []
    *old, new = (GitStatus(each, partial(asked.append, each.id)) for each in fleet.undeleted())

    async def list_them():
        await refresh_statuses(old)
        assert asked == []
        await asyncio.gather(*(status.check() for status in old))
        asked.clear()
        await refresh_statuses([*old, new])

    asyncio.run(list_them())
    assert asked == ["new"]


def test_tmpdir_is_short_and_goes_with_the_repositorys_last_session(world, team):
    world.repo = world.make_repo("a-repository-with-a-long-name")
    tmp = Path(world.probe("a").env["TMPDIR"])
    team.start("b")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp / ("s" * 46)))
    team.trust('check = "test -z \\"$(ls $TMPDIR)\\""')
    world.commit(team.trees["b"], "work")
    assert statuses(team.merge("b")) == {"b": "merged"}
    world.gr("delete", "a")
    assert any(tmp.iterdir())
    world.gr("delete", "b")
    assert [*world.paths.tmp.iterdir()] == []
    assert len(bytes(Paths(world.home / ("deep" * 20)).tmp / tmp.name)) <= 56
