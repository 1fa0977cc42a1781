"""Runs workloads while the daemon and the keeper are killed at random, and checks that nothing is lost."""

import contextlib
import json
import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.agent_side import agents_git_dir
from tests.support.box import SANDBOX
from tests.support.waiting import until
from tests.support.world import script_agent

SEEDS = [*map(int, os.environ.get("CHAOS_SEEDS", "1 2").split())]
MAX_PAUSE = 0.8  # The longest time between two kills, as long as the work makes progress.
MIN_KILLS = 3

_SCRIBE_AGENT = script_agent("scribe", "stty -echo; cat >> typed")
_PROJECT = """
setup = "echo setup $GRAITH_SESSION_ID >> {notes}/runs"
teardown = "echo teardown $GRAITH_SESSION_ID >> {notes}/runs"
check = '''
mkdir {notes}/first 2>/dev/null && sleep 300
sleep 0.1; test ! -e broken
echo passed $(git rev-parse HEAD) >> {notes}/runs
'''
"""


@contextlib.contextmanager
def _random_kills(world, seed, progress):
    """Kill the daemon or the keeper at random moments, until the block ends.

    The pauses grow while `progress()` stays the same, so that slow work ends on any machine.
    """
    finished = threading.Event()

    def kill_at_random():
        rng, kills, pause, seen = random.Random(seed), 0, MAX_PAUSE, progress()
        while not finished.wait(rng.uniform(0, pause)) or kills < MIN_KILLS:
            world.kill(rng.choice(["pid", "keeper_pid"]))
            kills, pause, seen = kills + 1, pause * 1.4 if progress() == seen else MAX_PAUSE, progress()

    with ThreadPoolExecutor(1) as pool:
        killer = pool.submit(kill_at_random)
        try:
            yield
        finally:
            finished.set()
    killer.result()


def _attempt(world, *args):
    """Run a command and return its JSON answer, or None if a kill has cut it off."""
    result = world.run("--json", *args)
    value = json.loads(result.stdout)
    assert result.returncode == 0 or value["error"]["code"] == "disconnected", value
    return value if result.returncode == 0 else None


def _assert_only_these_have_trees(world, live, sandboxed):
    trees, branches = ({each[key] for each in live.values()} for key in ("worktree_path", "branch"))
    assert {str(path) for path in world.paths.worktrees.glob("*/*/*")} == trees

    def wrong_branches():
        return set(world.git("branch", "--format=%(refname:short)").split()) ^ {"main", *branches}

    until(lambda: not wrong_branches(), describe=wrong_branches)
    assert len(world.git("worktree", "list").splitlines()) == len(live) + 1
    assert all(agents_git_dir(world, tree).is_dir() == sandboxed for tree in trees)


def run_sessions(world, seed, sandboxed=False, steps=25):
    """Create, type into and delete sessions and publish messages, from two threads, under random kills."""
    if sandboxed:
        world.drop_privileges()
    world.configure(_SCRIBE_AGENT + (SANDBOX if sandboxed else ""))
    world.gr("daemon", "start")
    created, deleted, maybe_deleted, typed, published = {}, set(), set(), [], []

    def work(worker):
        rng, mine = random.Random(f"{seed}/{worker}"), []
        for step in range(steps):
            label = f"w{worker}-{step}"
            action = rng.choice(["new", "new", "delete", "type", "type", "pub"]) if mine else "new"
            if action == "new" and (session := _attempt(world, "new", label, "--agent", "scribe")):
                Path(session["worktree_path"], "work").write_text(label)
                created[label] = session
                mine.append(label)
            elif action == "delete":
                name = mine.pop(rng.randrange(len(mine)))
                (deleted if _attempt(world, "delete", name) else maybe_deleted).add(name)
            elif action == "type" and _attempt(world, "type", name := rng.choice(mine), label) is not None:
                typed.append((name, label))
            elif action == "pub" and _attempt(world, "msg", "pub", "-t", "t", label):
                published.append(label)

    with _random_kills(world, seed, lambda: len(created)), ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert created

    live = world.sessions()
    in_trash = {session["name"] for session in world.json("list", "--deleted")["sessions"]}
    assert deleted <= in_trash <= deleted | maybe_deleted
    assert created.keys() <= live.keys() | in_trash
    assert {s["status"] for s in live.values()} <= {"running", "stopped"}
    assert all(s["pid"] == created[name]["pid"] for name, s in live.items() if name in created)
    _assert_only_these_have_trees(world, live, sandboxed)
    assert sum(p.name() == "cat" for p in world.processes()) == sum(
        s["status"] == "running" for s in live.values()
    )
    posts = world.lines("msg", "sub", "-t", "t")
    assert [post["seq"] for post in posts] == list(range(1, len(posts) + 1))
    assert all([post["body"] for post in posts].count(label) == 1 for label in published)
    for name in in_trash:
        world.gr("restore", name)
    assert all(
        Path(session["worktree_path"], "work").read_text() == name for name, session in created.items()
    )
    for name, label in typed:
        assert (
            name in in_trash
            or Path(created[name]["worktree_path"], "typed").read_text().split().count(label) == 1
        )


