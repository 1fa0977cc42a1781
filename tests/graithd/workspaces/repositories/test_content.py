"""A merge checks all of a commit, and leaves the base needing nothing that only the session has."""

import pytest

from tests.graithd.workspaces.repositories import kinds
from tests.graithd.workspaces.repositories.kinds import write
from tests.support.agent_side import play_the_agent
from tests.support.box import SANDBOX
from tests.support.team import Team, statuses

pytestmark = [pytest.mark.repositories, pytest.mark.nono]


@pytest.fixture
def in_sandboxes(world):
    world.drop_privileges()
    world.configure(SANDBOX)
    play_the_agent(world)


def team_in(world, kind):
    world.repo, upstream, _ = kinds.make(world, kind)
    return Team(world), upstream


@pytest.mark.parametrize("kind", ["blobless", "shallow"])
def test_the_check_sees_what_the_persons_checkout_lacks(world, in_sandboxes, kind):
    team, _ = team_in(world, kind)
    team.trust("check = 'git describe; grep -qx app src/app || ! test -f tests/test'")
    team.start("good", "bad")
    team.change("main", 1, "moved")
    write(world, team.trees["good"], {"good": b""})
    write(world, team.trees["bad"], {"src/app": b"broken\n"})
    assert statuses(team.merge("good", "bad")) == {"good": "merged", "bad": "check_failed"}


def test_lfs_content_outlasts_its_session_or_the_merge_is_refused(world, in_sandboxes):
    team, _ = team_in(world, "lfs")
    team.start("kept", "lost")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n"
    write(world, team.trees["lost"], {"lost.bin": pointer.encode()})
    assert "LFS content of lost.bin is missing" in team.merge("lost")["lost"]["message"]

    team.trust("setup = 'true'\ncheck = 'grep -qx committed a.bin; grep -qx uncommitted b.bin'")
    write(world, team.trees["kept"], {"a.bin": b"committed\n"})
    (team.trees["kept"] / "b.bin").write_text("uncommitted\n")
    assert statuses(team.merge("kept", "--commit", "--delete")) == {"kept": "merged"}
    world.gr("purge", "kept")
    assert [(world.repo / name).read_text() for name in ("a.bin", "b.bin")] == [
        "committed\n",
        "uncommitted\n",
    ]
    world.git("lfs", "fsck")


def test_only_its_remote_can_show_that_a_submodule_commit_is_pushed(world, sandboxed):
    team, _ = team_in(world, "submodules")
    team.trust("check = 'test -f library/inner/new'")
    team.start("a")
    tree = team.trees["a"]
    library, inner = tree / "library", tree / "library/inner"
    world.commit(inner, "new")
    for parent in library, tree:
        world.git("commit", "-am", "Bump", cwd=parent)
    for module in library, inner:
        world.git("tag", "local", cwd=module)
        world.git("update-ref", "refs/remotes/origin/forged", "HEAD", cwd=module)
        message = team.merge("a")["a"]["message"]
        assert f"submodule {module.relative_to(tree)} is at a commit that is nowhere else" in message
        world.git("push", "origin", "HEAD:refs/heads/work", cwd=module)
    assert statuses(team.merge("a")) == {"a": "merged"}


def test_a_new_submodule_needs_an_entry_and_a_url_that_the_person_trusts(world, in_sandboxes, team):
    team.trust("check = 'test -f added/README'")
    team.start("a")
    tree, remote = team.trees["a"], world.make_repo("added")
    world.git("clone", remote, "added", cwd=tree)
    world.git("add", "added", cwd=tree)
    world.git("commit", "-m", "Add a repository", cwd=tree)
    assert "nowhere else, since .gitmodules has no entry" in team.merge("a")["a"]["message"]
    world.git("rm", "--cached", "added", cwd=tree)
    kinds.add_submodule(world, tree, "added", tree / "added")
    assert "in the session's own folder" in team.merge("a")["a"]["message"]
    world.git("config", "--file", ".gitmodules", "submodule.added.url", remote, cwd=tree)
    world.git("commit", "-am", "Name its remote", cwd=tree)
    assert f"git config submodule.added.url {remote}" in team.merge("a")["a"]["message"]
    world.git("config", "submodule.added.url", remote)
    assert statuses(team.merge("a")) == {"a": "merged"}


def test_sync_gives_a_clone_the_content_of_a_base_that_was_only_fetched(world, in_sandboxes):
    world.repo, upstream, _ = kinds.make(world, "lfs")
    tree = world.new("a")["worktree_path"]
    write(world, upstream, {"new.bin": b"new\n"})
    world.gr("stop", "a")
    world.gr("sync", "a")
    assert kinds.files_of(tree)["new.bin"] == b"new\n"


def test_the_check_gets_new_lfs_content_of_a_submodule_that_only_the_clone_has(world, in_sandboxes):
    team, _ = team_in(world, "uninitialised")
    team.trust("check = 'grep -q changed library/big.bin'")
    team.start("a")
    library = team.trees["a"] / "library"
    # The inner submodule's URL would have to be one that the person has.
    world.git("rm", "inner", cwd=library)
    write(world, library, {"big.bin": b"changed\n"})
    world.git("push", "origin", "HEAD:refs/heads/work", cwd=library)
    assert statuses(team.merge("a", "--commit")) == {"a": "merged"}
