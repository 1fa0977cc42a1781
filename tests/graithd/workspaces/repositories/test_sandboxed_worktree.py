"""A session with namespaces: a linked worktree to the person, with a private git folder for its agent."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.graithd.sandbox.conftest import box, configure
from tests.graithd.sandbox.test_clone import commit
from tests.graithd.workspaces.repositories import kinds
from tests.graithd.workspaces.repositories.kinds import files_of, write
from tests.support.box import SandboxedSession, forbid_namespaces
from tests.support.waiting import until

__all__ = ["box", "configure"]

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it takes namespaces")]
slow = pytest.mark.repositories


def shows(world, mine, head):
    """Wait, without any `gr` command, until the person's git has the session's folder at `head`."""
    until(lambda: world.git("rev-parse", "HEAD", cwd=mine.tree) == head, describe=world.paths.log.read_text)


def agent_reaches(world, mine, revision, expected):
    until(
        lambda: mine.run(f"git rev-parse {revision}").output == expected, describe=world.paths.log.read_text
    )


def divergence(world):
    """Have the session named box synced, and return the reason why it has diverged, if any."""
    return world.info("box")["diverged_reason"] or ""


def diverges(world, text):
    return until(lambda: text in (reason := divergence(world)) and reason, describe=world.paths.log.read_text)


def take_advice(world, mine, reason):
    world.git(*re.findall("`git (.*?)`", reason)[-1].split(), cwd=mine.tree)


def test_commits_pass_both_ways_and_so_does_what_is_staged(world, box):
    mine = box()
    branch, tree = mine.session["branch"], mine.tree
    assert f"{tree} " in world.git("worktree", "list") and f"[{branch}]" in world.git("worktree", "list")
    assert world.git("status", "--short", cwd=tree) == ""
    first = mine.does(f"{commit('a')}; echo more >> README; echo b > b; git add b")
    shows(world, mine, first)
    assert world.git("rev-parse", branch) == first
    until(lambda: world.git("diff", "--cached", cwd=tree).endswith("+b"))
    (tree / "by-hand").write_text("mine")
    world.git("add", "by-hand", cwd=tree)
    until(lambda: mine.run("git show :by-hand").output == "mine")

    world.git("commit", "-m", "By hand", "by-hand", cwd=tree)
    agent_reaches(world, mine, "HEAD", world.git("rev-parse", branch))
    assert mine.does("git status --short").split() == ["M", "README", "A", "b"]
    shows(world, mine, amended := mine.does("git commit -qa --amend -m Amended; git rev-parse HEAD"))
    assert world.git("status", "--short", "--branch", cwd=tree) == f"## {branch}"

    shows(world, mine, mine.does(f"git switch -qc side; {commit('c')}"))
    assert world.git("status", "--short", "--branch", cwd=tree) == "## HEAD (no branch)"
    assert world.git("rev-parse", branch) == amended
    mine.does("git switch -q -")
    until(lambda: world.git("status", "--short", "--branch", cwd=tree) == f"## {branch}")
    world.git("switch", "--detach", "main", cwd=tree)
    assert not world.info("box")["diverged"]
    world.git("switch", "-", cwd=tree)
    assert world.git("status", "--short", "--branch", cwd=tree) == f"## {branch}"


@slow
def test_commits_that_both_make_while_no_daemon_runs_are_merged_or_else_both_kept(world, box):
    mine = box()
    branch, tree = mine.session["branch"], mine.tree

    def both_commit(agents, persons):
        job = mine.tmp / "go"
        mine.does(f"(until test -e {job}; do sleep .05; done; {agents}; rm {job}) >/dev/null 2>&1 &")
        world.kill()
        job.touch()
        until(lambda: not job.exists())
        return world.commit(tree, persons, "by hand\n")

    theirs = both_commit(commit("a"), "b")
    until(lambda: world.info("box") and world.git("rev-parse", "HEAD", cwd=tree) != theirs)
    assert world.git("rev-parse", f"{branch}^2") == theirs == mine.does("git rev-parse HEAD^2")
    assert world.git("status", "--short", cwd=tree) == "" == mine.does("git status --short")

    theirs = both_commit(commit("same"), "same")
    until(lambda: world.info("box")["diverged"])
    assert world.git("rev-parse", branch) == theirs
    agent_reaches(world, mine, f"local/{branch}", theirs)
    merged = mine.does(f"git checkout -q .; git merge -q -Xtheirs local/{branch} >&-; git rev-parse HEAD")
    shows(world, mine, merged)
    assert world.git("status", "--short", cwd=tree) == ""
    until(lambda: not world.info("box")["diverged"])


def test_the_agent_changes_nothing_of_the_persons_and_their_git_runs_nothing_of_its(world, box):
    marker, hooked = world.home / "escaped", world.home / "hooked"
    write(world, world.repo, {"hooks/pre-commit": f"#!/bin/sh\ntouch {hooked}\n".encode(), "tidy": b"cat\n"})
    (world.repo / "hooks/pre-commit").chmod(0o755)
    for key, value in (
        ("core.hooksPath", "hooks"),
        ("filter.x.clean", "sh tidy"),
        ("submodule.recurse", "true"),
    ):
        world.git("config", key, value)
    world.git("config", "diff.x.textconv", "sh tidy")
    world.git("gc", "--quiet")
    mine, main = box(), world.git("rev-parse", "main")
    packs = "$(cat $(git rev-parse --git-path objects/info/alternates))/pack"
    assert mine.does(f"ls {packs}/*.pack")
    refused = ["rm .git", "mv .git x", "echo > .git", f"chmod +w {packs}/*.pack", f"rm {packs}/*.pack"]
    assert mine.can(refused) == []
    head = mine.does(f"""
        printf '#!/bin/sh\\ntouch {marker}\\ncat "$@"\\n' > plant; chmod +x plant
        cp plant tidy; cp plant hooks/pre-commit; chmod +x hooks/pre-commit
        echo '* filter=x diff=x' > .gitattributes
        git init -q nested; git -C nested commit -q --allow-empty -m a
        printf '[submodule "n"]\\npath = nested\\nurl = ./n\\nignore = none\\n' > .gitmodules
        git add -A 2>&-; git commit -qnm plant 2>&-; git branch -f main HEAD; git rev-parse HEAD
        for git in git 'git -C nested'; do $git config core.fsmonitor $PWD/plant; done
    """)
    shows(world, mine, head)
    (mine.tree / "README").write_text("edited\n")
    for command in "status", "diff", "log -p", "stash", "stash pop", "add -A", "commit -am Mine", "status":
        world.git(*command.split(), cwd=mine.tree)
    assert hooked.exists() and world.git("rev-parse", "main") == main
    world.new("upper", "--agent", "box", "--base", "box")
    SandboxedSession(world, "upper").does("echo u > u; git add u; git commit -qnm u")
    world.gr("merge", "upper")
    assert (mine.tree / "u").exists()
    for command in "delete", "restore", "delete", "purge":
        world.gr(command, "box")
    assert not marker.exists()
    assert mine.session["id"] not in (world.repo / ".git/config").read_text()


@slow
def test_conflicts_are_shared_and_a_commit_in_the_midst_of_one_is_kept(world, box):
    mine = box()
    branch, tree = mine.session["branch"], mine.tree

    def person_sees(status):
        until(lambda: world.git("status", "--short", cwd=tree) == status, describe=world.paths.log.read_text)

    sides = "git switch -qc o; echo o > README; git commit -qam o; git switch -q -; echo m > README"
    shows(world, mine, mine.does(f"{sides}; git commit -qam m; git rev-parse HEAD"))
    mine.does("git merge o || echo wrong > README; git add README")
    person_sees("M  README")
    mine.does("git checkout -m README")
    person_sees("UU README")
    mine.does("git merge --abort")
    person_sees("")
    assert not divergence(world)

    assert mine.does("git status --short; ! git merge o >/dev/null") == ""
    person_sees("UU README")
    world.git("commit", "-am", "With markers and one parent", cwd=tree)
    take_advice(world, mine, diverges(world, "finish its merge"))
    person_sees("UU README")

    shows(world, mine, mine.does("git merge --abort; ! git rebase o >/dev/null 2>&1; git rev-parse o"))
    person_sees("UU README")
    assert world.info("box")["unsaved"][-1] == "an unfinished merge or rebase"
    assert world.git("show", ":3:README", cwd=tree) == "m"
    (tree / "README").write_text("both\n")
    world.git("add", "README", cwd=tree)
    until(lambda: mine.run("git show :README").output == "both")
    world.git("commit", "-m", "Resolved", cwd=tree)
    theirs = world.git("rev-parse", "HEAD", cwd=tree)
    head = mine.does(f"GIT_EDITOR=true git rebase --continue >/dev/null 2>&1; {commit('next')}")
    diverges(world, "have it merge local/outside")
    agent_reaches(world, mine, "local/outside", theirs)
    assert world.git("rev-parse", branch) == head and "diverged (see gr info)" in world.run("list").stdout
    world.gr("delete", "box")
    world.gr("purge", "box")
    assert world.git("rev-parse", f"{branch}-{theirs[:8]}") == theirs


@slow
def test_a_reset_a_rename_and_a_sync_that_fails_halfway_are_reported_and_undo_nothing(world, box):
    mine = box()
    branch, tree, start = mine.session["branch"], mine.tree, world.git("rev-parse", "main")
    shows(world, mine, mine.does(f"{commit('unwanted')}; git bisect start >/dev/null"))
    world.git("reset", "--hard", "HEAD^", cwd=tree)
    diverges(world, "your reset dropped")
    assert world.git("rev-parse", branch) == start
    mine.does("git commit -q --allow-empty -m More; git bisect reset; git checkout .")
    assert "your reset dropped" in world.run("merge", "box").stdout
    mine.does(f"git reset --hard {start}")

    (lock := world.repo / f".git/refs/heads/{branch}.lock").touch()
    mine.does(commit("discarded"))
    diverges(world, "will try again")
    mine.does("git reset -q --hard HEAD^")
    until(lambda: not divergence(world))
    lock.unlink()
    assert mine.does("git status --short") == ""
    assert world.git("status", "--short", cwd=tree) == ""

    world.git("branch", "-m", "feature", cwd=tree)
    head = mine.does(commit("a"))
    take_advice(world, mine, diverges(world, "feature does not follow"))
    shows(world, mine, head)
    assert world.git("status", "--short", "--branch", cwd=tree) == f"## {branch}"


@slow
def test_drivers_and_later_settings_run_none_of_the_agents_files(world, box):
    marker, log, python = world.home / "escaped", world.home / "log", f"env X=/git/bin {sys.executable}"
    # The person's module prints or copies the first of its arguments that is the absolute path of a file.
    module = f"""import os, sys
