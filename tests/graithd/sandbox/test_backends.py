"""What every backend must do for real, on each system that has it.

A backend whose program is missing is skipped, unless REQUIRED_BACKENDS names it.
"""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from graithd.sandbox import launcher
from graithd.sandbox.embedded import extension_path
from tests.graithd.sandbox.test_kernel import put, python
from tests.support.box import SandboxedSession, script_runner_config

PROGRAMS = {"nono": None, "nono-cli": "nono", "safehouse": "safehouse"}


@pytest.fixture
def parent_folder():
    """safehouse lets every sandbox write to the folders for temporary files."""
    return Path.home() if sys.platform == "darwin" else None


@pytest.fixture(params=PROGRAMS)
def backend(request):
    program = PROGRAMS[request.param]
    found = shutil.which(program) if program else extension_path()
    if not found or (program == "safehouse" and sys.platform != "darwin"):
        assert request.param not in os.environ.get("REQUIRED_BACKENDS", "").split()
        pytest.skip(f"{request.param} is not available")
    return request.param


@pytest.fixture
def box(world, backend):
    def box(settings="", name="box"):
        command = f"command = {json.dumps(shutil.which(PROGRAMS[backend]))}" if PROGRAMS[backend] else ""
        table = f'[sandbox]\nenabled = true\nbackend = "{backend.removesuffix("-cli")}"\n{command}'
        world.configure(f"{table}\n{settings}\n{script_runner_config()}")
        world.new(name, "--agent", "box")
        return SandboxedSession(world, name)

    world.drop_privileges()
    return box


def test_it_keeps_an_agent_to_its_own_work_and_its_grants(world, box):
    docs, out, key = (put(world.home / name) for name in ("docs/a", "out/a", ".ssh/id_rsa"))
    other, mine = box(name="other"), box('read_dirs = ["~/docs"]\nwrite_dirs = ["~/out"]')
    allowed = ["touch new $TMPDIR/new", f"cat {docs}", f": >> {out}", "cat /etc/hosts", "echo >/dev/stderr"]
    allowed += ["sleep 9 & kill $!", "gr list"]
    denied = [f"cat {path}" for path in (key, world.paths.token, other.tree / "README")]
    denied += [f": >> {path}" for path in (docs, world.repo / "README", world.repo / ".git/config")]
    denied += [f"cat /System/Volumes/Data{key}"] * (sys.platform == "darwin")
    assert mine.can(allowed + denied) == allowed


def test_its_commits_are_kept_and_it_outlives_the_daemon(world, box):
    mine = box()
    world.gr("daemon", "restart")
    commit = mine.does("echo text > new; git add new; git commit -qm New; gr status done; git rev-parse HEAD")
    assert world.info("box")["summary_text"] == "done"
    world.gr("delete", "box")
    assert world.git("for-each-ref", "--contains", commit.split()[-1])


def test_a_blocked_network_leaves_only_the_daemon(backend, box):
    if backend == "safehouse":
        pytest.skip("safehouse cannot limit the network")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [python(f"import socket; socket.create_connection({server.getsockname()})"), "gr list"]
        assert box(name="open").can(attempts) == attempts
        assert box("network.block = true").can(attempts) == ["gr list"]


def test_nono_takes_the_rules_for_macos():
    if not (path := extension_path()):
        pytest.skip("nono-py is not available")
    grants = launcher.load_nono(path).CapabilitySet()
    spec = {"sockets": ['/a "b"/é'], "terminals": True, "semaphores": True}
    for rule in launcher.seatbelt_rules(spec):
        grants.platform_rule(rule)  # nono refuses a rule that is malformed, or opens the root.
