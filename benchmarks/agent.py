"""Compares the built-in agent with CheetahClaws, on one scripted model, in a network with only loopback."""

import json
import os
import resource
import subprocess
import sys
import time
from statistics import median

import psutil

from benchmarks.harness import BenchmarkViewer, Measurement
from tests.graithd.agents.real_clis.clis import INSTALLED
from tests.graithd.agents.real_clis.network import isolate
from tests.support.models import Models
from tests.support.world import GR, fresh_world

PEER = "cheetahclaws==3.5.89"
PEERS_BIN = INSTALLED / PEER.replace("==", "@") / "bin"
TURNS = 9


def agent(world):
    if not (PEERS_BIN / "cheetahclaws").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS_BIN.parent], check=True)
        subprocess.run([PEERS_BIN / "pip", "install", "--quiet", PEER], check=True)
    measured = subprocess.check_output([sys.executable, "-m", "benchmarks.agent"])
    yield from (Measurement(*json.loads(line)) for line in measured.splitlines())


def _cpu(world, *argv):
    """Run a command, and return the CPU seconds that it used."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    answer = subprocess.check_output(argv, env=world.env, cwd=world.repo, stdin=subprocess.DEVNULL)
    assert b"ok" in answer, answer
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def _typing(world):
    """Return the milliseconds to the agent's first echoed key, and its slowest echo while the SDK loads."""
    viewer = BenchmarkViewer([GR, "agent", "-m", "custom/test"], world.env)
    viewer.read_until("❯".encode())
    viewer.seconds_to(b"Q", b"Q")
    first, echoes, process = time.perf_counter() - viewer.started, [0], psutil.Process(viewer.process.pid)
    while process.num_threads() > 1 and time.perf_counter() - viewer.started < 5:
        time.sleep(0.05)
        echoes.append(viewer.seconds_to(b"Q", b"Q"))
    viewer.close()
    return first * 1000, max(echoes) * 1000


def _prompt_size(turn):
    return len(json.dumps([turn.json["messages"][0], turn.json["tools"]], separators=(",", ":"))) / 1000


def _measure(world, models):
    world.env |= {"CUSTOM_BASE_URL": f"{models.url}/v1", "CUSTOM_API_KEY": "dummy"}
    ours = GR, "agent", "-m", "custom/test", "-p", "Hello"
    theirs = PEERS_BIN / "cheetahclaws", "-m", "custom/test", "-p", "Hello"
    turns = [(_cpu(world, *ours), _cpu(world, *theirs)) for _ in range(TURNS + 1)][1:]
    yield Measurement("`gr agent -p`, CPU", *map(median, zip(*turns, strict=True)), "s", "CheetahClaws", 1.5)
    sizes = map(_prompt_size, models.turns[:2])
    yield Measurement("`gr agent`, system prompt and tool schemas", *sizes, "KB", "CheetahClaws", 0.33)
    os.chdir(world.repo)
    first, slowest = map(median, zip(*(_typing(world) for _ in range(TURNS)), strict=True))
    yield Measurement("`gr agent` to its first echoed key", first, 500, "ms", "limit", 1)
    yield Measurement("Its slowest echo while the model library loads", slowest, 200, "ms", "limit", 1)


if __name__ == "__main__":
    isolate("benchmarks.agent", [])
    with fresh_world() as world:
        for result in _measure(world, Models()):
            print(json.dumps(result))