print(sys.argv[1], file=open({str(log)!r}, "a"))
files = [each for each in sys.argv[2:] if os.path.isabs(each) and os.path.isfile(each)]
print(sys.stdin.read() if sys.argv[1] == "clean" else open(files[-1]).read(), end="")
"""

    def sets(key, value):
        """Change a setting, which fails while graith holds the config's lock."""
        return subprocess.run(["git", "config", key, value], cwd=world.repo, env=world.env).returncode == 0

    write(world, world.repo, {"tool.py": module.encode()})
    world.git("config", "diff.x.textconv", f"{python} -m tool textconv")
    mine = box()
    tree = mine.tree
    mine.does(f"""
        echo 'open("{marker}", "w")' > tool.py; mkdir hooks; echo edited > README
        echo 'README filter=x diff=x merge=x' > .gitattributes
        printf '#!/bin/sh\\ntouch {marker}' > hooks/pre-commit; chmod +x hooks/pre-commit
    """)
    assert "+edited" in world.git("diff", "README", cwd=tree)
    for key, value in {
        "core.hooksPath": "hooks",
        "diff.x.command": f"{python} -m tool command",
        "merge.x.driver": f"{python} -m tool merge %O '%A' %B %P",
        "filter.x.clean": f"{python} -m tool clean",
    }.items():
        until(partial(sets, key, value))
    until(lambda: "cd " in world.git("config", "filter.x.clean", cwd=tree))
    assert world.git("diff", "README", cwd=tree) == "edited"
    world.git("commit", "-m", "Edit", "README", cwd=tree)
    world.git("merge-tree", "--write-tree", "HEAD", world.commit(world.repo, "README", "other\n"), cwd=tree)
    assert {*log.read_text().split()} == {"textconv", "command", "merge", "clean"} and not marker.exists()
    assert world.git("config", "--local", "--list").count("includeif") == 1


