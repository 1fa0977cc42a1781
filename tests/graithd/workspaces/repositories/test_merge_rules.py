"""A merge takes all of the work, leaves no stray objects, and obeys the user's hooks and signing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agent_side import agents_git_dir
from tests.support.team import statuses
from tests.support.waiting import alive, until

pytestmark = pytest.mark.repositories


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def sign_with_ssh(world):
    key = world.home / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True, env=world.env)
    (world.home / "signers").write_text(f"tester@example.com {key.with_suffix('.pub').read_text()}")
    settings = {
        "gpg.format": "ssh",
        "user.signingKey": key,
        "gpg.ssh.allowedSignersFile": world.home / "signers",
    }
    for name, value in (settings | {"commit.gpgSign": "true"}).items():
        world.git("config", name, value)


def test_files_outside_a_sparse_cone_and_with_crlf_are_seen_and_merged(world, sandboxed, team):
    for folder in "in", "out":
        (world.repo / folder).mkdir()
        world.commit(world.repo, f"{folder}/old")
    world.git("sparse-checkout", "set", "in")
    world.git("config", "core.autocrlf", "input")
    world.git("config", "core.safecrlf", "true")
    team.start("a", "b")
    for name, tree in team.trees.items():
        (tree / "new").mkdir()
        (tree / "new/dos").write_bytes(name.encode() + b"\r\n")
    (team.trees["a"] / "in/old").write_text("edited\n")
    assert [each["path"] for each in world.json("diff", "a")["files"]] == ["in/old", "new/dos"]
    assert world.json("conflicts")["conflicts"] == [{"sessions": ["a", "b"], "files": ["new/dos"]}]
    assert team.merge("a", "--commit", "--delete")["a"]["deleted"]
    assert world.git("ls-tree", "-r", "--name-only", "main").split() == [
        *("README", "in/old", "new/dos", "out/old", "shared")
    ]
    assert world.git("log", "-1", "--format=%s") == "a: add new/dos; change in/old"


def test_hidden_edits_are_shown_and_keep_a_session(world, sandboxed, team):
    world.git("config", "--global", "protocol.file.allow", "always")
    world.git("submodule", "add", world.make_repo("library"), "library")
    world.git("config", "-f", ".gitmodules", "submodule.library.ignore", "dirty")
    world.git("commit", "-am", "Add a library")
    team.start("submodule", "assumed", "nested")
    for name, tree in team.trees.items():
        world.commit(tree, name)
    (team.trees["submodule"] / "library/README").write_text("edited\n")
    world.git("update-index", "--assume-unchanged", "README", cwd=team.trees["assumed"])
    (team.trees["assumed"] / "README").write_text("edited\n")
    world.git("init", "inner", cwd=team.trees["nested"])
    (team.trees["nested"] / "inner/file").write_text("edited\n")
    for name, path in {"submodule": "library/README", "assumed": "README", "nested": "inner/file"}.items():
        diff = world.json("diff", name)
        assert path in [each["path"] for each in diff["files"]] and f"+++ b/{path}\n" in diff["patch"]
    assert set(statuses(team.merge(*team.trees, "--delete")).values()) == {"refused"}
    results = team.merge(*team.trees, "--commit", "--delete")
    assert "submodule library" in results["submodule"]["message"] and "inner" in results["nested"]["message"]
    assert (world.repo / "README").read_text() == "edited\n" and set(world.sessions()) == {
        "submodule",
        "nested",
    }


def test_a_staged_version_stays_reachable(world, sandboxed, team):
    team.start("a")
    tree = team.trees["a"]
    team.change("a", 1, "staged", commit=False)
    world.git("add", "shared", cwd=tree)
    blob = world.git("rev-parse", ":shared", cwd=tree)
    team.change("a", 1, "later", commit=False)
    assert "stay in its reflog" in world.run("merge", "a", "--commit").stderr
    world.git("gc", "--prune=now", cwd=tree)
    assert world.git("cat-file", "blob", blob, cwd=tree).startswith("staged")
    assert (
        blob not in world.git("rev-list", "--objects", "main") and world.git("status", "-s", cwd=tree) == ""
    )


def test_uncommitted_work_adds_no_weight(world, sandboxed, team):
    world.git("lfs", "install")
    world.git("lfs", "track", "*.bin")
    world.git("add", ".gitattributes")
    world.commit(world.repo, "tracked.bin", "x" * (1 << 20))
    team.trust('check = "test -s large -a -s large.bin; false"')
    team.start("a", "b")
    git_dirs = [world.repo / ".git", *([agents_git_dir(world, team.trees["a"])] if sandboxed else [])]
    before = sum(map(size_of, git_dirs))
    for _ in range(2):
        for name, size in {"large": 5 << 20, "large.bin": 5 << 20, "tracked.bin": 1 << 20}.items():
            (team.trees["a"] / name).write_bytes(os.urandom(size))
        (team.trees["b"] / "large").write_bytes(os.urandom(5 << 20))
        assert world.json("conflicts")["conflicts"] == [{"sessions": ["a", "b"], "files": ["large"]}]
        assert len(world.json("diff", "a", "--stat")["files"]) == 3
    assert world.json("compare", "a")["sessions"][0]["check"] == "failed"
    assert statuses(team.merge("a", "--commit")) == {"a": "check_failed"}
    assert sum(map(size_of, git_dirs)) < before + 100_000
    until(lambda: size_of(world.paths.stores) < 2 << 20)

    team.trust('check = "test $(wc -c < large.bin) -gt 5000000"')
    content = (team.trees["a"] / "large.bin").read_bytes()
    assert team.merge("a", "--commit", "--delete")["a"]["deleted"]
    world.gr("delete", "b")
    world.gr("purge", "a")
    assert (world.repo / "large.bin").read_bytes() == content and "OK" in world.git("lfs", "fsck")
    until(lambda: not [*world.paths.stores.iterdir()])


def test_a_commit_passes_the_hooks_and_is_signed(world, sandboxed, team):
    sign_with_ssh(world)
    outside, hooks = world.home / "outside", world.repo / ".git/hooks"
    script(
        hooks / "pre-commit",
        f"""touch {outside}; git stash store $(git stash create)
        git diff --cached --name-only | grep -x .env && echo no secrets && exit 1
        echo formatted >> code; git add code""",
    )
    script(hooks / "commit-msg", 'grep -q "^Merge a" $1 && exit 1; echo "Ticket: 7" >> $1')
    team.start("a")
    tree = team.trees["a"]
    for name in ".env", "code":
        (tree / name).write_text(f"content of {name}\n")
    refused = team.merge("a", "--commit")["a"]
    assert "the pre-commit hook refused" in refused["message"] and "no secrets" in refused["output"]
    assert world.git("status", "-s", cwd=tree) == "?? .env\n?? code" and outside.exists() != sandboxed
    assert world.git("hash-object", tree / ".env") not in world.git(
        "cat-file", "--batch-all-objects", "--batch-check"
    )

    (tree / ".env").unlink()
    team.merge("a", "--commit")
    assert world.git("log", "-1", "--format=%G? %an %B") == "G Tester a: add code\n\n- add code\nTicket: 7"
    assert (world.repo / "code").read_text() == "content of code\nformatted\n"
    assert world.git("status", "-s", cwd=tree) == world.git("stash", "list", cwd=tree) == ""

    world.git("commit", "--allow-empty", "--no-gpg-sign", "-nm", "Unsigned", cwd=tree)
    (tree / "more").touch()
    world.git("add", "more", cwd=tree)
    world.git("commit", "--no-gpg-sign", "-nm", "More", cwd=tree)
    team.merge("a")
    if sandboxed:  # Each commit lands signed, and only once, however the session goes on.
        for name, command in ("then", "info"), ("last", "sync"):
            world.gr("stop", "a")
            world.gr(command, "a")
            (tree / name).touch()
            world.git("add", name, cwd=tree)
            world.git("commit", "--no-gpg-sign", "-nm", name, cwd=tree)
            assert statuses(team.merge("a")) == {"a": "merged"}
        assert world.git("log", "-4", "--format=%G? %s") == "G last\nG then\nG More\nG Unsigned"
    else:
        assert world.git("log", "-1", "--format=%G? %s").startswith("G Merge branch '")
    world.git("fsck")


def test_a_hook_that_an_agent_has_merged_is_not_run(world, sandboxed, team):
    team.add_origin()
    world.git("config", "core.hooksPath", ".githooks")
    team.start("a", "b")
    for name, hook in ("a", "reference-transaction"), ("b", "pre-push"):
        script(team.trees[name] / ".githooks" / hook, f"touch ~/{hook}")
        world.git("add", ".", cwd=team.trees[name])
        world.git("-c", "core.hooksPath=/dev/null", "commit", "-m", "Add a hook", cwd=team.trees[name])
    assert team.merge("a", "--delete")["a"]["deleted"]
    assert team.merge("b", "--push")["b"]["pushed"] == (world.home / "pre-push").exists() != sandboxed
    world.gr("purge", "a")
    assert not (world.home / "reference-transaction").exists()


def test_a_refused_push_is_shown_and_keeps_the_session(world, team):
    team.add_origin()
    script(world.repo / ".git/hooks/pre-push", "echo main is frozen; exit 1")
    team.start("a")
    team.change("a", 1, "mine")
    done = world.run("merge", "a", "--push", "--delete")
    assert done.returncode == 1 and "not pushed" in done.stdout and "  main is frozen" in done.stdout
    (world.repo / ".git/hooks/pre-push").unlink()
    again = team.merge("a", "--push", "--delete")["a"]
    assert (again["status"], again["pushed"], again["deleted"]) == ("nothing", True, True)


def test_a_signing_program_that_hangs_holds_up_only_its_merge(world, team):
    team.start("a", "b")
    team.change("a", 1, "mine")
    script(world.home / "sign", "echo $$ > ~/pid; exec sleep 300")
    world.git("config", "commit.gpgSign", "true")
    world.git("config", "gpg.program", world.home / "sign")
    before, merging = world.git("rev-parse", "main"), world.start("merge", "a", "--squash")
    until(lambda: "Waiting for the signing program" in world.gr("queue"))
    world.new("c")
    world.gr("stop", "a")
    world.gr("delete", "b")
    merging.send_signal(signal.SIGINT)
    assert merging.wait(30) == 130 and not alive(int((world.home / "pid").read_text()))
    assert world.git("rev-parse", "main") == before and world.json("queue")["queue"] == []


FULL_DISK = """
import asyncio, os, subprocess, sys
from pathlib import Path
from graithd.workspaces.merging.fast_forward import fast_forward
from graithd.workspaces.git.runner import GitRunner
from protocol.errors import GraithError

