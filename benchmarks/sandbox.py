"""Measures the time that the sandbox adds to a launch, and the time and disk that it adds to `gr new`."""

import os
import subprocess
import time
from statistics import median

from benchmarks.harness import GraithHarness, Measurement, cpu_share, seconds_to_run, wait_until_idle
from protocol.messages.sessions import Environment, Restart
from protocol.messages.terminal import ReadOutput
from tests.support.box import SANDBOX
from tests.support.waiting import until
from tests.support.world import GR

TURNS = 11
CREATES = 5
FILES, COMMITS, BYTES_PER_COMMIT = 2000, 1024, 1 << 20
AGENT = 'command = "sh"\nargs = ["-c", "echo started; cat"]'


def with_both_agents(world):
    graith = GraithHarness(world)
    world.configure(f"{SANDBOX}[agents.boxed]\n{AGENT}\n[agents.free]\n{AGENT}\nsandbox.disabled = true")
    world.gr("daemon", "reload")
    return graith


def rest(graith):
    """Wait for the git commands that follow a stop, which would otherwise be timed with the next launch."""
    until(lambda: cpu_share([graith.server], 1.5) < 0.02, timeout=600)


def sandbox(world):
    graith = with_both_agents(world)
    environment = Environment({name.encode(): value.encode() for name, value in world.env.items()})

    def starts(name):
        return sum(
            chunk.raw.count(b"started")
            for chunk in graith.client.stream(ReadOutput(session=name, form="raw"))
        )

    def launch(name):
        world.gr("stop", name)
        rest(graith)
        before, began = starts(name), time.perf_counter()
        graith.client.request(Restart(name, environment))
        while starts(name) == before:
            time.sleep(0.001)
        return (time.perf_counter() - began) * 1000

    for name in "boxed", "free":
        world.new(name, "--agent", name)
        world.shows(name, "started")
    assert [world.info(name)["sandbox_level"] for name in ("boxed", "free")] == ["full", "none"]
    boxed, free = map(median, zip(*((launch("boxed"), launch("free")) for _ in range(TURNS)), strict=True))
    yield Measurement("What the sandbox adds to a launch", boxed - free, 150, "ms", "limit", 1)


def write_history(world):
    """Give the repository 1 GiB of history that cannot be compressed, and 2,000 files of 5 kB."""
    command = "git", "-c", "core.compression=0", "fast-import", "--quiet", "--depth=0"
    with subprocess.Popen(command, cwd=world.repo, env=world.env, stdin=subprocess.PIPE) as git:
        for number in range(COMMITS):
            git.stdin.write(
                b"commit refs/heads/main\ncommitter A <a@example.com> %d +0000\ndata 0\n" % number
            )
            files = {b"data": os.urandom(BYTES_PER_COMMIT)}
            if not number:
                git.stdin.write(b"from refs/heads/main^0\n")
                files |= {b"src/%d/%d" % (n // 20, n): os.urandom(2500).hex().encode() for n in range(FILES)}
            for name, data in files.items():
                git.stdin.write(b"M 644 inline %s\ndata %d\n%s\n" % (name, len(data), data))
    assert git.returncode == 0
    world.git("reset", "--hard")


def large_repository(world):
    write_history(world)
    graith = with_both_agents(world)

    def megabytes_used():
        """Count each file once, however many hard links it has."""
        wait_until_idle(graith.server)
        return int(subprocess.check_output(["du", "-sk", world.root]).split()[0]) / 1024

    def create(agent, number):
        before = megabytes_used()
        seconds = seconds_to_run(world, GR, "new", f"{agent}{number}", "--agent", agent, "--background")
        return seconds * 1000, megabytes_used() - before

    runs = [(*create("boxed", number), *create("free", number)) for number in range(CREATES)]
    assert world.info("boxed0")["sandbox_level"] == "full"
    boxed_time, boxed_disk, free_time, free_disk = map(median, zip(*runs, strict=True))
    work = "Sandboxed `gr new` with 1 GiB of history"
    yield Measurement(f"{work}, time", boxed_time, free_time, "ms", "unsandboxed", 2)
    yield Measurement(f"{work}, disk", boxed_disk, free_disk, "MB", "unsandboxed", 2)
