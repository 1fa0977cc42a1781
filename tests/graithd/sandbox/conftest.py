import pytest

from tests.support.box import SANDBOX, SandboxedSession, script_runner_config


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
def box(world, configure):
    def box(name="box", *args, **options):
        world.new(name, "--agent", "box", *args, **options)
        return SandboxedSession(world, name)

    return box
