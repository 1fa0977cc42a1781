"""Checks that all that a release stored still opens. Each test gets a copy of the HOME from `scenario`."""

import json
import re
from pathlib import Path

import pytest

from graithd.workspaces.checkouts.private_refs import KEPT_REFS
from tests.golden import homes
from tests.golden.releases import GOLDEN, RELEASES, load
from tests.gr.agent.conftest import _IMPORTED, bash, call
from tests.gr.agent.test_prompt import finishes, states
from tests.support.waiting import until

pytestmark = pytest.mark.nono

# These follow from the clock, or from work in the background.
_CHANGING = "next_run_at", "state_since", "conflicts", "dirty", "unpushed_count"


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def golden(release):
    return load(release, "home.json")


@pytest.fixture
def world():
    with homes.empty_world() as world:
        yield world


@pytest.fixture(autouse=True)
def move(release, golden, world):
    return homes.unpack(GOLDEN / release / "home.tar.xz", golden["origin"], world)


def fields_like(old, new):
    """Return `new` without the fields that `old` lacks, since a later release may add any."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = {key: fields_like(old[key], new[key]) for key in old if key in new}
        return {key: value for key, value in kept.items() if key not in _CHANGING}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(fields_like, old, new)]
    return new


def tree_of(world, name):
    return Path(world.info(name)["worktree_path"])


def assert_fsck_is_clean(world, tree):
    """Prune and then run `git fsck`, so that an object which nothing keeps alive shows as missing."""
    world.git("gc", "--quiet", "--prune=now", cwd=tree)
    assert world.git("fsck", "--full", "--strict", "--no-dangling", cwd=tree) == ""


def test_all_of_it_shows_as_the_release_showed_it(world, golden, move):
    shown = json.loads(move.back(json.dumps(homes.observe(world)).encode()))
    for command, old in golden["shown"].items():
        assert fields_like(old, shown.get(command)) == fields_like(old, old), f"gr {command}"
    for name in world.sessions().keys() & golden["work"].keys():
        assert homes.work_in(world, tree_of(world, name)) == golden["work"][name], name
    expected = {"running": (True, 1), "boxed": (True, 1), "stopped": (False, 1), "builtin": (True, 0)}
    for name, state in expected.items():
        until(
            lambda name=name, state=state: _git_state(world.info(name)) == state, 60, lambda name=name: name
        )
    findings = json.loads(world.run("--json", "doctor").stdout)["findings"]
    assert [each for each in findings if each["level"] == "failure"] == []


def _git_state(session):
    return session["dirty"], session["unpushed_count"]


def test_sessions_schedules_and_messages_go_on(world):
    for name in "busy", "leap":
        world.gr("schedule", "remove", name)
    run = world.json("schedule", "run", "nightly")
    assert (run["name"], run["agent"], run["base_branch"]) == ("nightly-3", "job", "main")
    world.shows("nightly-3", "Report")

    resumed = {each["name"]: each for each in world.json("restart", "--all")["sessions"]}
    assert {"running", "boxed"} <= resumed.keys() and "stopped" not in resumed
    world.gr("msg", "pub", "-t", "news", "Fourth")
    world.gr("type", "running", "(gr msg inbox; gr msg sub -t news) > ~/read; echo exit-$?")
    world.shows("running", "exit-0")
    posts = [json.loads(line) for line in (world.home / "read").read_text().splitlines()]
    unread = [(2, "Not read yet"), (2, "Zweite\nZeile é"), (3, "Third"), (4, "Fourth")]
    assert [(post["seq"], post["body"]) for post in posts] == unread

    (secret := world.home / "secret").write_text("leaked\n")
    world.gr("type", "boxed", f"cat {secret}; git stash list; git commit -qm Staged; echo exit-$?")
    world.shows("boxed", "exit-0")
    assert "stash@{0}" in (output := world.gr("logs", "boxed")) and "leaked" not in output


def test_deleted_sessions_restore_byte_for_byte(world, golden):
    homes.remove_schedules(world)
    deleted = [each["name"] for each in golden["shown"]["list --deleted"][0]["sessions"]]
    for name in deleted:
        restored = world.json("restore", name)
        old, new = golden["work"][name], homes.work_in(world, Path(restored["worktree_path"]))
        if name.startswith("lost"):
            # Refs hold no ignored file, and of a mode only whether the file is a program.
            assert (new["head"], new["branch"]) == (old["head"], old["branch"]), name
            assert _as_in_git(new["files"]) == _as_in_git(old["files"]), name
        else:
            assert new == old, name
        assert restored["status"] == "stopped"
        world.shows(name, "sh -e script.log")
    assert world.json("list", "--deleted")["sessions"] == [] == [*world.paths.trash.glob("*")]

    for tree in world.repo, tree_of(world, "deleted-boxed"), tree_of(world, "lost-boxed"):
        assert_fsck_is_clean(world, tree)
    boxed = tree_of(world, "deleted-boxed")
    assert world.git("show", "stash:README", cwd=boxed) == "stashed"
    assert "deleted-boxed-tag" in world.git("tag", cwd=boxed)
    rebasing = tree_of(world, "rebasing")
    world.git("checkout", "--theirs", "README", cwd=rebasing)
    world.git("add", "README", cwd=rebasing)
    world.git("-c", "core.editor=true", "rebase", "--continue", cwd=rebasing)
    assert world.git("log", "-3", "--format=%s", cwd=rebasing).split() == ["Later", "Ours", "Theirs"]


def test_a_session_whose_objects_were_collected_restores_to_a_sound_repository(world):
    homes.remove_schedules(world)
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "--quiet", "--prune=now")
    tree = Path(world.json("restore", "rebasing")["worktree_path"])
    assert_fsck_is_clean(world, world.repo)
    assert "<<<<<<<" in (tree / "README").read_text()


def _as_in_git(files):
    return {name: (mode[0], data) for name, (mode, data) in files.items() if not name.endswith(".log")}


def test_old_sessions_purge_and_leave_nothing(world, golden):
    homes.remove_schedules(world)
    ids = [each["id"] for each in golden["shown"]["list --deleted"][0]["sessions"]]
    assert sorted(each["id"] for each in world.json("purge", "--all")["sessions"]) == sorted(ids)
    assert traces(world, ids) == []
    for name in "running", "boxed":
        assert homes.work_in(world, tree_of(world, name)) == golden["work"][name]

    # The release made these sessions, and this code deletes them. Two of them are restored first.
    live = world.sessions()
    for name in sorted(live, key=lambda name: name != "shared"):
        world.gr("delete", name)
    for name in "running", "boxed":
        assert (
            homes.work_in(world, Path(world.json("restore", name)["worktree_path"])) == golden["work"][name]
        )
        world.gr("delete", name)
    world.gr("purge", "--all")
    # The built-in agent's conversations outlast a purge, with a sandbox as without one.
    conversations = world.paths.data / "agent/sandboxed/sessions"
    assert list(conversations.glob("*/conversations/*.jsonl"))
    left = traces(world, [each["id"] for each in live.values()])
    assert [name for name in left if not name.startswith(str(conversations))] == []
    refs = world.git("for-each-ref", "--format=%(refname)").split()
    assert [ref for ref in refs if not ref.startswith(KEPT_REFS)] == ["refs/heads/feature", "refs/heads/main"]
    assert any(ref.endswith("/tag/deleted-boxed-tag") for ref in refs)
    assert world.git("show", "feature:borrowed.txt") == "borrowed" and world.git("status", "--short") == ""
    assert_fsck_is_clean(world, world.repo)


def traces(world, ids):
    """Return the refs, worktrees and files that are named after any of the session ids."""
    names = world.git("for-each-ref").splitlines() + world.git("worktree", "list").splitlines()
    names += map(str, world.paths.data.rglob("*"))
    return [name for name in names if any(id in name for id in ids) and KEPT_REFS not in name]


def test_live_sessions_merge_after_the_check_that_was_trusted(world, golden):
    homes.remove_schedules(world)
    names = "stopped", "squashed", "borrowed", "broken", "running", "boxed", "builtin"
    results = json.loads(world.run("--json", "merge", *names, "--commit").stdout)["results"]
    expected = dict.fromkeys(names, "merged") | {"broken": "check_failed"}
    assert {each["session"]: each["status"] for each in results} == expected, results

    files = {}
    for name in sorted(set(names) - {"broken"}, key=lambda name: name == "squashed"):
        files |= _as_in_git(golden["work"][name]["files"])
    assert _as_in_git(homes.work_in(world, world.repo)["files"]) == files
    assert world.git("status", "--short") == ""
    assert_fsck_is_clean(world, world.repo)


def test_the_built_in_agent_resumes_rewinds_and_keeps_its_settings(world, golden, models):
    saved = world.paths.data / "agent/providers.json"
    saved.write_text(re.sub(r"http://127\.0\.0\.1:\d+", models.url, saved.read_text()))
    notes, app = world.home / "notes", world.repo
    world.repo = notes
    terminal = world.terminal("agent", "--continue", imported=_IMPORTED, cols=120, rows=80)
    world.repo = app
    terminal.until(lambda: states(terminal))

    # This comes before any prompt, whose checkpoint would prune the old checkpoints.
    finishes(terminal, "/rewind 1 files\r")
    assert (notes / "README").read_text() == "one\n"
    finishes(terminal, "/rewind 2 files\r")
    assert (notes / "README").read_text() == "text\n" and not (notes / "made").exists()
    assert (notes / "draft").read_text() == "Never committed\n"
    finishes(terminal, "/search walrus\r")
    terminal.shows(f"{golden['conversations']['notes'][:8]}  ")

    models.play(bash("echo allowed | tee new"), bash("rm draft"), call("SearchMemory", query="ship"))
    finishes(terminal, "Third\r")
    asked = models.turns[-1]
    assert (asked.model, asked.headers["authorization"]) == ("test", "Bearer saved-key")
    assert asked.texts("prompt")[:2] == ["First walrus", "Second"]
    assert "First answer" in asked.body and "Second answer" in asked.body
    *earlier, allowed, denied, remembered = asked.texts("result")
    assert len(earlier) == 3 and "allowed" in allowed and "Bash(rm *)" in denied and "ZEBRA" in remembered
    finishes(terminal, "/mcp\r")
    terminal.shows("from the project's .mcp.json")
    assert "approve" not in terminal.text

    homes.remove_schedules(world)
    world.gr("restart", "builtin", env={"CUSTOM_BASE_URL": f"{models.url}/v1", "CUSTOM_API_KEY": "key"})
    world.gr("wait", "builtin", "--timeout", "60s")
    world.gr("type", "builtin", "Again", "--wait")
    assert models.turns[-1].texts("prompt") == ["Write", "Again"] and "Wrote it" in models.turns[-1].body
