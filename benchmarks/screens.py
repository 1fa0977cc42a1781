"""Measures the picker and the dashboard with 200 sessions."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psutil

from benchmarks.harness import BenchmarkViewer, GraithHarness, Measurement, cpu_share, wait_until_idle
from protocol.messages.sessions import SetSummary
from tests.support.world import GR

SESSIONS = 200
TURNS = 15


def screens(world):
    graith = GraithHarness(world)
    for n in range(SESSIONS):
        graith.start(f"s{n}", "seq 100; printf ready; cat", world.repo)
    wait_until_idle(graith.server)
    paints, echoes = zip(*(_attach_and_pick(graith) for _ in range(TURNS)), strict=True)
    yield Measurement(
        f"Prefix `w` to the picker's rows, {SESSIONS} sessions", median(paints), 300, "ms", "limit", 1
    )
    yield Measurement(
        "Slowest key echo while the picker is being loaded", median(echoes), 50, "ms", "limit", 1
    )

    viewer = BenchmarkViewer([GR, "dashboard"], world.env)
    viewer.read_until(b"s1 ")
    delays = []
    for n in range(2 * TURNS):
        viewer.settle()
        began = time.perf_counter()
        graith.client.request(SetSummary("s1", f"change{n}"))
        viewer.read_until(b"change%d" % n)
        delays.append((time.perf_counter() - began) * 1000)
    yield Measurement("A change to the dashboard's row", median(delays), 200, "ms", "limit", 1)
    with ThreadPoolExecutor() as pool:
        processes = [psutil.Process(viewer.process.pid), graith.server]
        share = pool.submit(cpu_share, processes, 60)
        while not share.done():
            viewer.settle()
    yield Measurement(
        "Idle dashboard and its daemon, CPU", share.result() * 100, 2, "% of a core", "limit", 1
    )
    viewer.close()


def _attach_and_pick(graith):
    """Return the milliseconds that an attach's first picker takes to open, and the slowest echo before it."""
    viewer = graith.attach("s0")
    viewer.read_until(b"ready")
    slowest, end = 0, time.monotonic() + 2
    while time.monotonic() < end:
        slowest = max(slowest, viewer.seconds_to(b"@", b"@"))
        time.sleep(0.01)
    os.write(viewer.fd, b"\x15")
    viewer.settle()
    paint = viewer.seconds_to(b"\x02w", b"s12 ")
    viewer.seconds_to(b"q", b"ready")
    viewer.close()
    return paint * 1000, slowest * 1000
