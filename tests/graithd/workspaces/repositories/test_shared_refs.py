"""The branches, tags and git settings that pass between a sandboxed worktree and the person's repository."""

import sys

import pytest

from graithd.workspaces.checkouts.published_branches import is_free_name
from tests.graithd.sandbox.conftest import box, configure
from tests.graithd.sandbox.test_clone import commit
from tests.support.box import SandboxedSession
from tests.support.waiting import until

__all__ = ["box", "configure"]

pytestmark = [
    pytest.mark.nono,
    pytest.mark.repositories,
    pytest.mark.skipif(sys.platform != "linux", reason="it takes namespaces"),
]


def new_commit(world, subject):
    return world.git("commit-tree", "-p", "main", "-m", subject, "main^{tree}")


def test_the_persons_later_refs_and_settings_reach_the_agent(world, box):
    first, second = new_commit(world, "First"), new_commit(world, "Second")
    for name in "moved", "gone", "taken", "visited":
        world.git("branch", name, first)
    world.git("remote", "add", "old", "https://example.invalid/old")
    mine = box()
    outside = world.home / "outside"
    outside.write_text("the person's\n")
    agents = mine.does(f"""
        git switch -q taken; {commit("a")}; git switch -q visited; git config alias.own status
        cd $(git rev-parse --git-dir); mkdir -p info; echo own >> info/exclude
        ln -s {outside} config.new; ln -s {outside} info/attributes
    """)
    world.git("branch", "-D", "gone")
    names = "heads/moved", "heads/gone/late", "tags/v9", "remotes/old/late", "heads/taken", "heads/visited"
    for name in names:
        world.git("update-ref", f"refs/{name}", second)

    def agent_has(*commits):
        return world.info("box") and mine.run(f"git rev-parse {' '.join(names)}").output.split() == [*commits]

    until(lambda: agent_has(*[second] * 4, agents, first), describe=world.paths.log.read_text)
    mine.does(f"git switch -q {mine.session['branch']}")
    until(lambda: agent_has(*[second] * 4, agents, second))

    world.git("config", "user.email", "new@example.invalid")
    world.git("remote", "remove", "old")
    world.git("remote", "add", "fork", "https://me:DUMMY@example.invalid/app")
    (world.repo / ".git/info/exclude").write_text("other\n")
    (world.repo / ".git/info/attributes").write_text("*.bin binary\n")
    world.gr("restart", "box")
    script = "git config user.email; git remote; git remote get-url fork; touch own other; git own --short"
    assert mine.does(script).split() == ["new@example.invalid", "fork", "https://example.invalid/app"]
    assert outside.read_text() == "the person's\n"

    world.gr("delete", "box")
    world.git("tag", "-d", "v9")
    world.git("branch", "-D", "moved", "gone/late", "visited", "taken")
    world.gr("purge", "box")
    kept = f"refs/heads/{mine.session['branch']}-taken"
    assert world.git("for-each-ref", "--format=%(refname)").split() == ["refs/heads/main", kept]


def test_the_agents_new_branches_and_upstreams_reach_the_person(world, configure):
    remote = world.home / "remote.git"
    world.git("clone", "--bare", world.repo, remote)
    world.git("remote", "add", "origin", remote)
    world.git("tag", "v1")
    hint = world.run("new", "box", "--agent", "box", "--background").stderr
    assert f"gr sandbox allow {remote} --write --repo && gr restart box" in hint
    world.gr("sandbox", "allow", remote, "--write", "--repo")
    world.gr("restart", "box")
    mine = SandboxedSession(world, "box")
    branch = mine.session["branch"]

    def person_has(name, expected):
        listing = "for-each-ref", "--format=%(objectname)", f"refs/heads/{name}"
        until(
            lambda: world.info("box") and world.git(*listing) == expected, describe=world.paths.log.read_text
        )

    pushed = mine.does(f"""
        git push -qu origin HEAD; git switch -qc v1; {commit("a")} >/dev/null
        git switch -qc draft; {commit("b")}; git config branch.draft.remote origin
        git config branch.draft.merge refs/heads/main
    """)
    person_has("draft", pushed)
    upstreams = "for-each-ref", "--format=%(upstream:short)", "refs/heads"
    until(lambda: world.git(*upstreams).split() == [f"origin/{branch}"])
    assert world.git("for-each-ref", "refs/heads/v1", f"refs/remotes/origin/{branch}") == ""

    person_has("fix/login", mine.does("git branch -m fix/login; git rev-parse HEAD"))
    person_has("draft", "")
    person_has("fix/login", mine.does("git commit -q --amend -m Amended; git rev-parse HEAD"))
    world.git("branch", "-f", "fix/login", theirs := new_commit(world, "Theirs"))
    last = mine.does(commit("c"))
    world.gr("delete", "box")
    notices = world.run("purge", "box").stderr
    assert f"kept as fix/login, {branch}-fix/login" in notices
    assert world.git("rev-parse", "fix/login", f"{branch}-fix/login").split() == [theirs, last]


def test_a_name_is_free_only_if_it_changes_the_meaning_of_no_other():
    refs = ["refs/heads/fix/login", "refs/heads/docs", "refs/tags/v1", "refs/remotes/origin/release"]
    free = ["feature", "fix/logout", "docs-2", "v2", "JIRA-12", "cafe", "tags-page"]
    taken = """fix docs/a v1 release origin origin/main master HEAD FETCH_HEAD stash heads/docs tags/v1
        refs/heads/docs remotes/origin/main deadbeef v1-2-gabc1234 -f @ me/graith/app-0123abcd"""
    assert [name for name in free + taken.split() if is_free_name(name, refs, ["origin"])] == free
