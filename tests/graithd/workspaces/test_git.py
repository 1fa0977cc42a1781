"""Worktrees and branches, in the repositories that people really have."""

import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.waiting import until


def head(world, session):
    return world.git("rev-parse", "HEAD", cwd=session["worktree_path"])


def assert_nothing_made(world, repo=None):
    assert world.sessions() == {}
    assert list(world.paths.worktrees.glob("*/*/*")) == []
    assert "graith" not in world.git("branch", cwd=repo) + world.git("worktree", "list", cwd=repo)


@pytest.fixture
def origin(world):
    """Give `world.repo` an origin, and return a second clone of that origin."""
    bare, other = world.home / "origin.git", world.home / "other"
    world.git("clone", "--bare", world.repo, bare)
    world.git("remote", "add", "origin", bare)
    world.git("fetch", "origin")
    world.git("clone", bare, other)
    return other


def test_branch_and_worktree_are_named_as_documented(world):
    session = world.new("fix-auth")
    assert session["branch"] == f"tester/graith/fix-auth-{session['id']}"
    assert Path(session["worktree_path"]).match(f"data/graith/worktrees/app/*/{session['id']}")
    assert (session["repo_path"], session["repo_name"], session["base_branch"]) == (
        str(world.repo),
        "app",
        "main",
    )


def test_repository_with_no_commits_is_refused_unless_in_place(world):
    empty = world.make_repo("empty", empty=True)
    assert (
        world.refused("new", "a", cwd=empty)["text"]
        == "no commits in ~/empty yet: make one, or use --in-place"
    )
    assert_nothing_made(world, empty)
    assert world.new("a", "--in-place", cwd=empty)["worktree_path"] == str(empty)


@pytest.mark.parametrize("branch", ["master", "trunk", "devel"])
def test_default_branch_need_not_be_main(world, branch):
    assert world.new("a", "-C", world.make_repo("old", branch))["base_branch"] == branch


def test_base_is_the_default_branch_and_not_the_checked_out_one(world):
    main = world.git("rev-parse", "HEAD")
    world.git("switch", "-c", "feature")
    feature = world.commit(world.repo, "feature")
    world.git("tag", "v1")
    assert head(world, world.new("a")) == main
    assert head(world, world.new("b", "--base", "feature")) == feature
    assert head(world, world.new("c", "--base", "v1")) == feature
    assert "'nope'" in world.refused("new", "d", "--base", "nope")["message"]
    assert world.refused("new", "d", "--base=--all")["code"] == "not_found"


def test_starts_from_whichever_side_contains_the_other(world, origin):
    theirs = world.commit(origin, "theirs")
    world.git("push", cwd=origin)
    assert head(world, world.new("behind")) == theirs
    world.git("merge", "origin/main")
    ours = world.commit(world.repo, "ours")
    assert head(world, world.new("ahead")) == ours
    world.commit(origin, "more")
    world.git("push", cwd=origin)
    assert "main and origin/main have diverged" in world.run("new", "diverged").stderr
    assert head(world, world.info("diverged")) == ours


def test_fetch_can_be_switched_off(world, origin):
    world.configure("fetch_on_create = false")
    world.commit(origin, "theirs")
    world.git("push", cwd=origin)
    assert head(world, world.new("a")) == world.git("rev-parse", "main")


def test_origin_that_asks_for_a_password_gives_a_warning(world):
    class WantsPassword(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WantsPassword) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        world.git("remote", "add", "origin", f"http://127.0.0.1:{server.server_port}/app.git")
        result = world.run("new", "a")
        server.shutdown()
    assert result.returncode == 0
    assert "could not fetch origin (could not read Username" in result.stderr


def test_origin_that_never_answers_shows_progress_and_is_given_up_on(world):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        world.git("remote", "add", "origin", f"git://127.0.0.1:{silent.getsockname()[1]}/app.git")
        result = world.run("new", "a")
    assert result.returncode == 0
    assert result.stderr.count("Fetching origin") == 1
    assert "could not fetch origin (no answer" in result.stderr


