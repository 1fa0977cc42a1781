"""A trial's checkout, made and moved with no daemon, in a real sandbox or in none."""

import asyncio
import shutil
from datetime import UTC, datetime

import pytest

from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.settings import SandboxSettings
from graithd.state.records import Record
from graithd.state.session_sandbox import SessionSandbox
from graithd.workspaces.git.object_store import make_store, with_store
from graithd.workspaces.git.repository import discover
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.trials.trial_checkout import TRIAL_BRANCH, TrialCheckout
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from tests.graithd.workspaces.repositories import kinds
from tests.graithd.workspaces.repositories.kinds import files_of, write

pytestmark = [pytest.mark.repositories, pytest.mark.nono]


class TrialFixture:
    def __init__(self, world, path, sandboxed):
        self.world, self.tree = world, world.paths.trials / "trial"
        self.git = self.tree_git = GitRunner(world.env)
        self.repo = asyncio.run(discover(self.git, str(path)))
        if sandboxed:
            workspace = Workspace("worktree", str(self.tree), self.repo, TRIAL_BRANCH, clone=True)
            names = dict.fromkeys(["id", "name", "agent", "agent_session_id"], "trial")
            record = Record(
                **names,
                workspace=workspace,
                sandbox=SandboxSettings(backend="nono"),
                created_at=datetime.now(UTC),
            )
            sandbox = SessionSandbox(world.paths, ProtectedPaths(world.paths, world.config), record)
            asyncio.run(sandbox.prepare(self.git))
            self.tree_git = sandbox.git(self.git, writing=True)

    def make(self, commit, store=None):
        shutil.rmtree(self.tree, ignore_errors=True)
        return asyncio.run(self._checkout(store).make(commit))

    def move(self, commit, store=None):
        asyncio.run(self._checkout(store).move(commit))

    def _checkout(self, store):
        git = with_store(self.git, store, self.repo.git_dir) if store else self.git
        return TrialCheckout(git, self.tree_git, self.repo, self.tree, lambda _: None, store)

    def git_output(self, *args):
        return asyncio.run(self.tree_git.run(self.tree, *args))

    def commit_in_store(self, parent, name, content):
        """Make a commit that adds a file and exists only in a temporary store. Return it and the store."""
        store = make_store(self.world.root / "stores")
        git = with_store(self.git, store, self.repo.git_dir).with_index(store / "index")
        git = git.with_config({"lfs.storage": str(store / "lfs")})

        async def commit(folder):
            blob = await git.pipe(folder, "hash-object", "-w", "--stdin", f"--path={name}", input=content)
            await git.run(folder, "read-tree", parent)
            await git.run(
                folder, "update-index", "--add", "--cacheinfo", f"100644,{blob.decode().strip()},{name}"
            )
            tree = await git.run(folder, "write-tree", "--missing-ok")
            return await git.run(folder, "commit-tree", "-m", name, "-p", parent, tree)

        return asyncio.run(commit(self.repo.path)), store


@pytest.fixture(autouse=True)
def own_home(world, monkeypatch):
    for name in "HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, world.env[name])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


PLAIN = "plain", "sparse", "shallow", "blobless", "nested", "autocrlf", "git-crypt", "bare", "sha256"


@pytest.mark.parametrize(
    ("kind", "sandboxed"),
    [(kind, True) for kind in [*PLAIN, "borrowing", "lfs-skipped", "lfs", "submodules", "fork"]]
    + [(kind, False) for kind in ("blobless", "lfs", "submodules", "uninitialised")],
)
def test_a_trial_is_whole_in_every_kind_of_repository(world, kind, sandboxed):
    repo, _, files = kinds.make(world, kind)
    trial = TrialFixture(world, repo, sandboxed)
    first, first_store = trial.commit_in_store("main", "first.bin", b"\0first")
    second, second_store = trial.commit_in_store("main", "second.bin", b"\0second")
    before = contents(repo)
    assert trial.make(first, first_store) == []
    shutil.rmtree(first_store)
    assert files_of(trial.tree) == files | {"first.bin": b"\0first"}
    assert trial.git_output("describe").startswith("v1-1-")
    if kind != "bare":
        remote = "upstream" if kind == "fork" else "origin"
        assert trial.git_output("rev-parse", f"{remote}/main", remote) == trial.git_output(
            "rev-parse", "HEAD^", "HEAD^"
        )
    assert kind == "blobless" or not [*trial.tree.glob(".git/objects/pack/*.pack")][1:]
    if kind not in ("blobless", "lfs-skipped"):  # These kinds keep what they download from their remote.
        assert contents(repo) == before

    world.git("tag", "v2", "main", cwd=repo)
    world.git("tag", "-d", "v1", cwd=repo)
    (trial.tree / "installed").write_bytes(b"")
    written = (trial.tree / "README").stat().st_mtime_ns
    trial.move(second, second_store)
    shutil.rmtree(second_store)
    assert files_of(trial.tree) == files | {"second.bin": b"\0second", "installed": b""}
    assert (trial.git_output("tag"), (trial.tree / "README").stat().st_mtime_ns) == ("v2", written)
    world.git("fsck", cwd=trial.tree)


