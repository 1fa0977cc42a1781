"""Compares throughput and key echo with tmux's, with the status bar on in both."""

import time
from statistics import median, quantiles

from benchmarks.harness import GraithHarness, Measurement, TmuxHarness, write_lines

ECHO = "stty raw -echo; printf ready; cat"


def cat(world):
    file = write_lines(world.home / "50mb", 50_000_000 // 80)
    muxes, times = (GraithHarness(world), TmuxHarness(world)), ([], [])
    for turn in range(5):
        for mux, taken in zip(muxes, times, strict=True):
            mux.start(f"cat{turn}", f"printf ready; read go; cat {file}; echo THE-END; read stay")
            viewer = mux.attach(f"cat{turn}")
            viewer.read_until(b"ready")
            viewer.settle()
            time.sleep(1)
            taken.append(viewer.seconds_to(b"\r", b"THE-END"))
            viewer.close()
            mux.stop(f"cat{turn}")
    yield Measurement("`cat` of 50 MB", *map(median, times), "s", "tmux", 0.7)


def echo_times(muxes, flood):
    viewers, times = [], ([], [])
    for mux in muxes:
        mux.start("echo", ECHO)
        viewers.append(mux.attach("echo"))
        viewers[-1].read_until(b"ready")
    for turn in range(10):
        for mux, viewer, taken in zip(muxes, viewers, times, strict=True):
            if flood:
                mux.start(f"flood{turn}", f"while :; do cat {flood}; done")
            viewer.settle()
            for _ in range(200):
                taken.append(viewer.seconds_to(b"~", b"~") * 1000)
                time.sleep(0.005)
            if flood:
                mux.stop(f"flood{turn}")
    for viewer in viewers:
        viewer.close()
    return times


def echo(world):
    times = echo_times((GraithHarness(world), TmuxHarness(world)), None)
    yield Measurement("Key echo, idle, median", *map(median, times), "ms", "tmux", 2)


def flood(world):
    times = echo_times((GraithHarness(world), TmuxHarness(world)), write_lines(world.home / "flood", 100_000))
    work = "Key echo while another session floods"
    yield Measurement(f"{work}, median", *map(median, times), "ms", "tmux", 1.5)
    yield Measurement(f"{work}, p99", *(quantiles(each, n=100)[-1] for each in times), "ms", "tmux", 1.5)
