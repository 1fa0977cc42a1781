"""Tests of what differs on other operating systems, as far as that can be simulated on this one."""

import asyncio
import errno
import importlib.util
import os
import plistlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from graithd.keeper.channel import KeeperChannel
from graithd.keeper.processes import watch_exit
from tests.support.box import SANDBOX
from tests.support.installed import CHECKOUT
from tests.support.world import BIN

NATIVE = {"pyghostty": "_lib/libghostty-vt.*", "nono_py": "_nono_py*.so"}


@pytest.mark.parametrize("state", ["absent", "unloadable"])
def test_runs_without_the_native_packages_and_says_what_is_lost(world, state):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := world.root / "venv"], check=True)
    theirs = next(venv.glob("lib/*/site-packages"))
    for entry in Path(psutil.__file__).parents[1].iterdir():
        if entry.name not in NATIVE:
            (theirs / entry.name).symlink_to(entry)
    for name, library in NATIVE.items() if state == "unloadable" else ():
        if not (spec := importlib.util.find_spec(name)):
            pytest.skip(f"{name} is not installed")
        shutil.copytree(Path(spec.origin).parent, theirs / name, copy_function=os.symlink)
        (damaged := next((theirs / name).glob(library))).unlink()
        damaged.write_text("for another system")
    (venv / "bin/gr").write_text(f'#!/bin/sh\nexec {venv}/bin/python {BIN}/gr "$@"\n')
    (venv / "bin/gr").chmod(0o755)
    world.use_installed(venv / "bin")
    cause = {"absent": "is not installed", "unloadable": "does not load"}[state]

    world.new("a")
    world.gr("type", "a", "echo $((6 * 7))")
    world.shows("a", "42")
    assert "pyghostty" in world.gr("doctor")
    world.configure(SANDBOX)
    assert f"nono-py {cause}" in world.refused("new", "b")["message"]
    world.configure('[terminal]\nscreen = "ghostty"')
    assert f"pyghostty {cause}" in world.refused("daemon", "restart")["message"]


def test_exit_is_noticed_by_a_python_without_pidfd(monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)

    async def watch(process):
        watch_exit(psutil.Process(process.pid), (ended := asyncio.Event()).set)
        await asyncio.sleep(0)
        assert not ended.is_set()
        process.stdin.close()
        await ended.wait()

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        asyncio.run(watch(process))


def test_descriptor_that_macos_has_no_room_for_is_sent_later(monkeypatch):
    def full(*_):
        raise OSError(errno.EMSGSIZE, "Message too long")

    sender, receiver = map(KeeperChannel, socket.socketpair())
    with monkeypatch.context() as macos, open(__file__) as file:
        macos.setattr(socket, "send_fds", full)
        sender.send("held", file.fileno())
    assert receiver.receive() == []
    sender.flush()
    with open(receiver.receive()[0]["fd"]) as file:
        assert os.path.samefile(file.fileno(), __file__)
    sender.close()
    receiver.close()


def test_command_of_the_launchd_agent_stays_through_a_restart(world):
    job = plistlib.loads((CHECKOUT / "packaging/graith.plist").read_bytes())
    (world.home / ".local/bin").mkdir(parents=True)
    (world.home / ".local/bin/gr").symlink_to(world.program)
    env = world.env | job["EnvironmentVariables"]
    with subprocess.Popen(job["ProgramArguments"], env=env, stdout=subprocess.PIPE) as service:
        try:
            assert b"is running" in service.stdout.readline()
            agent = world.new("a")["pid"]
            world.gr("daemon", "restart")
            assert (service.poll(), world.info("a")["pid"]) == (None, agent)
        finally:
            service.terminate()
    assert (service.returncode, world.daemon()["running"]) == (0, False)
