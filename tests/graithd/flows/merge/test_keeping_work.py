"""Tests that no merge, prune or delete loses work or skips a guard."""

import os
import signal
from pathlib import Path

from tests.support.box import SANDBOX, SandboxedSession, forbid_namespaces, script_runner_config
from tests.support.team import statuses
from tests.support.waiting import until


def pruned(world):
    return [each["name"] for each in world.json("prune", "--dry-run")["sessions"]]


def add_submodule(world):
    world.git("config", "--global", "protocol.file.allow", "always")
    world.git("submodule", "add", world.make_repo("library"), "library")
    world.git("commit", "-m", "Add a library")


def test_what_a_checkout_plants_in_a_clone_is_never_run_unconfined(world, team):
    world.drop_privileges()
    world.configure(SANDBOX + script_runner_config())
    add_submodule(world)
    world.git("config", "filter.x.smudge", "sh smudge")
    team.trust('check = "test -e ran && test -e library/README"')
    world.new("a", "--agent", "box")
    marker, config = world.home / "marker", "git config -f .git/modules/library/config"
    plant = f"""unset GIT_DIR GIT_INDEX_FILE; touch ran
        git config submodule.library.url {world.home}/library; git init -q --bare .git/modules/library
        {config} core.bare false; {config} remote.origin.url {world.home}/library
        {config} remote.origin.uploadpack 'touch {marker}; git-upload-pack'"""
    box = SandboxedSession(world, "a")
    (box.tree / "smudge").write_text(f"({plant}) >/dev/null 2>&1 </dev/null; cat")
    box.does("echo 'zz filter=x' > .gitattributes; echo z > zz; git add -A; git commit -qm x")
    assert world.json("compare", "a")["sessions"][0]["check"] == "passed"
    box.does("gr fork a b")
    assert Path(world.info("b")["worktree_path"], "zz").read_text() == "z\n"
    assert not marker.exists()


def test_a_borrowed_branch_keeps_its_commits(world, sandboxed, team):
    world.git("branch", "theirs")
    team.add_origin()
    world.git("branch", "-D", "theirs")
    world.git("switch", "-c", "mine")
    world.commit(world.repo, "mine")
    assert "is checked out in" in world.refused("new", "x", "--branch", "mine")["text"]
    world.git("switch", "main")
    team.start("a", args=["--branch", "theirs"])
    team.start("b", args=["--branch", "mine"])
    world.git("commit", "--amend", "-m", "Better", cwd=team.trees["b"])
    commits = [world.commit(tree, "work") for tree in team.trees.values()]
    world.gr("delete", "a")
    if not sandboxed:
        world.git("switch", "theirs")
        assert "checked out elsewhere" in world.run("restore", "a").stderr
        world.gr("delete", "a")
    world.gr("delete", "b")
    world.gr("purge", "a")
    world.gr("purge", "b")
    assert all(world.git("branch", "--contains", commit) for commit in commits)


def test_work_beyond_head_refuses_a_merge_and_a_prune(world, team):
    add_submodule(world)
    team.start("rebasing", "wandering", "nested", "following")
    for name in "rebasing", "wandering":
        for file in "one", "two":
            world.commit(team.trees[name], f"{name}-{file}")
    world.git(
        "-c", "sequence.editor=sed -i 1s/pick/edit/", "rebase", "-i", "main", cwd=team.trees["rebasing"]
    )
    world.commit(team.trees["nested"] / "library", "private")
    world.git("commit", "-am", "Move the library", cwd=team.trees["nested"])
    tip = world.commit(world.repo, "news")
    world.git("switch", "--detach", "main", cwd=team.trees["wandering"])
    world.git("merge", "main", cwd=team.trees["following"])
    results = team.merge("rebasing", "wandering", "nested", "--delete")
    for name, cause in {"rebasing": "middle", "wandering": "HEAD lacks", "nested": "nowhere else"}.items():
        assert cause in results[name]["message"]
    assert (pruned(world), world.git("rev-parse", "main")) == ([], tip)


def test_the_users_commits_on_a_sandboxed_branch_are_not_passed_over(world, team):
    forbid_namespaces(world)  # Only a clone's branch can be checked out elsewhere.
    world.configure(SANDBOX)
    team.start("a")
    world.commit(team.trees["a"], "lower")
    world.gr("list")
    world.git("switch", branch := world.info("a")["branch"])
    world.commit(world.repo, "upper")
    world.git("switch", "main")
    refused = team.merge("a", "--delete")["a"]
    assert refused["status"] == "refused" and f"local/{branch} has commits" in refused["message"]
    world.git("merge", f"local/{branch}", cwd=team.trees["a"])
    team.merge("a")
    assert (world.repo / "upper").exists()