def test_odd_names_work(world):
    for name in "a.b", "feat/x", "a..b", "two words", "修复", "x.lock", "@{u}", "*", "修" * 64:
        session = world.new(name, env={"USER": "ignored"})
        assert world.info(name)["id"] == session["id"]
        assert world.git("branch", "--show-current", cwd=session["worktree_path"]) == session["branch"]


def test_user_name_with_a_backslash_makes_a_valid_branch(world):
    assert world.new("a", env={"USER": "DOM\\me"})["branch"].startswith("DOM-me/graith/a-")


def test_bad_names_are_refused_before_anything_is_made(world):
    for name in "-x", "", " a", "a\x1b[2J", "a\nb", "human", "host:a", "x" * 65:
        assert world.refused("new", "--", name)["code"] == "invalid_name"
    assert_nothing_made(world)


def test_every_way_into_a_repository_resolves_to_it(world):
    (world.repo / "sub").mkdir()
    (world.home / "link").symlink_to(world.repo)
    world.git("worktree", "add", world.home / "linked")
    places = [
        world.repo / "sub",
        world.home / "linked",
        world.home / "link",
        world.new("first")["worktree_path"],
    ]
    assert {world.new(f"s{n}", cwd=place)["repo_path"] for n, place in enumerate(places)} == {str(world.repo)}

    bare = world.home / "bare.git"
    world.git("clone", "--bare", world.repo, bare)
    world.git("worktree", "add", world.home / "of-bare", "main", cwd=bare)
    sessions = [world.new("b1", cwd=world.home / "of-bare"), world.new("b2", "-C", bare)]
    assert {(s["repo_path"], s["repo_name"]) for s in sessions} == {(str(bare), "bare")}


def test_push_never_lands_on_the_base(world, origin):
    world.git("config", "push.default", "upstream")
    before = world.git("ls-remote", "origin", "main")
    tree = world.new("a", "--base", "origin/main")["worktree_path"]
    world.commit(tree, "work")
    subprocess.run(["git", "push"], cwd=tree, env=world.env, capture_output=True)
    assert world.git("ls-remote", "origin", "main") == before


def test_eight_creates_at_once_all_succeed(world, origin):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: world.run("new", f"s{n}"), range(8)))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 8
    assert len(world.git("worktree", "list").splitlines()) == 9


def test_of_racing_creates_with_one_name_one_wins(world):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: world.run("new", "same").returncode, range(4))) == [0, 1, 1, 1]
    assert len(world.git("worktree", "list").splitlines()) == 2


def write_hook(world, script):
    hook = world.repo / ".git/hooks/post-checkout"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)


def test_create_that_fails_half_way_leaves_nothing(world):
    world.commit(world.repo, ".gitattributes", "README filter=secret\n")
    world.git("config", "filter.secret.smudge", "no-such-filter")
    world.git("config", "filter.secret.required", "true")
    assert "needs the program no-such-filter" in world.refused("new", "a")["message"]
    assert_nothing_made(world)


def test_create_whose_daemon_is_killed_half_way_leaves_nothing(world):
    write_hook(world, 'touch "$HOME/checking-out"; exec sleep 600')
    creating = world.start("new", "a")
    until((world.home / "checking-out").exists)
    world.kill()
    assert creating.wait() == 1
    assert_nothing_made(world)
    assert "sleep" not in [process.name() for process in world.processes()]


def test_status_never_rewrites_or_locks_the_index(world):
    session = world.new("a")
    tree = Path(session["worktree_path"])
    index = world.repo / ".git/worktrees" / session["id"] / "index"
    os.utime(tree / "README", (1, 1))  # A plain `git status` would now refresh the index.
    before = index.stat().st_ino, index.stat().st_mtime_ns
    (tree / "new").touch()
    until(lambda: world.info("a")["dirty"])
    assert (index.stat().st_ino, index.stat().st_mtime_ns) == before


def test_unpushed_counts_the_sessions_own_commits(world, origin):
    world.commit(world.repo, "not the session's")
    tree = world.new("a")["worktree_path"]
    world.commit(tree, "one")
    world.commit(tree, "two")
    until(lambda: world.info("a")["unpushed_count"] == 2)
    world.git("push", "origin", "HEAD", cwd=tree)
    until(lambda: world.info("a")["unpushed_count"] == 0)


