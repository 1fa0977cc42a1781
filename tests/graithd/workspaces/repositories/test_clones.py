"""A sandboxed session's git folder in each kind of repository, and what travels to and from it."""

import hashlib
from pathlib import Path

import pytest

from tests.graithd.sandbox.conftest import box, configure, no_namespaces
from tests.graithd.workspaces.repositories import kinds
from tests.graithd.workspaces.repositories.kinds import files_of, write
from tests.support.box import forbid_namespaces
from tests.support.waiting import until

__all__ = ["box", "configure", "no_namespaces"]

pytestmark = [pytest.mark.repositories, pytest.mark.nono]


def lfs_objects(git_dir):
    return {path.name for path in Path(git_dir).glob("lfs/objects/*/*/*")}


def oid(content):
    return hashlib.sha256(content).hexdigest()


def wait_for_branch(world, repo, session, commit):
    listing = "for-each-ref", "--format=%(objectname)", f"refs/heads/{session.session['branch']}"
    until(lambda: world.info(session.name) and world.git(*listing, cwd=repo) == commit)


def wait_for_base(world, session, commit):
    def arrived():
        return world.info(session.name) and session.does("git rev-parse main") == commit

    until(arrived, describe=world.paths.log.read_text)


@pytest.mark.parametrize(
    "case", ["shallow", "blobless", "blobless clone", "git-crypt", "fork", "bare", "sha256", "borrowing"]
)
def test_it_is_whole_and_follows_its_base(world, box, case):
    kind, _, is_clone = case.partition(" ")
    if is_clone:
        forbid_namespaces(world)
    repo, upstream, files = kinds.make(world, kind)
    mine = box(cwd=repo)
    if kind == "blobless" and not is_clone:
        mine.does("git sparse-checkout disable")
    assert files_of(mine.tree) == files
    assert mine.does("git describe; git status --porcelain") == "v1"
    head = mine.does("echo mine >> src/app; git commit -qam Mine; git rev-parse HEAD")
    wait_for_branch(world, repo, mine, head)

    write(world, upstream, {"tests/test": b"passing\n"})
    base = write(world, upstream, {"tests/test": b"newer\n"})
    world.git("tag", "-a", "-m", "Second", "v2", cwd=upstream)
    if kind == "bare":
        world.git("fetch", "origin", "main:main", cwd=repo)
    else:
        world.git("pull", cwd=repo)
    wait_for_base(world, mine, base)
    if kind != "bare":
        assert mine.does("git rev-parse main@{upstream}") == base
    head = mine.does("git rebase -q main; git rev-parse HEAD")
    assert files_of(mine.tree) == files | {"tests/test": b"newer\n", "src/app": b"app\nmine\n"}
    assert mine.does("git describe").startswith("v2-1-")
    wait_for_branch(world, repo, mine, head)
    world.git("fsck", cwd=repo)


def test_a_base_that_is_fetched_shallow_again_or_rewritten_reaches_the_clone(world, box):
    repo, upstream, _ = kinds.make(world, "shallow")
    mine = box(cwd=repo)
    for text in b"one\n", b"two\n":
        base = write(world, upstream, {"README": text})
    world.git("fetch", "--depth=1", cwd=repo)
    world.git("reset", "--hard", "origin/main", cwd=repo)
    wait_for_base(world, mine, base)
    head = mine.does("git reset -q --hard main; git commit -q --allow-empty -m Mine; git rev-parse HEAD")
    wait_for_branch(world, repo, mine, head)

    own = mine.does(
        "git switch -q main; git commit -q --allow-empty -m Own; git switch -q -; git rev-parse main"
    )
    newer = write(world, repo, {"README": b"three\n"})
    until(lambda: world.info("box") and mine.run(f"git cat-file -e {newer}").code == 0)
    assert mine.does("git rev-parse main") == own


def test_lfs_content_travels_with_commits_and_only_with_them(world, no_namespaces, box):
    repo, _, files = kinds.make(world, "lfs")
    mine, secret = box(cwd=repo), world.home / "secret"
    assert files_of(mine.tree) == files
    secret.write_bytes(b"linked\n")
    linked, forged = (f"{x[:2]}/{x[2:4]}/{x}" for x in map(oid, [b"linked\n", b"forged\n"]))
    head = mine.does(f"""
        git switch -q --detach
        for name in good linked forged; do echo $name > $name.bin; done; git add .; git commit -qm Add
        ln -sf {secret} .git/lfs/objects/{linked}
        rm linked.bin forged.bin; echo FORGED > .git/lfs/objects/{forged}
        echo staged > staged.bin; git add staged.bin
        git switch -qC {mine.session["branch"]}; git rev-parse HEAD
    """)
    wait_for_branch(world, repo, mine, head)
    assert lfs_objects(repo / ".git") == {oid(kinds.BIG), oid(b"good\n")}

    wait_for_base(world, mine, write(world, repo, {"theirs.bin": b"theirs\n"}))
    assert mine.does("git checkout -q main -- theirs.bin; cat theirs.bin") == "theirs"


def test_lfs_files_that_are_nowhere_stay_pointers_in_a_session_with_a_warning(world, configure):
    kinds.use_lfs(world, world.repo)
    write(world, world.repo, {"lost.bin": b"lost\n"})
    next(world.repo.glob(".git/lfs/objects/*/*/" + oid(b"lost\n"))).unlink()
    assert "LFS content of lost.bin is missing" in world.run("new", "a").stderr
    tree = Path(world.info("a")["worktree_path"])
    assert (tree / "big.bin").read_bytes() == kinds.BIG
    assert (tree / "lost.bin").read_text().startswith("version ")
    assert not world.info("a")["dirty"]


def test_submodule_commits_travel_with_commits_and_only_with_them(world, box):
    repo, _, files = kinds.make(world, "submodules")
    mine, library = box(cwd=repo), repo / "library"
    assert files_of(mine.tree) == files
    unpinned, head = mine.does("""
        cd library/inner; git commit -q --allow-empty -m Inner
        cd ..; echo deep > deep.bin; git add .; git commit -qm Library
        cd ..; git add library; git -C library commit -q --allow-empty -m Unpinned
        git -C library rev-parse HEAD; git commit -qm Bump; git rev-parse HEAD
    """).split()
    wait_for_branch(world, repo, mine, head)
    for each in library, library / "inner":
        world.git("gc", "--prune=now", cwd=each)
    assert unpinned not in world.git("cat-file", "--batch-all-objects", "--batch-check", cwd=library)
    world.git("switch", "--detach", head, cwd=repo)
    world.git("submodule", "update", "--recursive", "--no-fetch", cwd=repo)
    assert (library / "deep.bin").read_text() == "deep\n"
    assert world.git("log", "-1", "--format=%s", cwd=library / "inner") == "Inner"

    world.git("switch", "main", cwd=repo)
    write(world, library, {"theirs.bin": b"theirs\n"})
    world.git("add", "library", cwd=repo)
    world.make_repo("extra")
    kinds.add_submodule(world, repo, "extra")
    wait_for_base(world, mine, world.git("rev-parse", "HEAD", cwd=repo))
    mine.does("git switch -q --detach main; git submodule -q update --init --recursive --no-fetch")
    assert mine.does("cat library/theirs.bin extra/README") == "theirs\ntext"