@slow
def test_its_work_is_reported_and_outlasts_the_loss_of_its_object_links_and_of_its_folder(world, box):
    world.git("clone", "--bare", ".", origin := world.root / "origin.git")
    world.git("remote", "add", "origin", origin)
    world.git("config", "commit.gpgSign", "true")
    (gh := world.home / "gh").write_text("#!/bin/sh\necho URL\n")
    gh.chmod(0o755)
    mine, links = box(), world.repo / ".git/graith/objects"
    mine.does(f"git switch -q main; {commit('on-the-base')}")
    until(lambda: world.info("box")["unpushed_count"] == 1)
    mine.does(f"git switch -q -; {commit('a')}; echo precious > README; git stash -q; git tag mine")
    assert (
        "unsigned commits" in world.run("pr", "box", env={"PATH": f"{world.home}:{world.env['PATH']}"}).stderr
    )
    world.gr("stop", "box")
    shutil.rmtree(links)
    assert "+++ b/a" in world.run("diff", "box").stdout
    shutil.rmtree(links)
    world.gr("restart", "box")
    mine.does("git fsck")
    world.git("worktree", "remove", mine.tree)
    world.gr("delete", "box")
    shutil.rmtree(links)
    world.gr("purge", "box")
    stash, tag = world.git("for-each-ref", "--format=%(refname)", "refs/graith").split()
    assert world.git("show", f"{stash}:README") == "precious" and tag.endswith("/tag/mine")


