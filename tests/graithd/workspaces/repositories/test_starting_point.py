"""The base, remote and folder that a session starts from."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.graithd.workspaces.test_git import head, write_hook
from tests.support.waiting import until

pytestmark = pytest.mark.repositories


def clone(world, source, name, *options):
    world.git("clone", *options, f"file://{source}", world.home / name)
    return world.home / name


def branch_with_commit(world, repo, name):
    current = world.git("branch", "--show-current", cwd=repo)
    world.git("switch", "-c", name, cwd=repo)
    commit = world.commit(repo, name.replace("/", "-"))
    world.git("switch", current, cwd=repo)
    return commit


def test_the_remote_says_which_branch_is_the_default(world):
    develop = branch_with_commit(world, world.repo, "develop")
    stale, unset, pinned = (clone(world, world.repo, name) for name in ("stale", "unset", "pinned"))
    world.git("remote", "set-head", "origin", "--delete", cwd=unset)
    world.git("config", "remote.origin.followRemoteHEAD", "never", cwd=pinned)
    world.git("switch", "develop")
    assert "based on develop" in world.gr("new", "unset", cwd=unset)
    assert "the default branch of origin is now develop" in world.run("new", "stale", cwd=stale).stderr
    assert head(world, world.info("unset")) == head(world, world.info("stale")) == develop
    assert world.new("pinned", cwd=pinned)["base_branch"] == "main"
    world.repo.rename(world.home / "away")
    assert world.new("offline", cwd=unset)["base_branch"] == "develop"


def test_a_remote_of_any_name_is_fetched_in_any_kind_of_clone(world):
    kinds = {
        "named": ["-o", "up/stream"],
        "shallow": ["--depth=1"],
        "bare": ["--bare"],
        "mirror": ["--mirror"],
    }
    clones = {kind: clone(world, world.repo, kind, *options) for kind, options in kinds.items()}
    old, newest = world.git("rev-parse", "main"), world.commit(world.repo, "newest")
    feature, release = (branch_with_commit(world, world.repo, name) for name in ("feature", "release"))
    for kind, repo in clones.items():
        assert head(world, world.new(kind, cwd=repo)) == newest
        assert head(world, world.new(f"{kind}-base", "--base", "release", cwd=repo)) == release
        assert head(world, world.new(f"{kind}-branch", "--branch", "feature", cwd=repo)) == feature
        assert world.git("rev-parse", "main", cwd=repo) == old
    assert world.git("config", "branch.feature.remote", cwd=clones["named"]) == "up/stream"
    assert world.json("diff", "named")["files"] == []


def test_a_fork_starts_from_upstream_and_proposes_from_its_own_remote(world, sandboxed):
    own = clone(world, world.repo, "own.git", "--bare")
    repo = clone(world, own, "checkout")
    world.git("remote", "add", "--fetch", "upstream", world.repo, cwd=repo)
    world.git("branch", "--set-upstream-to=upstream/main", "main", cwd=repo)
    newest = world.commit(world.repo, "newest")
    world.git("update-ref", "refs/pull/7/head", pull := branch_with_commit(world, world.repo, "theirs"))
    world.git("branch", "mine", "main", cwd=own)
    session = world.new("a", cwd=repo)
    assert head(world, session) == newest
    assert head(world, world.new("pull", "--pr", "7", cwd=repo)) == pull
    assert world.refused("new", "x", "--pr", "8", cwd=repo)["message"].endswith("on origin or upstream")
    assert world.new("mine", "--branch", "mine", cwd=repo)["branch"] == "mine"
    assert world.new("theirs", "--branch", "upstream/theirs", cwd=repo)["branch"] == "theirs"

    for remote, owner, path in ("origin", "me", own), ("upstream", "them", world.repo):
        world.git("remote", "set-url", remote, url := f"git@forge.invalid:{owner}/app.git", cwd=repo)
        world.git("config", f"url.{path}.insteadOf", url, cwd=repo)
    (gh := world.home / "gh").write_text(f'#!/bin/sh\n[ $2 = list ] || echo "$@" | tee {gh}.args\n')
    gh.chmod(0o755)
    work = world.commit(session["worktree_path"], "work")
    world.gr("pr", "a", env={"PATH": f"{world.home}:{world.env['PATH']}"})
    assert world.git("rev-parse", session["branch"], cwd=own) == work
    wanted = f"--repo=forge.invalid/them/app --head=me:{session['branch']} --base=main"
    assert wanted in (world.home / "gh.args").read_text()

    world.git("pull", "--ff-only", own, session["branch"])
    assert [each["name"] for each in world.json("prune", "--dry-run")["sessions"]] == ["a"]


def test_a_push_goes_where_git_would_send_it(world, team):
    source, other, third = (clone(world, world.repo, f"{name}.git", "--bare") for name in "abc")
    for name, path in ("source", source), ("other", other), ("third", third):
        world.git("remote", "add", "--fetch", name, path)
    settings = (
        ("branch.main.remote", "source"),
        ("remote.pushDefault", "other"),
        ("branch.main.pushRemote", "third"),
    )
    world.git("config", "branch.main.merge", "refs/heads/main")
    for (key, name), target in zip(settings, (source, other, third), strict=True):
        world.git("config", key, name)
        team.start(name)
        world.commit(team.trees[name], name)
        team.merge(name, "--push")
        assert world.git("rev-parse", "main", cwd=target) == world.git("rev-parse", "main")


def test_a_branch_in_the_way_and_a_session_as_the_base(world, sandboxed):
    world.git("branch", "tester")
    first = world.new("a")
    assert first["branch"] == f"tester-graith/a-{first['id']}"
    assert world.json("fork", "a", "copy")["branch"].startswith("tester-graith/copy-")
    commit = world.commit(first["worktree_path"], "work")
    Path(first["worktree_path"], "unsaved").touch()
    assert "uncommitted work of a is left out" in world.run("new", "b", "--base", "a").stderr
    assert (head(world, world.info("b")), world.info("b")["base_branch"]) == (commit, first["branch"])
    world.git("branch", "a")
    assert world.new("c", "--base", "a")["base_branch"] == "a"
    elsewhere = world.make_repo("elsewhere")
    assert (
        "does not work on ~/elsewhere" in world.refused("new", "d", "--base", "b", cwd=elsewhere)["message"]
    )


def test_the_agent_starts_in_the_folder_that_gr_ran_in(world, sandboxed, team):
    (web := world.repo / "pkg/web").mkdir(parents=True)
    (unborn := world.repo / "unborn").mkdir()
    world.commit(web, "index")
    team.trust("setup = 'touch set-up'")

    def starts_in(name, folder):
        tree, word = Path(world.info(name)["worktree_path"]), f"at-{world.info(name)['pid']}"
        world.gr("type", name, f"echo {word} $(pwd -P) $PWD .")
        until(lambda: f"{word} {tree / folder} {tree / folder} ." in world.gr("logs", name))
        return tree

    assert "in pkg/web" in world.gr("new", "a", cwd=web)
    tree = starts_in("a", "pkg/web")
    assert (tree / "set-up").exists()
    world.gr("restart", "a")
    world.gr("fork", "a", "fork")
    world.new("child", cwd=tree / "pkg")
    for name, folder in ("a", "pkg/web"), ("fork", "pkg/web"), ("child", "pkg"):
        starts_in(name, folder)

    assert "has no folder unborn" in world.run("new", "top", cwd=unborn).stderr
    (starts_in("top", "") / "unborn").mkdir()
    shutil.rmtree(tree / "pkg")
    for name in "top", "a":
        world.gr("restart", name)
        starts_in(name, "")
    if not sandboxed:
        world.new("here", "--in-place", cwd=web)
        assert starts_in("here", "pkg/web") == world.repo


def test_an_unlocked_git_crypt_repository_gives_a_decrypted_tree(world):
    world.git("crypt", "init")
    world.commit(world.repo, ".gitattributes", "secret filter=git-crypt diff=git-crypt\n")
    world.commit(world.repo, "secret", "plain\n")
    tree = Path(world.new("a")["worktree_path"])
    assert (tree / "secret").read_text() == "plain\n"
    world.gr("delete", "a")
    world.gr("restore", "a")
    commit = world.commit(tree, "secret", "changed\n")
    stored = subprocess.check_output(["git", "cat-file", "blob", f"{commit}:secret"], cwd=tree, env=world.env)
    assert stored.startswith(b"\0GITCRYPT")
    assert Path(world.json("fork", "a", "b")["worktree_path"], "secret").read_text() == "changed\n"
    world.git("crypt", "lock", cwd=tree)
    assert (world.repo / ".git/git-crypt/keys/default").is_file()


def test_the_post_checkout_hook_is_the_persons_and_its_failure_is_a_warning(world, sandboxed):
    write_hook(world, 'echo "$@" > called; touch ~/outside 2>/dev/null; echo the hook says no; exit 1')
    warning = world.run("new", "a").stderr
    assert (
        "warning: the post-checkout hook, ~/app/.git/hooks/post-checkout, failed (the hook says no)"
        in warning
    )
    assert (world.home / "outside").exists() != sandboxed
    session = world.info("a")
    assert Path(session["worktree_path"], "called").read_text() == f"{'0' * 40} {head(world, session)} 1\n"

    (world.repo / ".git/hooks").rename(world.repo / "hooks")
    world.git("switch", "-c", "strangers")
    world.git("add", "hooks")
    world.git("commit", "-m", "Add a hook")
    world.git("switch", "main")
    world.git("config", "core.hooksPath", "hooks")
    assert not Path(world.new("b", "--base", "strangers")["worktree_path"], "called").exists()


def test_a_sessions_commits_run_hooks_that_git_ignores(world):
    (hooks := world.repo / ".husky/_").mkdir(parents=True)
    (hooks / ".gitignore").write_text("*\n")
    (hooks / "pre-commit").write_text('#!/bin/sh\nsh -e "$(dirname "$0")/../pre-commit"\n')
    (hooks / "pre-commit").chmod(0o755)
    world.commit(world.repo, ".husky/pre-commit", "echo refused by the hook; exit 1\n")
    world.git("config", "core.hooksPath", ".husky/_")
    for session in world.new("a"), world.json("fork", "a", "b"):
        with pytest.raises(AssertionError, match="refused by the hook"):
            world.commit(session["worktree_path"], "work")