def files_and_history(world, tree):
    files = {p: p.read_bytes() for p in Path(tree).rglob("*") if p.is_file() and ".git" not in p.parts}
    return files, world.git("status", "--ignored", cwd=tree), world.git("log", "--oneline", cwd=tree)


def test_delete_keeps_every_kind_of_work_restorable(world):
    library = world.make_repo("library")
    allow = ("-c", "protocol.file.allow=always")
    world.git(*allow, "submodule", "add", library, "library")
    world.commit(world.repo, ".gitignore", ".env\n")
    session = world.new("a")
    tree = Path(session["worktree_path"])
    world.git(*allow, "submodule", "update", "--init", cwd=tree)
    on_branch = world.commit(tree, "unpushed")
    world.git("switch", "--detach", "HEAD~", cwd=tree)
    world.commit(tree, "detached")
    in_submodule = world.commit(tree / "library", "in-submodule")
    (tree / "README").write_text("staged")
    world.git("add", "README", cwd=tree)
    for name in "README", "untracked", ".env", "library/README":
        (tree / name).write_text(f"edited {name}")
    world.git("init", tree / "nested")
    (tree / "nested/file").write_text("nested")
    before = files_and_history(world, tree)

    world.gr("delete", "a")
    assert_nothing_made(world)
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "--prune=now")
    assert [s["name"] for s in world.json("list", "--deleted")["sessions"]] == ["a"]

    assert world.json("restore", "a")["status"] == "stopped"
    assert files_and_history(world, tree) == before
    assert world.git("show", ":README", cwd=tree) == "staged"
    assert world.git("rev-parse", session["branch"]) == on_branch
    assert world.git("rev-parse", "HEAD", cwd=tree / "library") == in_submodule
    assert world.git("for-each-ref", "refs/graith") == ""


def test_rebase_in_conflict_goes_on_after_a_restore(world):
    tree = world.new("a")["worktree_path"]
    world.commit(tree, "README", "mine\n")
    world.commit(world.repo, "README", "theirs\n")
    assert subprocess.run(["git", "rebase", "main"], cwd=tree, env=world.env, capture_output=True).returncode
    before = files_and_history(world, tree)
    world.gr("delete", "a")
    world.gr("restore", "a")
    assert files_and_history(world, tree) == before
    world.git("rebase", "--abort", cwd=tree)
    assert Path(tree, "README").read_text() == "mine\n"


def test_restore_brings_back_the_commits_when_the_trash_is_lost(world):
    tree = Path(world.new("a")["worktree_path"])
    world.commit(tree, "committed")
    before = files_and_history(world, tree)
    world.gr("delete", "a")
    shutil.rmtree(world.paths.trash)
    assert "folder was lost" in world.run("restore", "a").stderr
    assert files_and_history(world, tree) == before


def test_delete_keeps_the_branch_when_the_repository_takes_no_ref(world):
    session = world.new("a")
    commit = world.commit(session["worktree_path"], "work")
    (world.repo / ".git/refs/graith").write_text(world.git("rev-parse", "HEAD"))
    assert "until it is purged" in world.run("delete", "a").stderr
    world.git("worktree", "prune")
    assert world.git("rev-parse", session["branch"]) == commit == head(world, world.json("restore", "a"))
    world.gr("delete", "a")
    world.gr("purge", "a")
    assert_nothing_made(world)


def test_delete_removes_only_what_graith_made_and_nothing_in_use(world):
    (world.repo / "mine").touch()
    world.new("here", "--in-place")
    tree = Path(world.new("owner")["worktree_path"])
    assert world.new("guest", "--share-worktree", "owner")["worktree_path"] == str(tree)
    assert "in use by guest" in world.refused("delete", "owner")["message"]
    assert world.info("owner")["status"] == "running"
    for name in "here", "guest":
        world.gr("delete", name)
    world.gr("purge", "--yes")
    assert (world.repo / "mine").exists()
    assert world.git("branch", "--show-current") == "main"
    assert world.git("branch", "--show-current", cwd=tree) == world.info("owner")["branch"]
    world.gr("delete", "owner")
    assert not tree.exists()


