import os
import socket

import pytest

from tests.graithd.agents.real_clis import clis
from tests.support.models import Models
from tests.support.waiting import until

TESTED = os.environ.get("TESTED_AGENTS", "").split()

# Claude's default mode asks a model, not the person, and its default model has no listed price.
CONFIG = """
[agents.claude]
args = ["--permission-mode", "manual", "--session-id", "{agent_session_id}"]

[prices]
claude-opus-5-6 = { input = 5, output = 25 }
"""


@pytest.fixture
def parent_folder():
    return "/var/tmp"  # Codex will not put its sandbox's helper under /tmp.


@pytest.fixture
def models():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use `make test-agents`"
    models = Models()
    yield models
    models.close()


@pytest.fixture
def start(world, models, request):
    """Starts a session of a real agent, and waits for its prompt unless it is given one."""
    world.configure(CONFIG)
    world.use_default_sandbox()

    def start(agent, name="one", *args):
        if not (world.root / "agents" / agent).exists():
            clis.set_up(world, agent, models.url)
        world.new(name, "--agent", agent, *args)
        session = Session(world, name)
        if not args:
            session.reaches("ready")
        return session

    yield start
    for name in world.sessions():  # pytest shows this if the test fails.
        print(world.gr("info", name, "--explain"), world.gr("logs", name, "--screen"))


class Session:
    def __init__(self, world, name):
        self._world = world
        self.name = name

    def __getitem__(self, field):
        return self._world.info(self.name)[field]

    @property
    def screen(self):
        return self._world.gr("logs", self.name, "--screen")

    def reaches(self, state):
        self._world.gr("wait", self.name, "--for", state, "--timeout", 80)

    def type(self, text):
        self._world.gr("type", self.name, text)

    def turn(self, text):
        self._world.gr("type", self.name, text, "--wait", "--timeout", 80)

    def asks(self):
        self.reaches("approval")
        (approval,) = self._world.json("approvals")["approvals"]
        return approval

    def shows(self, text):
        until(lambda: text in self.screen, 60)
