import sys

import pytest

from tests.support.box import SANDBOX, SandboxedSession, forbid_namespaces, script_runner_config


@pytest.fixture
def configure(world):
    def configure(settings=""):
        """Write a config with the sandbox on, and with `settings` appended to the `[sandbox]` table."""
        world.configure(f"{SANDBOX}{settings}\n{script_runner_config()}")
        if world.daemon()["running"]:
            world.gr("daemon", "reload")

    world.drop_privileges()
    configure()
    return configure


@pytest.fixture
def no_namespaces(world, configure):
    forbid_namespaces(world)


@pytest.fixture(params=["full", "partial"])
def level(request, world, configure):
    """Run the test both with namespaces and where they are forbidden."""
    if request.param == "partial":
        forbid_namespaces(world)
    elif sys.platform != "linux":
        pytest.skip("only Linux has namespaces")
    return request.param


@pytest.fixture
def box(world, configure):
    def box(name="box", *args, **options):
        world.new(name, "--agent", "box", *args, **options)
        return SandboxedSession(world, name)

    return box