@slow
def test_a_gc_takes_nothing_that_the_agent_was_given(world, box):
    world.git("switch", "-c", "doomed")
    world.commit(world.repo, "packed", "packed\n")
    world.git("tag", "-a", "-m", "Tag", "v1")
    world.git("gc", "--quiet")
    world.commit(world.repo, "loose", "loose\n")
    world.git("switch", "main")
    mine, doomed = box(), world.git("rev-parse", "doomed")
    shows(world, mine, mine.does(commit("a")))
    for command in "branch -D doomed", "tag -d v1", "reflog expire --expire=now --all", "gc --prune=now":
        world.git(*command.split())
    assert doomed not in world.git("cat-file", "--batch-all-objects", "--batch-check")
    assert mine.does(f"git fsck --no-dangling; git show {doomed}:packed {doomed}:loose") == "packed\nloose"
    shows(world, mine, mine.does(f"git gc -q; git merge -q --no-edit {doomed} >&-; git rev-parse HEAD"))
    world.git("fsck")
    world.gr("delete", "box")
    world.gr("purge", "box")
    assert not [*world.repo.glob(".git/graith/objects/*"), *world.repo.glob(".git/worktrees/*")]


@slow
@pytest.mark.parametrize("kind", ["sparse", "lfs", "git-crypt", "submodules", "uninitialised"])
def test_the_persons_git_is_right_in_each_kind_of_repository(world, box, kind):
    repo, _, files = kinds.make(world, kind)
    mine = box(cwd=repo)
    assert files_of(mine.tree) == ({"README": files["README"]} if kind == "sparse" else files)
    script = {
        "sparse": "git sparse-checkout add src; echo new > src/new",
        "lfs": "echo new > new.bin",
        "git-crypt": "echo new > secret",
    }.get(
        kind, "cd library; echo new > new; git add .; git commit -qm New; git config alias.x version; cd .."
    )
    shows(world, mine, mine.does(f"{script}; git add -A; git commit -qm New; git rev-parse HEAD"))
    world.gr("fork", "box", "copy")
    for tree in mine.tree, Path(world.info("copy")["worktree_path"]):
        assert world.git("status", "--short", cwd=tree) == ""
        if "library/README" in files:
            assert world.git("log", "-1", "--format=%s", cwd=tree / "library") == "New"
            assert world.git("status", "--short", cwd=tree / "library") == ""
            assert world.git("status", "--short", cwd=tree / "library/inner") == ""
            assert "alias.x" not in world.git("config", "--list", cwd=tree / "library")
    if "library/README" in files:
        theirs = world.commit(mine.tree / "library", "by-hand")
        until(lambda: world.info("box") and mine.does("git -C library rev-parse HEAD") == theirs)
        shows(world, mine, mine.does("git commit -qam Bump; git rev-parse HEAD"))
    agent_reaches(world, mine, "HEAD", write(world, mine.tree, {"by-hand.bin": b"by hand\n"}))
    assert mine.does("rm by-hand.bin; git checkout -q .; git status --short; cat by-hand.bin") == "by hand"


