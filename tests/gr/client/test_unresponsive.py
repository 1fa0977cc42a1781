"""Commands end, or say what to do, when the daemon or their own input would hold them up."""

import contextlib
import os
import signal
import socket

import psutil
import pytest

from protocol.config.load import MAX_CONFIG_CHARS, load_config
from protocol.errors import GraithError
from tests.support.waiting import alive, until


def replace_socket(world, stranger):
    stranger.bind(str(world.paths.run / "other"))
    os.replace(world.paths.run / "other", world.paths.socket)


def test_a_daemon_whose_socket_is_replaced_makes_a_new_one(world):
    world.new("a")
    status = world.daemon()
    with socket.socket(socket.AF_UNIX) as dead:
        replace_socket(world, dead)
    assert world.daemon() == status
    with socket.socket(socket.AF_UNIX) as silent:
        replace_socket(world, silent)
        silent.listen()
        assert "Stopped" in world.gr("daemon", "stop")
    until(lambda: world.processes() == [])


def test_a_suspended_daemon_is_named_and_can_be_continued_or_stopped(world):
    agent = world.new("a")["pid"]
    status = world.daemon()
    os.kill(status["pid"], signal.SIGSTOP)
    error = world.refused("list")
    assert f"(pid {status['pid']}) is suspended" in error["message"] and "gr daemon start" in error["hint"]
    assert world.json("daemon", "start") == status and alive(agent)
    for key in "pid", "keeper_pid":
        os.kill(status[key], signal.SIGSTOP)
    with socket.socket(socket.AF_UNIX) as dead:
        replace_socket(world, dead)
    assert "suspended" in world.refused("daemon", "status")["message"]
    assert "Stopped" in world.gr("daemon", "stop")
    until(lambda: world.processes() == [])


def test_a_pattern_that_backtracks_meets_the_timeout_and_leaves_no_process(world):
    world.probe().say("a" * 60 + "!")
    world.shows("probe", "!")
    assert "probe" in world.gr("wait", "probe", "--text", "^a+!$", "--timeout", "0")
    before = set(world.processes())
    error = world.refused("wait", "probe", "--text", "(a+)+$", "--timeout", "200ms")
    assert error["code"] == "timeout" and "nested repeats" in error["hint"]

    def searches():
        return [p for p in set(world.processes()) - before if is_searching(p)]

    assert not searches()
    waiting = world.start("wait", "probe", "--text", "(a+)+$")
    until(searches)
    waiting.kill()
    until(lambda: not searches())


def test_a_wait_meets_its_timeout_while_the_daemon_is_gone(world):
    world.probe()
    waiting = world.start("wait", "probe", "--text", "never", "--timeout", "3s")
    until(lambda: waiting.poll() is not None or psutil.Process(waiting.pid).children())
    world.crash_machine()
    assert waiting.wait() == 124


def is_searching(process):
    with contextlib.suppress(psutil.Error):
        return "text_search" in " ".join(process.cmdline()) and process.cpu_times().user > 0.2


def test_an_endless_config_is_refused(world):
    assert "too large" in world.refused("--config", "/dev/zero", "list")["message"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("#" * (MAX_CONFIG_CHARS + 1), "too large"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("".join(f"key{n} = 1\n" for n in range(1000)), "or more other problems"),
        (f'[delete]\nretention = "{"x" * 100_000}"', "delete.retention"),
    ],
    ids=["large", "deep", "unknown keys", "long value"],
)
def test_a_huge_config_gets_a_short_refusal(tmp_path, text, problem):
    (tmp_path / "config").write_text(text)
    with pytest.raises(GraithError, match=problem) as refusal:
        load_config(tmp_path / "config")
    assert len(str(refusal.value)) < 1000