def run_merges(world, seed, count, sandboxed=False):
    """Merge sessions through the queue under random kills. One breaks the check, and two conflict."""
    (notes := world.root / "notes").mkdir()
    if sandboxed:
        world.drop_privileges()
        world.configure(f"{SANDBOX}write_dirs = [{json.dumps(str(notes))}]")
    (world.repo / ".graith.toml").write_text(_PROJECT.format(notes=notes))
    (world.repo / "README").write_text("the person's own edit\n")
    world.gr("trust")
    rng, names = random.Random(seed), [f"s{number}" for number in range(count)]
    extras = dict(zip(rng.sample(names, 3), ["broken", "contested", "contested"], strict=True))
    trees, files, flags = {}, {}, {}
    for name in names:
        trees[name] = tree = Path(world.new(name)["worktree_path"])
        files[name] = [f"{name}-first", *filter(None, [extras.get(name)]), f"{name}-last"]
        flags[name] = rng.choice([[], ["--squash"], ["--rebase"]])
        flags[name] += [flag for flag in ("--commit", "--delete") if rng.random() < 0.5]
        for file in files[name]:
            (tree / file).write_text(name)
            if file == files[name][0] or "--commit" not in flags[name]:
                world.commit(tree, file, name)
    start, status = world.git("rev-parse", "main"), world.git("status", "--porcelain")

    def add(name):
        """Queue a merge and return its id, or None if an unconfirmed try has deleted the session."""
        while True:
            answer = json.loads(world.run("--json", "merge", name, *flags[name], "--background").stdout)
            if "error" not in answer:
                return answer["results"][0]["entry"]
            if answer["error"]["code"] != "disconnected":
                assert answer["error"]["code"] == "not_found", answer
                return None

    def stored_entries():
        return json.loads(world.paths.queue.read_text())["entries"]

    def count_done():
        return sum(entry["state"] == "done" for entry in stored_entries())

    confirmed = [add(names[0])]
    until((notes / "first").exists, 60)  # Only a kill ends this check.
    with _random_kills(world, seed, count_done):
        confirmed += map(add, names[1:])
        until(lambda: count_done() == len(stored_entries()), 90 * count, stored_entries)

    queue = world.json("queue")
    results = [entry["result"] for entry in queue["finished"]]
    assert not queue["queue"] and {*filter(None, confirmed)} <= {result["entry"] for result in results}
    first, second = (name for name in names if extras.get(name) == "contested")
    failing = {second: "conflict"} | {name: "check_failed" for name in extras if extras[name] == "broken"}
    merged = [name for name in names if name not in failing]
    for name in names:
        result, *repeats = (each for each in results if each["session"] == name)
        assert result["status"] == failing.get(name, "merged"), result
        assert bool(result["message"]) == (name in failing), result
        assert result["deleted"] == (name in merged and "--delete" in flags[name]), result
        assert "merged" not in [each["status"] for each in repeats], repeats

    runs = [line.split() for line in (notes / "runs").read_text().splitlines()]
    history = world.git("reflog", "--format=%H", "main").split()[::-1]
    moves = history[history.index(start) + 1 :]
    assert moves == [result["commit"] for result in results if result["status"] == "merged"]
    assert all(["passed", commit] in runs for commit in moves), runs
    added = Counter(world.git("log", "--format=", "--name-only", f"{start}..main").split())
    assert added == Counter(file for name in merged for file in files[name])
    assert {path.name: path.read_text() for path in world.repo.glob("[!.]*")} == {
        "README": "the person's own edit\n",
        **{file: name for name in merged for file in files[name]},
    }
    assert world.git("status", "--porcelain") == status and (world.repo / "contested").read_text() == first

    until(lambda: not any(world.paths.trials.iterdir()), describe=lambda: [*world.paths.trials.iterdir()])
    runs = [line.split() for line in (notes / "runs").read_text().splitlines()]
    last_runs = {marker: script for script, marker in runs if marker.startswith("trial-")}
    assert set(last_runs.values()) == {"teardown"} and len(last_runs) >= count, runs
    live = world.sessions()
    assert live.keys() == {name for name in names if name in failing or "--delete" not in flags[name]}
    _assert_only_these_have_trees(world, live, sandboxed)
    for name in live:
        assert all((trees[name] / file).read_text() == name for file in files[name])
        is_dirty = bool(world.git("status", "--porcelain", cwd=trees[name]))
        assert is_dirty == (name in failing and "--commit" in flags[name]), name
        world.gr("delete", name)
    world.gr("purge", "--yes")
    _assert_nothing_is_left(world)


def _assert_nothing_is_left(world):
    paths, git_dir = world.paths, world.repo / ".git"

    def leftovers():
        folders = paths.trials, paths.stores, paths.sandboxes, paths.trash, paths.tmp
        found = [path for folder in folders for path in folder.glob("*")]
        found += [path for pattern in ("*.lock", "*graith*", "tmp_*") for path in git_dir.rglob(pattern)]
        running = [process for process in world.processes() if process.pid not in ours]
        return [path for path in found if not path.is_relative_to(git_dir) or _has_files(path)] + running

    status = world.daemon()
    ours = status["pid"], status["keeper_pid"]
    until(lambda: not leftovers(), describe=leftovers)
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    world.git("fsck", "--full")


def _has_files(path):
    return path.is_file() or any(each.is_file() for each in path.rglob("*"))
