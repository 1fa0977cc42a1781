import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from graithd.sandbox.embedded import nono_problem
from graithd.terminal.screen import screen_factory
from graithd.workspaces.workspace import remove_tree
from tests.support.world import World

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


def pytest_runtest_setup(item):
    if item.get_closest_marker("nono") and (problem := nono_problem()):
        pytest.skip(problem)


@pytest.fixture
def parent_folder():
    return None


@pytest.fixture
def world(parent_folder, request):
    # Short, since the path of a socket has a limit.
    root = Path(tempfile.mkdtemp(prefix="gr", dir=parent_folder)).resolve()
    world = World(root)
    if cold := request.node.get_closest_marker("cold"):
        world.warm -= set(cold.args or world.warm)
    yield world
    try:
        world.close()
    finally:
        remove_tree(root)


@pytest.fixture(scope="session", params=["ghostty", "pyte"])
def model(request):
    """The name of each screen model."""
    if request.param == "ghostty":
        pytest.importorskip("pyghostty")
    return request.param


@pytest.fixture(scope="session")
def make_screen(model):
    return screen_factory(model)
