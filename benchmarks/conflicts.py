"""Measures the detection of conflicts between sessions, with 30 sessions on a repository of 5,000 files."""

import time
from pathlib import Path
from statistics import median

from benchmarks.harness import GraithHarness, Measurement, cpu_share, seconds_to_run, wait_until_idle
from protocol.messages.terminal import TypeText
from tests.support.waiting import until
from tests.support.world import GR

SESSIONS, FILES, TURNS = 30, 5000, 5


def radar(world):
    graith = GraithHarness(world)
    for n in range(FILES):
        (folder := world.repo / f"d{n % 100}").mkdir(exist_ok=True)
        (folder / f"f{n}").write_text("".join(f"{n} {line}\n" for line in range(50)))
    world.git("add", ".")
    world.git("commit", "-m", "Add files")
    trees = []
    for n in range(SESSIONS):
        graith.start(f"s{n}", "sh", world.repo)
        trees.append(Path(world.info(f"s{n}")["worktree_path"]))
        for own in range(10):  # Each session shares two of its files with the next.
            (trees[-1] / f"new{n * 8 + own}").write_text("the same\n")
    world.gr("conflicts")
    wait_until_idle(graith.server)

    def statuses():
        return sum(seconds_to_run(world, "git", "-C", tree, "status", "-uall") for tree in trees)

    turns = [(seconds_to_run(world, GR, "conflicts"), statuses()) for _ in range(TURNS)]
    times = map(median, zip(*turns, strict=True))
    yield Measurement("`gr conflicts`, 30 sessions on 5,000 files", *times, "s", "`git status` in each", 2)

    def edit_to_warning(n):
        wait_until_idle(graith.server)
        began = time.perf_counter()
        graith.client.request(TypeText(f"s{n}", f"echo other > new{n * 8 + 9}"))
        until(lambda: world.info(f"s{n + 1}")["conflicts"], 60)
        return time.perf_counter() - began

    yield Measurement(
        "An edit to its conflict", median(map(edit_to_warning, range(0, 2 * TURNS, 2))), 5, "s", "limit", 1
    )
    wait_until_idle(graith.server)
    yield Measurement(
        "The radar while nothing changes, CPU",
        100 * cpu_share([graith.server], 20),
        1,
        "% of a core",
        "limit",
        1,
    )


def pairs(world):
    """Measure the CPU time of the daemon and its git commands for each pair of sessions that share a file."""
    graith, trees = GraithHarness(world), []

    def cpu_for_a_pair(count):
        while (n := len(trees)) < count:
            graith.start(f"s{n}", "sh", world.repo)
            trees.append(Path(world.info(f"s{n}")["worktree_path"]))
        times = []
        for turn in range(TURNS):
            wait_until_idle(graith.server)
            for n, tree in enumerate(trees):  # Each session shares a file with the next.
                for own in n, n + 1:
                    (tree / f"file{own}").write_text(f"{count} {turn} {n}\n")
            before = sum(graith.server.cpu_times()[:4])
            assert len(world.json("conflicts")["conflicts"]) == count - 1
            times.append(sum(graith.server.cpu_times()[:4]) - before)
        return 1000 * median(times) / (count - 1)

    few = cpu_for_a_pair(21)
    yield Measurement(
        "The radar's CPU for a pair, with 200 pairs", cpu_for_a_pair(201), few, "ms", "with 20", 1.25
    )
