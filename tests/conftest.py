import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from graithd.sandbox.embedded import nono_problem
from graithd.terminal.screen_choice import screen_factory
from tests.support.world import fresh_world

pytest_plugins = ["tests.support.team", "tests.support.hosts"]
pytest.register_assert_rewrite("tests.support.chaos", "tests.graithd.workspaces.repositories.operations")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# Under nohup, say. A program inherits that a signal is ignored, but no handler.
for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("nono") and (problem := nono_problem()):
        pytest.skip(problem)


@pytest.fixture
def parent_folder():
    return None


@pytest.fixture
def world(parent_folder, request):
    with fresh_world(parent_folder) as world:
        if cold := request.node.get_closest_marker("cold"):
            world.warm -= set(cold.args or world.warm)
        yield world


@pytest.fixture(scope="session", params=["ghostty", "pyte"])
def model(request):
    """The name of each screen model."""
    if request.param == "ghostty":
        pytest.importorskip("pyghostty")
    return request.param


@pytest.fixture(scope="session")
def make_screen(model):
    return screen_factory(model)