source, disk, new = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk], check=True)
subprocess.run(["git", "clone", "-q", "--shared", source, disk], check=True)

def state():
    paths = [path for path in Path(disk).rglob("*") if ".git" not in path.parts]
    files = {path: path.is_file() and path.read_bytes() for path in paths}
    return files, subprocess.check_output(["git", "-C", disk, "status", "--porcelain=v2", "--branch"])

before = state()
try:
    asyncio.run(fast_forward(GitRunner(dict(os.environ)), disk, new, print))
except GraithError as error:
    print(error, state() == before)
"""


def test_a_disk_that_fills_leaves_the_checkout_untouched(world, team):
    world.git("switch", "-c", "large")
    team.change("user", 1, "changed")
    world.git("rm", "README")
    (world.repo / "a").mkdir()
    for name in "a/one", "a/two", "y", "z":
        new = world.commit(world.repo, name, "x" * (1 << 20))
    world.git("switch", "main")
    (disk := world.root / "disk").mkdir()
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        sys.executable,
        "-c",
        FULL_DISK,
        world.repo,
        disk,
        new,
    ]
    done = subprocess.run(command, env=world.env, capture_output=True, text=True)
    assert "could not be fast-forwarded (unable to write file" in done.stdout, done
    assert done.stdout.endswith(" True\n"), done


def test_a_hook_that_stashes_as_lint_staged_does_can_format_a_commit(world, sandboxed, team):
    (hook := world.repo / ".git/hooks/pre-commit").write_text(
        "#!/bin/sh -e\nunset GIT_DIR GIT_WORK_TREE\n"
        'git stash store -m backup "$(git stash create)"\necho formatted > new\ngit add new\n'
    )
    hook.chmod(0o755)
    team.start("a")
    (team.trees["a"] / "new").write_text("untidy\n")
    assert team.merge("a", "--commit")["a"]["message"] == ""
    assert (world.repo / "new").read_text() == "formatted\n"
    assert world.git("stash", "list") == world.git("stash", "list", cwd=team.trees["a"]) == ""
    assert world.git("status", "--porcelain", cwd=team.trees["a"]) == ""


def test_a_refused_message_says_the_way_on(world, team):
    team.start("a")
    world.commit(team.trees["a"], "mine")
    world.commit(world.repo, "theirs")
    script(world.repo / ".git/hooks/commit-msg", "grep -q JIRA $1 || { echo name a ticket; exit 1; }")
    assert "(name a ticket): have it merge `main` itself" in world.refused("sync", "a")["text"]
    (team.trees["a"] / "more").touch()
    assert "with -m" in team.merge("a", "--commit")["a"]["message"]
    assert statuses(team.merge("a", "--commit", "-m", "JIRA-1")) == {"a": "merged"}
