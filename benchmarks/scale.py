"""Measures the CPU, memory and recovery time of hundreds of sessions."""

import time
from statistics import median

from benchmarks.harness import (
    HISTORY,
    GraithHarness,
    Measurement,
    TmuxHarness,
    cpu_share,
    megabytes,
    wait_until_idle,
    write_lines,
)
from protocol.messages.sessions import ListSessions
from tests.support.waiting import until


def idle(world):
    graith = GraithHarness(world)
    wait_until_idle(graith.server)
    empty, costs = megabytes(graith.server), {}
    for first, count in (0, 100), (100, 500):
        for n in range(first, count):
            graith.start(f"s{n}", "seq 100; cat", world.repo)
        wait_until_idle(graith.server)
        costs[count] = (megabytes(graith.server) - empty) / count, _list_time(graith) / count
        share = cpu_share([graith.server, graith.keeper], 20) * 100
        yield Measurement(f"{count} idle sessions, CPU", share, count / 100, "% of a core", "limit", 1)
    yield Measurement("100 idle sessions, memory each", costs[100][0], 1, "MB", "limit", 1)
    yield Measurement("500 sessions, memory each", costs[500][0], costs[100][0], "MB", "graith with 100", 1.5)
    yield Measurement(
        "500 sessions, listing each", costs[500][1], costs[100][1], "ms", "graith with 100", 1.5
    )

    viewer = graith.attach("s499")
    viewer.read_until(b"100")
    viewer.settle()
    began = time.perf_counter()
    graith.server.kill()
    until(lambda: not graith.server.is_running())
    viewer.seconds_to(b"is it back", b"is it back")
    yield Measurement(
        "500 sessions, `kill -9` of the daemon to echo", time.perf_counter() - began, 2, "s", "limit", 1
    )
    viewer.close()
    assert sum(session["status"] == "running" for session in world.sessions().values()) == 500


def _list_time(graith):
    def once():
        began = time.perf_counter()
        graith.client.request(ListSessions(fresh=False))
        return (time.perf_counter() - began) * 1000

    return median(once() for _ in range(21))


def history(world):
    file = write_lines(world.home / "history", HISTORY)
    graith, tmux = GraithHarness(world), TmuxHarness(world)
    for n in range(100):
        for mux in graith, tmux:
            mux.start(f"s{n}", f"cat {file}; cat")
    wait_until_idle(graith.server, tmux.server)
    memory = megabytes(graith.server, graith.keeper), megabytes(tmux.server)
    assert len(world.gr("logs", "s50").splitlines()) == HISTORY
    yield Measurement("100 sessions with 10,000 lines each, memory", *memory, "MB", "tmux", 1.5)
