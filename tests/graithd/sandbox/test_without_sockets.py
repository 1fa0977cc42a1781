"""A sandbox with no namespaces, where Landlock has no rules for Unix sockets, as before Linux 7.1."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graithd.sandbox import embedded, launcher
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.settings import SandboxSettings
from protocol.pipes import FifoConnection
from tests.support.box import SandboxedSession
from tests.support.waiting import until

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")]

_OLD_LAUNCHER = f"""
import sys; sys.path.append({str(Path(launcher.__file__).parents[2])!r})
from graithd.sandbox import launcher
launcher.landlock_abi = lambda: launcher.SOCKET_ABI - 1
launcher.main(*sys.argv[1:])
"""
_OLD_KERNEL = """
import os, sys
from graithd.sandbox.kernel import seccomp
seccomp.apply_filter(unix_sockets=True, other_processes=False)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("features", [[], ["ssh"]])
def test_seccomp_closes_what_landlock_leaves_open(world, features):
    world.drop_privileges()
    policy = SandboxPolicy(
        SandboxSettings(backend="nono", features=features), ["/"], existing_paths(["/dev/null"]), []
    )
    argv = embedded.command(policy, {}, world.root)
    argv[-2:-1] = "-c", _OLD_LAUNCHER
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(path := str(world.root / "outside.sock"))
        outside.listen()
        script = f"""
        python -S -c 'import socket; socket.socket(socket.AF_UNIX).connect("{path}")' && echo connected
        prlimit --pid $OTHER --core=0 && echo limited
        renice 19 -p $OTHER >/dev/null && echo slowed
        ulimit -c 0 && nice echo works
        """
        beside = 'sleep 99 & OTHER=$! "$@"; kill $!'  # It is the same user's process, with no sandbox.
        argv = [*world.wrapper, "sh", "-c", beside, "sh", *argv, "sh", "-c", script]
        output = subprocess.run(argv, env=world.env, capture_output=True, text=True).stdout
    assert output.split() == (["connected", "works"] if features else ["works"])


def test_a_session_keeps_its_rights_through_the_fifos(world, no_namespaces, box):
    mine = box()
    (script := mine.tmp / "old_kernel.py").write_text(_OLD_KERNEL)
    gr = f"python {script} gr"
    mine.does(f"{gr} new child --agent box --no-repo; {gr} logs child")
    child = SandboxedSession(world, "child")
    world.kill()
    until(lambda: mine.can([f"{gr} list"]))
    assert json.loads(mine.run(f"{gr} daemon stop 2>/dev/null").output)["error"]["code"] == "forbidden"
    mine.does(f"{gr} stop child")
    assert world.info(child.name)["status"] == "stopped"
    event = {"hook_event_name": "SessionStart", "session_id": "through-fifos"}
    assert "additionalContext" in mine.does(f"echo '{json.dumps(event)}' | python {script} $GRAITH_HOOK")


def test_gr_is_no_way_out_of_an_agents_own_sandbox_inside_a_full_one(world, box):
    mine = box()
    assert world.info("box")["sandbox_level"] == "full"
    (script := mine.tmp / "old_kernel.py").write_text(_OLD_KERNEL)
    commands = [f"python {script} gr {args}" for args in ("list", "new child --agent box --no-repo")]
    assert mine.can(commands) == commands[:1]


def test_hanging_up_wakes_a_thread_that_waits_on_the_fifos(tmp_path, monkeypatch):
    monkeypatch.setattr("protocol.pipes.FIRST_REPLY_TIMEOUT", 60)
    os.mkfifo(doorbell := tmp_path / "doorbell")
    with open(doorbell, "r+b", buffering=0), ThreadPoolExecutor() as threads:
        connection = FifoConnection(str(doorbell))
        waiting = threads.submit(connection.recv, 1)
        until(waiting.running)
        connection.shutdown(socket.SHUT_RDWR)
        assert waiting.result(20) == b""
        connection.close()