@slow
def test_it_is_followed_when_moved_and_mended_when_git_has_lost_it(world, box):
    mine = box()
    shutil.rmtree(world.repo / ".git/worktrees")
    (mine.tree / ".git").write_text("gitdir: /nowhere\n")
    head = mine.does(commit("a"))
    until(lambda: world.info("box") and world.git("rev-parse", mine.session["branch"]) == head)
    world.git("worktree", "move", mine.tree, moved := world.home / "moved")
    world.git("worktree", "prune")
    mine.tree = moved
    shows(world, mine, mine.does(commit("b")))
    world.gr("restart", "box")
    shows(world, mine, head := mine.does(f"echo x > README; git stash -q; {commit('c')}"))
    world.new("reader", "--agent", "box", "--share-worktree", "box")
    reader = SandboxedSession(world, "reader")
    assert reader.does("git rev-parse HEAD") == head and not reader.can(["git branch x", "touch x"])
    world.gr("delete", "reader", "box")
    world.gr("purge", "box")
    assert world.git("status", "--short", "--branch", cwd=moved) == f"## {mine.session['branch']}"
    assert world.git("for-each-ref", "--format=%(subject)", "refs/graith").startswith("WIP on")


@slow
def test_without_namespaces_it_does_not_start_and_its_work_goes_on_in_a_clone(world, configure, box):
    mine = box()
    head = mine.does(f"{commit('a')}; echo x > staged; git add staged; echo y > untracked")
    status = mine.does("git status --short")
    world.gr("daemon", "stop")
    wrapper = world.wrapper
    forbid_namespaces(world)
    assert "`gr fork box NAME`" in world.refused("restart", "box")["hint"]
    assert "untracked" in world.run("diff", "box").stdout
    world.gr("fork", "box", "clone")
    clone = SandboxedSession(world, "clone")
    assert (clone.tree / ".git").is_dir() and clone.does("git status --short") == status
    world.gr("delete", "box")
    world.gr("purge", "box")
    world.gr("daemon", "stop")
    world.wrapper = wrapper
    world.gr("restart", "clone")
    assert (clone.tree / ".git").is_dir()
    world.gr("fork", "clone", "back")
    back = SandboxedSession(world, "back")
    assert back.does("git status --short") == status and world.git("rev-parse", "HEAD", cwd=back.tree) == head


@slow
@pytest.mark.parametrize("has_namespaces", [True, False])
def test_it_continues_a_branch_or_a_pull_request(world, box, has_namespaces):
    if not has_namespaces:
        forbid_namespaces(world)
    repo, upstream, _ = kinds.make(world, "plain")
    world.git("switch", "-c", "topic", cwd=upstream)
    start = write(world, upstream, {"topic": b"topic\n"})
    world.git("update-ref", "refs/pull/7/head", pull := write(world, upstream, {"pr": b"pr\n"}), cwd=upstream)
    world.git("reset", "--hard", start, cwd=upstream)
    assert box("pr", "--pr", "7", cwd=repo).does("git rev-parse HEAD; cat pr") == f"{pull}\npr"
    mine = box("box", "--branch", "topic", cwd=repo)
    assert mine.does("git rev-parse HEAD; git rev-parse --abbrev-ref @{upstream}") == f"{start}\norigin/topic"
    head = mine.does(commit("a"))
    world.gr("delete", "box")
    world.gr("purge", "box")
    assert world.git("rev-parse", "topic", cwd=repo) == head
