import contextlib

import pytest

from tests.support.nats import NatsServer
from tests.support.sshd import Sshd
from tests.support.world import fresh_world


@pytest.fixture
def far():
    """The world of a second machine."""
    with fresh_world() as far:
        yield far


@pytest.fixture
def sshd(world, far):
    """An ssh server that makes `far` reachable from `world` as the host `box`."""
    with contextlib.closing(Sshd(far)) as sshd:
        world.configure(sshd.table())
        yield sshd


@pytest.fixture
def server(world):
    server = NatsServer(world.root / "nats")
    yield server
    server.kill()