def test_a_move_that_could_differ_from_a_new_checkout_is_refused(world):
    trial, start = (
        TrialFixture(world, world.repo, False),
        write(world, world.repo, {".gitignore": b"built\n"}),
    )
    trial.make(start)
    (trial.tree / "built").write_text("setup's")
    for name, cause in ("built", "overwritten"), ("a/.gitattributes", "attributes"):
        with pytest.raises(GraithError, match=cause):
            trial.move(*trial.commit_in_store(start, name, b"* text\n"))
    assert (trial.tree / "built").read_text() == "setup's"
    (trial.tree / "README").write_text("edited")
    trial.move(*trial.commit_in_store(start, "other", b""))
    assert (trial.tree / "README").read_text() == "edited"
    (trial.tree / "README").unlink()
    with pytest.raises(GraithError, match="setup has changed 'README'"):
        trial.move(*trial.commit_in_store(start, "README", b"new"))
    world.git("config", "core.autocrlf", "true")
    with pytest.raises(GraithError, match="settings have changed"):
        trial.move(start)


def test_what_a_trial_cannot_have_is_an_error_that_names_it(world):
    trial = TrialFixture(world, world.repo, True)
    kinds.use_lfs(world, world.repo)
    pointer = world.git("show", "HEAD:big.bin").encode() + b"\n"
    shutil.rmtree(world.repo / ".git/lfs")
    with pytest.raises(GraithError, match=r"LFS content of big\.bin is missing"):
        trial.make("main")
    world.git("rm", "-f", "big.bin")
    trial.make(write(world, world.repo, {"example.txt": pointer}))
    assert (trial.tree / "example.txt").read_bytes() == pointer

    world.make_repo("library")
    kinds.add_submodule(world, world.repo, "library")
    world.git("switch", "-c", "work")
    for path, cause in ("library", "library could not be fetched"), ("a", "no entry"):
        world.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{path}")
        with pytest.raises(GraithError, match=cause):
            trial.make(world.git("commit-tree", "-m", "Pin", "-p", "HEAD", world.git("write-tree")))


def test_a_commit_cannot_take_another_repository_of_the_persons_for_its_submodule(world):
    private = world.make_repo("app/private")
    world.git("switch", "-c", "work")
    world.git(
        "update-index",
        "--add",
        "--cacheinfo",
        f"160000,{world.git('rev-parse', 'HEAD', cwd=private)},private",
    )
    entry = b'[submodule "%s"]\npath = private\nurl = ./private\n'
    commits = [write(world, world.repo, {".gitmodules": entry % name}) for name in (b"private", b"../..")]
    world.git("switch", "main")
    for commit, cause in zip(
        commits, ["URL is not one that your checkout has", "does not allow"], strict=True
    ):
        with pytest.raises(GraithError, match=cause):
            TrialFixture(world, world.repo, True).make(commit)


def test_a_submodule_that_the_person_has_turned_off_is_left_out(world):
    repo, _, files = kinds.make(world, "uninitialised")
    shutil.rmtree(world.home / "library")
    trial = TrialFixture(world, repo, False)
    with pytest.raises(GraithError, match="library could not be fetched"):
        trial.make("main")
    world.git("config", "submodule.library.active", "false", cwd=repo)
    trial.make("main")
    assert set(files_of(trial.tree)) == {name for name in files if not name.startswith("library/")}


@pytest.mark.parametrize("sandboxed", [False, True])
def test_settings_and_odd_names_reach_a_trial(world, sandboxed):
    (world.home / "work").write_text('[filter "upper"]\nsmudge = tr a-z A-Z\nclean = tr A-Z a-z\n')
    world.git("config", "--global", f"includeIf.gitdir:{world.repo}/.path", world.home / "work")
    (world.repo / ".git/info/attributes").write_text("README filter=upper\n")
    kinds.use_lfs(world, world.repo, odd := "caf\udce9 [1].bin")
    kinds.add_submodule(world, world.repo, "third party/*lib", world.make_repo("library"))
    trial = TrialFixture(world, world.repo, sandboxed)
    trial.make("main")
    files = files_of(trial.tree)
    assert (files["README"], files[odd], files["third party/*lib/README"]) == (
        b"TEXT\n",
        kinds.BIG,
        b"text\n",
    )
    assert trial.git_output("status", "--porcelain") == ""