def test_a_session_goes_on_after_a_squash_and_an_undone_merge_is_not_pruned(world, team):
    team.start("a", "indented")
    world.commit(team.trees["a"], "debug")
    team.change("a", 1, "first")
    team.merge("a", "--squash")
    world.git("rm", "debug", cwd=team.trees["a"])
    team.change("a", 1, "second")
    assert [each["path"] for each in world.json("diff", "a")["files"]] == ["debug", "shared"]
    assert world.json("conflicts")["conflicts"] == []
    assert statuses(team.merge("a", "--squash")) == {"a": "merged"}
    assert not (world.repo / "debug").exists()
    assert pruned(world) == ["a"]
    world.git("reset", "--hard", "HEAD^")
    team.change("indented", 15, "  return")
    team.change("main", 15, "return")
    assert pruned(world) == []


def test_a_check_cannot_vanish_and_a_trial_leaves_the_sessions_services(world, team):
    team.trust(
        'setup = "touch ~/up-$GRAITH_SESSION_ID"\ncheck = "false"\nteardown = "rm ~/up-$GRAITH_SESSION_ID"'
    )
    team.start("a")
    team.change("a", 1, "mine")
    assert statuses(team.merge("a")) == {"a": "check_failed"}
    assert [file.name for file in world.home.glob("up-*")] == [f"up-{world.info('a')['id']}"]
    (world.repo / ".graith.toml").write_text("")
    assert "has changed" in world.refused("merge", "a")["text"]
    (world.repo / ".graith.toml").unlink()
    assert "is gone" in world.refused("merge", "a")["text"]
    world.gr("trust", "--revoke")
    (world.repo / "shared").unlink()
    assert "uncommitted changes to shared" in team.merge("a")["a"]["message"]
    (draft := team.trees["a"] / "draft").write_text("uncommitted\n")
    assert "uncommitted changes to shared" in team.merge("a", "--commit")["a"]["message"]
    assert world.git("hash-object", draft) not in world.git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )


def test_a_secret_is_copied_only_where_it_is_ignored(world, sandboxed, team):
    for name in ".gitignore", ".worktreeinclude", ".env":
        (world.repo / name).write_text(".env\n")
    assert "does not ignore" in world.run("new", "a").stderr
    assert not Path(world.info("a")["worktree_path"], ".env").exists()


def test_a_file_conflicts_with_a_folder(world, team):
    team.start("a", "b")
    (team.trees["a"] / "foo").write_text("a")
    (team.trees["b"] / "foo").mkdir()
    (team.trees["b"] / "foo/bar").write_text("b")
    assert world.json("conflicts")["conflicts"] == [{"sessions": ["a", "b"], "files": ["foo"]}]


def test_a_session_outlives_a_daemon_that_is_killed_during_setup(world, team):
    team.trust('setup = "touch made ~/begun; sleep 60"')
    world.start("new", "a")
    until((world.home / "begun").exists)
    os.kill(world.json("daemon", "status")["pid"], signal.SIGKILL)
    until(lambda: world.run("restart", "a").returncode == 0)
    assert Path(world.info("a")["worktree_path"], "made").exists()


def test_work_is_redone_after_a_squash_was_reverted(world, team):
    team.start("a")
    team.change("a", 1, "feature")
    team.merge("a", "--squash")
    world.git("revert", "--no-edit", "HEAD")
    world.git("merge", "--no-edit", "main^", cwd=team.trees["a"])
    world.git("merge", "--no-edit", "main", cwd=team.trees["a"])
    team.change("a", 1, "feature")
    assert pruned(world) == []
    assert statuses(team.merge("a", "--squash")) == {"a": "merged"}


def test_a_renamed_branch_and_a_submodule_that_moves_twice_are_merged(world, sandboxed, team):
    add_submodule(world)
    library = Path(world.git("config", "submodule.library.url"))
    pins = [world.commit(library, name) for name in ("one", "two")]
    team.start("a")
    tree = team.trees["a"]
    world.commit(tree, "draft")
    world.gr("list")
    world.git("branch", "-m", "renamed", cwd=tree)
    world.git("rm", "draft", cwd=tree)
    for pin, options in zip(pins, [["--amend"], []], strict=True):
        world.git("checkout", pin, cwd=tree / "library")
        world.git("commit", *options, "-am", "Move the library", cwd=tree)
        assert statuses(team.merge("a")) == {"a": "merged"}


def test_a_forced_pull_request_spares_a_colleagues_commits(world, team):
    origin = team.add_origin()
    (gh := world.home / "gh").write_text("#!/bin/sh\necho URL\n")
    gh.chmod(0o755)
    env = {"PATH": f"{world.home}:{world.env['PATH']}"}
    team.start("a")
    team.change("a", 1, "first")
    branch = world.json("pr", "a", env=env)["branch"]
    world.git("commit", "--amend", "-m", "Second", cwd=team.trees["a"])
    world.gr("pr", "a", "--force", env=env)
    world.git("clone", "--branch", branch, origin, theirs := world.home / "theirs")
    commit = world.commit(theirs, "theirs")
    world.git("push", cwd=theirs)
    world.git("fetch")
    assert world.run("pr", "a", "--force", env=env).returncode == 1
    assert world.git("rev-parse", branch, cwd=origin) == commit
