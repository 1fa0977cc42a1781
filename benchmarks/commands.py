"""Measures how long the everyday commands take, relative to Python's own start-up."""

import time
from statistics import median

from benchmarks.harness import (
    GraithHarness,
    Measurement,
    python_startup_seconds,
    seconds_to_run,
    wait_until_idle,
)
from tests.support.world import GR

TURNS = 31
PASS = "`python -c pass`"


def _interleaved(*measures):
    """Run the measurements in turn, `TURNS` times over, and return the median of each in milliseconds."""
    turns = [[measure(turn) * 1000 for measure in measures] for turn in range(TURNS)]
    return map(median, zip(*turns, strict=True))


def commands(world):
    graith = GraithHarness(world)
    for n in range(200):
        (world.repo / f"file{n}").write_text(f"{n}\n" * 100)
    world.git("add", ".")
    world.git("commit", "-m", "Add files")

    new, worktree, python = _interleaved(
        lambda n: seconds_to_run(world, GR, "new", f"new{n}", "--background"),
        lambda n: seconds_to_run(world, "git", "worktree", "add", "-q", world.home / f"tree{n}"),
        lambda _: python_startup_seconds(world),
    )
    yield Measurement(
        "`gr new --background`, less `git worktree add`", new - worktree, python, "ms", PASS, 12
    )

    for n in range(100 - TURNS):
        graith.start(f"s{n}", "seq 100; printf ready; cat", world.repo)
    wait_until_idle(graith.server)
    times = _interleaved(lambda _: seconds_to_run(world, GR, "list"), lambda _: python_startup_seconds(world))
    yield Measurement("`gr list` with 100 sessions", *times, "ms", PASS, 7)

    def first_paint(n):
        viewer = graith.attach(f"s{n}")
        viewer.read_until(b"ready")
        taken = time.perf_counter() - viewer.started
        viewer.close()
        return taken

    yield Measurement(
        "`gr attach` to first paint",
        *_interleaved(first_paint, lambda _: python_startup_seconds(world)),
        "ms",
        PASS,
        10,
    )
