"""A sandboxed session's private git folder, and the git commands that graith runs in it."""

import shutil
import sys

import pytest

from tests.support.box import SandboxedSession
from tests.support.waiting import until

pytestmark = pytest.mark.nono
clone_only = pytest.mark.usefixtures("no_namespaces")


def commit(name):
    return f"echo {name} > {name}; git add {name}; git commit -qm {name}; git rev-parse HEAD"


def tip(world, box):
    world.info(box.name)
    return world.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{box.session['branch']}")


def test_it_commits_rebases_and_pushes_with_the_users_settings(world, configure, box):
    remote = world.home / "remote.git"
    world.git("clone", "--bare", world.repo, remote)
    world.git("remote", "add", "origin", remote)
    world.git("config", "alias.say", '!echo "a \\\\ \\"b\\""')
    world.git("config", "--global", "commit.gpgsign", "true")
    (world.home / "config/git").mkdir()
    (world.home / "config/git/ignore").write_text("*.global\n")
    (world.repo / ".git/info/exclude").write_text("*.local\n")
    (hook := world.repo / ".git/hooks/pre-commit").write_text("#!/bin/sh\ntouch hooked.local\n")
    hook.chmod(0o755)
    configure('write_dirs = ["~/remote.git"]')
    mine = box()
    assert mine.does("touch a.global; git status --porcelain; git say") == world.git("say")
    first = mine.does(commit("a"))
    until(lambda: tip(world, mine) == first)
    assert (mine.tree / "hooked.local").exists()
    assert (world.info("box")["dirty"], world.info("box")["unpushed_count"]) == (False, 1)
    mine.does(f"git switch -q main; {commit('b')}; git switch -q -; git rebase -q main; git gc -q")
    rebased = mine.does("git push -qu origin HEAD; git rev-parse @{upstream}")
    until(lambda: tip(world, mine) == rebased != first)
    assert world.git("log", "-1", "--format=%an", rebased) == "Tester"
    assert world.git("log", "--format=%s", "main") == "Write README"


@clone_only
def test_a_commit_of_the_users_is_never_overwritten(world, box):
    mine = box()
    until(lambda: tip(world, mine))
    world.git("switch", mine.session["branch"])
    mine.does(commit("a"))
    until(lambda: world.info("box")["diverged"])
    assert world.git("status", "--porcelain") == ""
    theirs = world.commit(world.repo, "theirs")
    world.git("switch", "main")
    mine.does(commit("b"))
    until(
        lambda: (
            tip(world, mine)
            and "b" in world.git("for-each-ref", "--format=%(subject)", "refs/graith").split()
        )
    )
    assert world.info("box")["diverged"]
    world.gr("delete", "box")
    world.gr("purge", "box")
    assert world.git("rev-parse", mine.session["branch"]) == theirs
    assert world.git("for-each-ref", "refs/graith") == ""


def test_delete_restore_and_fork_keep_all_its_work(world, configure, box):
    mine = box()
    head = mine.does(f"{commit('a')}; echo x > staged; git add staged; echo y > untracked; echo z >> a")
    status = mine.does("git status --porcelain")
    world.gr("fork", "box", "copy")
    assert (
        SandboxedSession(world, "copy").does("git rev-parse HEAD; git status --porcelain")
        == f"{head}\n {status}"
    )
    world.gr("delete", "box")
    assert world.git("branch", "--list", mine.session["branch"]) == ""
    world.gr("restore", "box")
    assert tip(world, mine) == head
    world.gr("restart", "box")
    assert mine.does("git status --porcelain") == status
    world.gr("delete", "box")
    shutil.rmtree(world.paths.trash)
    assert "folder was lost" in world.run("restore", "box").stderr
    assert world.git("rev-parse", "HEAD", cwd=mine.tree) == head

    configure("disabled = true")
    assert "has no sandbox" in world.run("fork", "copy", "free").stderr
    assert world.git("status", "--porcelain", cwd=world.info("free")["worktree_path"]) == status
    configure()
    world.gr("fork", "free", "back")
    assert SandboxedSession(world, "back").does("git status --porcelain") == status


