"""A sandboxed agent in the person's own checkout: git works there, and obeys nothing that the agent wrote."""

import json
import sys

import pytest

from graithd.workspaces.git.marked_checkouts import held_open, mark_checkout
from tests.graithd.sandbox.test_kernel import put, python
from tests.support.box import forbid_namespaces
from tests.support.waiting import until

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it needs namespaces")]
slow = pytest.mark.repositories

EVERYDAY = """
echo 1 > a; git add a; git commit -qm one; echo 2 > a; git commit -qam two; git commit -q --amend -m second
echo 3 > a; echo 4 > new; git stash -qu; git stash pop -q; git commit -qm third a; rm new
git switch -qc side HEAD~2; echo b > b; git add b; git commit -qm side; git rebase -q -
GIT_SEQUENCE_EDITOR='sed -i 2s/pick/squash/' GIT_EDITOR='sed -i s/^third/both/' \
    git rebase -qi HEAD~2 >/dev/null
git switch -q -; git merge -q --no-ff -m merged side; git branch -m side old; git branch -qd old packed
git revert --no-edit -n HEAD^2; git revert --abort; git tag v1; git reset -q --hard
git fetch -q; git switch -q topic; git cherry-pick v1~3 v1~2 >/dev/null; git status --short
"""


def script(path, text):
    put(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return path


def add_submodule(world, name):
    world.git("-c", "protocol.file.allow=always", "submodule", "add", world.make_repo(name), name)
    world.git("commit", "-m", f"Add {name}")
    return world.repo / name


@pytest.mark.parametrize(
    "kind", ["main", pytest.param("worktree", marks=slow), pytest.param("submodule", marks=slow)]
)
def test_everyday_git_works_and_the_person_sees_it_at_once(world, configure, box, kind):
    checkout = add_submodule(world, "lib") if kind == "submodule" else world.repo
    if kind == "worktree":
        world.git("worktree", "add", checkout := world.root / "linked")
    remote = world.make_repo("remote")
    world.git("branch", "topic", cwd=remote)
    world.git("remote", "add", "up", remote, cwd=checkout)
    world.git("branch", "packed", cwd=checkout)
    world.git("pack-refs", "--all", cwd=checkout)
    world.git("config", "commit.gpgsign", "true", cwd=checkout)
    configure(f"read_dirs = [{json.dumps(str(remote))}]")
    mine = box("box", "--in-place", cwd=checkout)
    assert (mine.tree, mine.session["sandbox_level"]) == (checkout, "full")
    assert mine.does(EVERYDAY.replace("fetch -q", "fetch -q up")) == ""
    assert world.git("status", "--short", "--branch", cwd=checkout) == "## topic...up/topic [ahead 2]"
    assert world.git("log", "--format=%s", "-4", "--topo-order", "v1", cwd=checkout).split() == [
        *("merged", "both", "third", "second")
    ]
    world.git("config", "--unset", "commit.gpgsign", cwd=checkout)
    theirs = world.commit(checkout, "theirs")
    world.git("gc", "--prune=now", cwd=checkout)
    assert mine.does("git status --short; git commit -q --allow-empty -m more; git rev-parse HEAD^") == theirs
    world.git("fsck", cwd=checkout)


def test_nothing_that_the_agent_writes_is_obeyed_outside(world, box):
    repo, ran = world.repo, world.root / "ran"
    add_submodule(world, "lib"), add_submodule(world, "absent")
    world.git("submodule", "deinit", "absent")
    world.git("worktree", "add", world.root / "linked")
    script(repo / "tools/hooks/pre-commit", "git add -u")
    (repo / "tools/hooks/post-commit").symlink_to(script(repo / "tools/after", "true"))
    (repo / ".githooks").symlink_to("tools/hooks")
    script(repo / "tools/clean", "cat"), put(repo / "shared.gitconfig", ""), put(repo / ".mcp.json", "{}")
    put(repo / ".graith.toml", 'setup = "true"\n')
    world.gr("trust")
    settings = {"core.hooksPath": ".githooks", "include.path": "../shared.gitconfig"}
    for key, value in (settings | {"filter.a.clean": "tools/clean %f"}).items():
        world.git("config", key, value)
    script(world.root / "clis/claude", "true")
    (repo / "bin").mkdir()
    env = {"PATH": f"{repo}/bin:{world.root}/clis:{world.env['PATH']}"}
    mine = box("box", "--in-place", env=env)
    world.git("config", "user.name", "Replaced")  # This replaces the file, which would drop a mount on it.
    put(repo / ".git/config.lock", "")

    inside = (
        "config config.lock config.worktree commondir hooks/pre-push info/attributes objects/info/alternates"
    )
    inside += " modules/lib/config modules/lib/hooks/x worktrees/linked/HEAD HEAD index MERGE_RR refs/graith"
    files = [f".git/{name}" for name in inside.split()] + ["lib/.git", "absent/.git", ".claude/settings.json"]
    files += [".githooks/pre-push", "tools/after", "tools/clean", "shared.gitconfig", ".mcp.json"]
    forged = "cp .git/index /tmp/i; sed -i s,README,.git/x, /tmp/i; cp /tmp/i .git/index.lock"
    refused = [
        *(f"echo >> {file}" for file in files),
        *(f"mv {path} moved" for path in (".git", ".git/refs", ".githooks", "tools", "lib", ".claude")),
        *("rm .git/config.lock", "rm .git/HEAD", "rm -f .git/objects/*/*", "chmod 0 .git"),
        *(
            "ln -s ../config .git/logs/link",
            "ln .git/config .git/A_B",
            "git worktree add /tmp/tree",
            "git gc",
        ),
        "echo x > .git/A_B; " + python("import os; os.rename('.git/A_B', '.git/config')"),
        "echo x > .git/HEAD.lock; mv .git/HEAD.lock .git/HEAD || ! rm .git/HEAD.lock",
        f"{forged}; mv .git/index.lock .git/index || ! rm .git/index.lock",
        "git init nested; git -C nested commit --allow-empty -m x; git add nested",
    ]
    allowed = ["echo 1 >> README; git commit -am one", "git -C lib commit --allow-empty -m one; git add lib"]
    assert mine.can(refused + allowed) == allowed
    (repo / ".git/config.lock").unlink()
    changes = ["core.fsmonitor x", "branch.main.remote ./nested", "--unset core.hooksPath", "include.path x"]
    assert mine.can([f"git config {change}" for change in changes] + ["git -C lib config alias.a b"]) == []

    # The agent may write these files, but neither git nor graith runs what they say.
    mine.does(
        f"git -C nested config core.fsmonitor 'touch {ran}'; echo 'setup = \"touch {ran}\"' > .graith.toml\n"
        f"git commit -qm two; git rebase -q -x 'touch {ran}; false' HEAD^ || test -d .git/rebase-merge\n"
        f"echo 'exec touch {ran}' >> .git/rebase-merge/git-rebase-todo\n"
        f"printf '#!/bin/sh\\ntouch {ran}' > bin/git; chmod +x bin/git"
    )
    with pytest.raises(AssertionError, match=r"(?i)no rebase in progress"):
        world.git("rebase", "--continue")
    world.git("status"), world.git("fsck")
    assert "has changed" in world.run("new", "other", "--agent", "box", "--background", env=env).stderr
    assert world.info("box")["dirty"]
    world.gr("delete", "box")
    world.git("rebase", "--force-rebase", "HEAD^")
    assert not ran.exists() and not (repo / ".claude").exists()


@slow
def test_husky_and_a_missing_include_work_and_no_object_can_be_replaced(world, box):
    hook, included = (
        script(world.repo / ".husky/_/pre-commit", "touch hooked"),
        world.repo / "local.gitconfig",
    )
    world.git("config", "core.hooksPath", ".husky/_")
    world.git("config", "include.path", "../local.gitconfig")
    mine, before = box("box", "--in-place"), hook.read_text()
    replace = "git replace HEAD:README $(echo other | git hash-object -w --stdin)"
    allowed = [
        "git commit --allow-empty -m one && test -e hooked",
        "git config core.hooksPath .husky/_ && touch .husky/_/h && echo : >> .husky/_/pre-commit",
    ]
    assert mine.can([replace, "echo >> local.gitconfig", "touch .husky/pre-push", *allowed]) == allowed
    assert hook.read_text() == before and world.git("replace") == ""
    world.gr("restart", "box")
    world.gr("delete", "box")
    assert not included.exists()


@slow
def test_a_lock_is_shared_with_the_person_and_not_left_behind(world, box):
    world.git("worktree", "add", checkout := world.root / "linked")
    mine, lock = box("box", "--in-place", cwd=checkout), world.repo / ".git/worktrees/linked/index.lock"
    lock.touch()
    assert "index.lock': File exists" in mine.run("git add README").output
    lock.unlink()
    mine.does(f": > {lock}")
    world.gr("stop", "box")
    until(lambda: not lock.exists())
    world.gr("restart", "box")
    mine.does("echo work > README")
    world.gr("fork", "box", "fork", "--background")
    assert world.git("diff", "--name-only", cwd=world.info("fork")["worktree_path"]) == "README"


@slow
def test_graith_neither_runs_nor_follows_what_the_agent_plants(world, box):
    repo, ran, secret = world.repo, world.root / "ran", put(world.home / "private/note")
    world.commit(repo, ".gitignore", ".venv\n")
    put(repo / ".venv/pyvenv.cfg", "home = /usr/bin\n"), (repo / ".venv/bin").mkdir()
    env = {"PATH": f"{repo}/.venv/bin:{world.env['PATH']}"}
    worker, mine = box("worker"), box("box", "--in-place", env=env)
    mine.does(
        f"ln -s {secret.parent} .venv/lib; git init -q nested; cd nested; git commit -q --allow-empty -m a\n"
        f"git config core.fsmonitor 'touch {ran}'; cd ..; echo more >> README"
    )
    mine.does("gr fork box fork --background; gr new reader --agent box --share-worktree box; gr diff reader")
    assert not ran.exists()
    world.git("-c", "core.fsmonitor=false", "add", "nested")  # The person makes it a submodule.
    world.git("-c", "core.fsmonitor=false", "commit", "-m", "Add nested")
    assert box("later", env=env).can([f"cat {secret}"]) == []
    assert "+more" in world.gr("diff", "box", env=env)
    assert world.info("reader")["dirty"] and world.info("box")["dirty"]
    worker.does("echo work > work; git add work; git commit -qm work")
    world.gr("merge", "worker", env=env)
    world.gr("restart", "box", env=env)
    assert (repo / "work").exists() and not ran.exists()


def test_a_file_that_is_swapped_for_a_link_is_not_read(tmp_path):
    file, secret = put(tmp_path / "checkout/a/file", "own"), put(tmp_path / "private/file")
    (git_dir := tmp_path / "checkout/.git").mkdir()
    mark_checkout(str(git_dir))
    with held_open(file, git_dir.parent) as held:
        file.parent.rename(git_dir.with_name("b"))
        file.parent.symlink_to(secret.parent)
        assert held.read_text() == "own"
    with pytest.raises(OSError, match="leads out"), held_open(file, git_dir.parent):
        pass


@slow
def test_a_checkout_that_cannot_be_protected_is_refused(world, configure):
    def refusal(**options):
        return world.run("new", "box", "--agent", "box", "--in-place", "--background", **options).stderr

    (hook := world.repo / ".git/hooks/pre-push").parent.mkdir(exist_ok=True)
    hook.symlink_to("../../missing")
    assert "one of your git hooks leads to" in refusal()
    world.git("init", world.home)
    assert "an agent in ~ could reach" in refusal(cwd=world.home)
    world.gr("daemon", "stop")
    forbid_namespaces(world)
    assert "--in-place takes a full sandbox" in refusal()
