"""Measures key echo and `gr list` on another host, through a real sshd on loopback."""

import contextlib
import shlex
from statistics import median

from benchmarks.harness import BenchmarkViewer, GraithHarness, Measurement, TmuxHarness, seconds_to_run
from benchmarks.terminal import echo_times
from tests.support.sshd import Sshd
from tests.support.world import GR, fresh_world


def remote(world):
    with fresh_world() as far, contextlib.closing(Sshd(far)) as sshd:
        world.configure(sshd.table())
        graith, tmux = GraithHarness(far), TmuxHarness(far)
        shared = "-oControlMaster=auto", "-oControlPersist=1m", f"-oControlPath={world.root}/ssh"
        ssh = ["ssh", "-F", str(sshd.folder / "config"), *shared]
        graith.attach = lambda name: BenchmarkViewer([GR, "attach", f"box:{name}"], world.env)
        tmux.attach = lambda name: BenchmarkViewer(
            [*ssh, "-t", "-e", "none", "far", shlex.join([*tmux.command, "attach", "-t", name])], world.env
        )
        times = echo_times((graith, tmux), None)
        yield Measurement("Key echo on another host, median", *map(median, times), "ms", "ssh + tmux", 2)

        commands = [GR, "--host", "box", "list"], [*ssh, "far", GR, "list"]
        runs = [[seconds_to_run(world, *argv) * 1000 for argv in commands] for _ in range(20)]
        yield Measurement(
            "`gr --host box list`", *map(median, zip(*runs, strict=True)), "ms", "`ssh box gr list`", 2
        )