def test_worktree_removed_by_hand_is_reported_and_cleaned_up(world):
    tree = world.new("a")["worktree_path"]
    commit = world.commit(tree, "work")
    shutil.rmtree(tree)
    assert "worktree missing" in world.gr("list")
    assert world.refused("restart", "a")["code"] == "worktree_missing"
    world.gr("delete", "a")
    assert_nothing_made(world)
    assert head(world, world.json("restore", "a")) == commit


def test_repository_removed_by_hand_is_reported_and_cleaned_up(world):
    repo = world.make_repo("doomed")
    tree = Path(world.new("a", "-C", repo)["worktree_path"])
    shutil.rmtree(repo)
    assert world.sessions()["a"]["worktree_missing"]
    world.gr("delete", "a")
    assert not tree.exists()
    world.gr("restore", "a")
    assert (tree / "README").exists()


def test_restore_waits_for_a_repository_that_is_away(world):
    repo = world.make_repo("removable")
    tree = world.new("a", "-C", repo)["worktree_path"]
    world.gr("delete", "a")
    repo.rename(world.home / "away")
    assert world.refused("restore", "a")["code"] == "repo_missing"
    (world.home / "away").rename(repo)
    world.gr("restore", "a")
    assert world.git("status", "--porcelain", cwd=tree) == ""


def test_restore_keeps_commits_whose_branches_were_deleted_or_moved_meanwhile(world):
    session = world.new("a")
    on_own_branch = world.commit(session["worktree_path"], "first")
    world.git("switch", "-c", "feature", "main", cwd=session["worktree_path"])
    on_feature = world.commit(session["worktree_path"], "second")
    world.gr("delete", "a")
    world.git("branch", "-D", "feature")
    world.git("branch", session["branch"], "main")
    assert "is now on" in world.run("restore", "a").stderr
    assert head(world, session) == world.git("rev-parse", "feature") == on_feature
    assert world.git("branch", "--contains", on_own_branch)
    world.gr("delete", "a")
    world.git("branch", "-f", "feature", "main")
    assert "detached" in world.run("restore", "a").stderr
    assert head(world, session) == on_feature


def test_delete_leaves_a_worktree_that_the_user_moved(world):
    session = world.new("a")
    world.git("worktree", "move", session["worktree_path"], world.home / "kept")
    world.gr("delete", "a")
    assert world.git("branch", "--show-current", cwd=world.home / "kept") == session["branch"]
    assert world.git("status", "--porcelain", cwd=world.home / "kept") == ""


def test_files_that_git_will_not_add_and_nested_worktrees_survive_a_delete(world):
    world.git("config", "core.autocrlf", "input")
    world.git("config", "core.safecrlf", "true")
    tree = Path(world.new("a")["worktree_path"])
    (tree / "dos").write_bytes(b"line\r\n")
    world.git("worktree", "add", "inner", cwd=tree)
    world.gr("delete", "a")
    world.git("worktree", "prune")
    world.gr("restore", "a")
    assert (tree / "dos").read_bytes() == b"line\r\n"
    assert world.git("branch", "--show-current", cwd=tree / "inner") == "inner"
    assert "locked" not in world.git("worktree", "list")


def test_base_head_is_the_head_of_the_folder_that_gr_runs_in(world):
    tree = world.new("a")["worktree_path"]
    commit = world.commit(tree, "work")
    assert head(world, world.new("b", "--base", "HEAD", cwd=tree)) == commit


def test_status_that_git_cannot_give_is_unknown_and_not_clean(world):
    session = world.new("a")
    (world.repo / ".git/worktrees" / session["id"] / "index").write_text("damaged")
    until(lambda: "unknown" in world.gr("list"))
    assert "index" in world.info("a")["git_error"]


def test_allowed_repo_paths_go_by_the_real_path(world):
    world.configure('allowed_repo_paths = ["~/app"]')
    outside = world.make_repo("app-too")
    (world.repo / "link").symlink_to(outside)
    for path in outside, world.repo / "link":
        assert world.refused("new", "a", "-C", path)["code"] == "repo_not_allowed"
    assert world.new("a")["status"] == "running"
