"""What the benchmarks share: a private graith, a private tmux, and a bare PTY to attach to either."""

import os
import select
import shlex
import subprocess
import sys
import termios
import time
from typing import NamedTuple

import psutil

from protocol.messages.sessions import Create, Environment
from tests.support.waiting import until
from tests.support.world import GR

COLS, ROWS = 120, 40
HISTORY = 10_000


class Measurement(NamedTuple):
    """One row of the results, which compares graith's figure with a peer's or with a limit."""

    work: str
    graith: float
    peer: float
    unit: str
    peer_name: str
    target: float  # This is the highest ratio of graith to peer that meets the target.


class BenchmarkViewer:
    """Runs a client on a PTY and reads without emulation, so that only the multiplexer is timed."""

    def __init__(self, argv, env):
        self.fd, slave = os.openpty()
        termios.tcsetwinsize(slave, (ROWS, COLS))
        self.started = time.perf_counter()
        self.process = subprocess.Popen(argv, env=env, stdin=slave, preexec_fn=lambda: os.login_tty(0))
        os.close(slave)

    def read_until(self, wanted):
        tail = b""
        while wanted not in tail:
            assert select.select([self.fd], [], [], 120)[0], f"never saw {wanted}"
            tail = tail[-len(wanted) :] + os.read(self.fd, 1 << 16)

    def settle(self):
        """Discard output until none has come for 0.3 s."""
        while select.select([self.fd], [], [], 0.3)[0]:
            os.read(self.fd, 1 << 16)

    def seconds_to(self, keys, wanted):
        """Type `keys`, and return the seconds until the output contains `wanted`."""
        began = time.perf_counter()
        os.write(self.fd, keys)
        self.read_until(wanted)
        return time.perf_counter() - began

    def close(self):
        os.close(self.fd)
        self.process.wait()


class GraithHarness:
    def __init__(self, world):
        self.world = world
        world.configure('[agents.run]\ncommand = "sh"\nargs = ["-c"]')
        world.gr("daemon", "start")
        self.client = world.client()
        self.server = psutil.Process(world.daemon()["pid"])
        self.keeper = psutil.Process(world.daemon()["keeper_pid"])

    def start(self, name, script, repo=None):
        environment = Environment({os.fsencode(k): os.fsencode(v) for k, v in self.world.env.items()})
        options = {"repo": repo and str(repo), "agent": "run", "prompt": script, "cols": COLS, "rows": ROWS}
        self.client.request(Create(name=name, environment=environment, **options))

    def attach(self, name):
        return BenchmarkViewer([GR, "attach", name], self.world.env)

    def stop(self, name):
        self.world.gr("delete", name)


class TmuxHarness:
    def __init__(self, world):
        self.world = world
        config = world.home / "tmux.conf"
        config.write_text(f"set -g history-limit {HISTORY}\nset -s exit-empty off\nset -s escape-time 0\n")
        self.command = ["tmux", "-u", "-S", str(world.root / "tmux.sock"), "-f", str(config)]
        self.server = psutil.Process(int(self._run("start-server", ";", "display-message", "-p", "#{pid}")))

    def _run(self, *args):
        return subprocess.check_output([*self.command, *map(str, args)], env=self.world.env)

    def start(self, name, script):
        self._run(
            "new-session", "-d", "-s", name, "-x", COLS, "-y", ROWS - 1, shlex.join(["sh", "-c", script])
        )

    def attach(self, name):
        return BenchmarkViewer([*self.command, "attach", "-t", name], self.world.env)

    def stop(self, name):
        self._run("kill-session", "-t", name)


def seconds_to_run(world, *argv):
    began = time.perf_counter()
    subprocess.run(argv, env=world.env, cwd=world.repo, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def python_startup_seconds(world):
    return seconds_to_run(world, sys.executable, "-c", "pass")


def cpu_share(processes, seconds):
    """Return the share of one core that the processes and their finished children use over `seconds`."""
    used = lambda: sum(sum(process.cpu_times()[:4]) for process in processes)  # noqa: E731
    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def wait_until_idle(*processes):
    until(lambda: cpu_share(processes, 3) < 0.01, timeout=600)


def megabytes(*processes):
    return sum(process.memory_info().rss for process in processes) / 1e6


def write_lines(path, count):
    """Write a file that is like a build log, with 80 columns and no two lines alike."""
    with path.open("w") as file:
        for n in range(count):
            file.write(
                f"{n:08d} compiling src/module_{n * 7919 % 9973:04d}.c {os.urandom(8).hex()} ".ljust(79, ".")
                + "\n"
            )
    return path