def test_nothing_that_it_plants_in_git_runs_unconfined(world, box):
    marker = world.home / "escaped"
    world.git("config", "core.hooksPath", "hooks")
    world.git("config", "filter.theirs.smudge", "sh ./plant")
    mine = box()
    mine.does(f"""
        printf '#!/bin/sh\\ntouch {marker}\\ncat\\n' > plant; chmod +x plant; mkdir hooks
        for hook in post-checkout reference-transaction post-index-change; do cp plant hooks/$hook; done
        echo 'z filter=theirs' > .gitattributes; echo z > z; git add -A; git commit -qm plant
        git init -q nested; git -C nested commit -q --allow-empty -m a; git add nested
        for git in git 'git -C nested'; do $git config core.fsmonitor $PWD/plant; done
        git config filter.theirs.clean $PWD/plant; git config uploadpack.packObjectsHook $PWD/plant; touch z
    """)
    until(lambda: world.info("box")["unpushed_count"] == 1)
    world.gr("fork", "box", "copy")
    world.new("inside", "--agent", "box", "--base", "HEAD", cwd=mine.tree)
    assert world.info("inside")["repo_path"] == str(world.repo)
    assert SandboxedSession(world, "inside").can(["test -f plant"])
    for command in "delete", "restore", "delete", "purge":
        world.gr(command, "box")
    assert not marker.exists()


@clone_only
def test_the_users_new_commits_reach_the_clone(world, box):
    mine = box()
    first, branch = mine.does(commit("a")), mine.session["branch"]
    until(lambda: tip(world, mine) == first)
    on_main = world.commit(world.repo, "newer")
    world.git("switch", branch)
    on_branch = world.commit(world.repo, "theirs")
    world.git("switch", "main")
    both = f"{on_main}\n{on_branch}"
    until(lambda: tip(world, mine) and mine.run(f"git rev-parse main local/{branch}").output == both)
    merged = mine.does(f"git merge -q --no-edit main local/{branch} >/dev/null; git rev-parse HEAD")
    until(lambda: tip(world, mine) == merged)


@clone_only
def test_branch_stays_put_while_the_user_rebases_it(world, box):
    mine = box()
    first = mine.does(commit("a"))
    until(lambda: tip(world, mine) == first)
    world.git("-c", "sequence.editor=sed -i s/pick/edit/", "rebase", "-i", "main", mine.session["branch"])
    mine.does(commit("b"))
    until(lambda: world.info("box")["diverged"])
    assert tip(world, mine) == first


def test_purge_keeps_the_other_branches_that_it_committed_on(world, box):
    world.git("branch", "develop")
    mine = box()
    head = mine.does(f"git switch -q develop; {commit('a')}")
    world.gr("delete", "box")
    kept = f"{mine.session['branch']}-develop"
    assert f"kept as {kept}" in world.run("purge", "box").stderr
    assert set(world.git("branch", "--format=%(refname:short)").split()) == {"main", "develop", kept}
    assert world.git("rev-parse", kept) == head


def test_the_users_git_settings_work_and_their_secrets_stay_out(world, box):
    (world.home / "hooks").mkdir()
    (hook := world.home / "check").write_text("#!/bin/sh\ntouch hooked.local\n")
    hook.chmod(0o755)
    (world.home / "hooks/pre-commit").symlink_to(hook)
    (world.home / "ignore").write_text("*.local\n")
    world.git("config", "core.excludesFile", "~/ignore")
    world.git("remote", "add", "fork", "https://me:DUMMY@example.invalid/app")
    for key, value in {
        "core.hooksPath": "~/hooks",
        "clone.defaultRemoteName": "upstream",
        "safe.bareRepository": "explicit",
        "github.token": "DUMMY",
        "sendemail.smtpPass": "DUMMY",
        "url.https://DUMMY@example.invalid/.insteadOf": "ex:",
    }.items():
        world.git("config", "--global", key, value)
    mine = box()
    head = mine.does(commit("a"))
    until(lambda: tip(world, mine) == head)
    assert mine.does("git status --porcelain --ignored") == "!! hooked.local"
    assert mine.does("git remote get-url fork") == "https://example.invalid/app"
    assert "DUMMY" not in mine.does("git config --list")


def test_partial_and_shallow_repositories(world, configure, box):
    origin = world.make_repo("origin")
    world.git("config", "uploadpack.allowFilter", "true", cwd=origin)
    world.commit(origin, "second")
    for name, option in ("partial", "--filter=blob:none"), ("shallow", "--depth=1"):
        world.git("clone", option, f"file://{origin}", world.home / name)
    world.commit(origin, "newer", "fresh\n")
    configure('read_dirs = ["~/origin"]')
    partial = box("partial", cwd=world.home / "partial")
    assert partial.does("cat newer") == "fresh"
    world.git("branch", "late", "main", cwd=world.home / "partial")
    if sys.platform == "linux":
        until(lambda: world.info("partial") and partial.can(["git rev-parse late local/main"]))
    shallow = box("shallow", cwd=world.home / "shallow")
    for name in "ab":
        world.commit(origin, name)
    shallow.does("git fetch -q --depth=1; git reset -q --hard origin/main")
    until(lambda: world.info("shallow")["diverged"])
