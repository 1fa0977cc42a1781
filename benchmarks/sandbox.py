"""Measures the time that the sandbox adds to a launch."""

import time
from statistics import median

from benchmarks.harness import GraithHarness, Measurement
from protocol.messages.sessions import Environment, Restart
from protocol.messages.terminal import ReadOutput
from tests.support.box import SANDBOX

TURNS = 31
AGENT = 'command = "sh"\nargs = ["-c", "echo started; cat"]'


def sandbox(world):
    graith = GraithHarness(world)
    world.configure(f"{SANDBOX}[agents.boxed]\n{AGENT}\n[agents.free]\n{AGENT}\nsandbox.disabled = true")
    world.gr("daemon", "reload")
    environment = Environment({name.encode(): value.encode() for name, value in world.env.items()})

    def starts(name):
        return sum(
            chunk.raw.count(b"started")
            for chunk in graith.client.stream(ReadOutput(session=name, form="raw"))
        )

    def launch(name):
        world.gr("stop", name)
        before, began = starts(name), time.perf_counter()
        graith.client.request(Restart(name, environment))
        while starts(name) == before:
            time.sleep(0.001)
        return (time.perf_counter() - began) * 1000

    for name in "boxed", "free":
        world.new(name, "--agent", name)
        world.shows(name, "started")
    boxed, free = map(median, zip(*((launch("boxed"), launch("free")) for _ in range(TURNS)), strict=True))
    yield Measurement("What the sandbox adds to a launch", boxed - free, 150, "ms", "limit", 1)
