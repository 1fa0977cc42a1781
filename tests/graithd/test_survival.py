"""Kills, crashes, upgrades and full disks."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import graithd
from graithd.keeper.__main__ import MAX_QUICK_FAILURES
from protocol.errors import GraithError
from protocol.messages.daemon import RestartDaemon
from tests.support import chaos
from tests.support.waiting import alive, until

pytestmark = pytest.mark.cold("graithd")


@pytest.mark.parametrize(
    ("which", "number"),
    [
        ("pid", signal.SIGKILL),
        ("keeper_pid", signal.SIGKILL),
        ("keeper_pid", signal.SIGTERM),
        ("keeper_pid", signal.SIGINT),  # Python raises it as an exception, which unwinds the whole keeper.
    ],
)
def test_death_of_either_costs_no_agent_screen_or_viewer(world, which, number):
    probe = world.probe()
    world.gr("msg", "send", "probe", "unread")
    probe.say("\x1b[32mbeneath\x1b[?1049h\x1b[?2004h\x1b[5;5Hon top\x1b[3")
    viewer, dashboard = world.terminal("attach", "probe"), world.terminal("dashboard")
    viewer.shows("on top", "1 unread")
    dashboard.shows("1 running")
    world.kill(which, number)
    world.paths.stderr.write_text("")
    viewer.type("typed")
    probe.hears(b"typed")
    probe.say("1m and on")
    viewer.shows("    on top and on", "1 unread")
    assert viewer.look(lambda s: (s.on_alt, s.mode(2004), s.row(4)[0][4].sgr)) == (True, True, "32")
    assert world.gr("logs", "probe").split() == ["beneath", "on", "top", "and", "on"]
    assert world.info("probe")["pid"] == probe.session["pid"]
    world.new("later")
    dashboard.shows("2 running")


def test_agent_outlives_each_in_turn_and_its_exit_is_still_noticed(world):
    probe = world.probe()
    for which in "keeper_pid", "pid", "keeper_pid", *["pid"] * (MAX_QUICK_FAILURES + 1):
        world.kill(which)
    world.gr("type", "probe", "alive")
    probe.hears(b"alive\r")
    probe.exit(3)
    until(lambda: world.info("probe")["status"] == "stopped")
    assert world.info("probe")["exit_code"] is None


def test_screen_is_rebuilt_from_a_checkpoint_and_the_log(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe()
    probe.say("".join(f"line {n}\r\n" for n in range(100)))
    world.terminal("attach", "probe", cols=50, rows=10).shows("line 99")
    probe.say("\x1b[2;45Hafter the resize")
    world.shows("probe", "resize")
    before = world.gr("logs", "probe", "--screen"), world.gr("logs", "probe")
    world.kill()
    assert (world.gr("logs", "probe", "--screen"), world.gr("logs", "probe")) == before


def test_daemon_that_fails_at_start_is_given_up_on_and_the_agents_are_held(world):
    probes = [world.probe("stays"), world.probe("exits")]
    status = world.daemon()
    world.config.write_text("[broken")
    os.kill(status["pid"], signal.SIGKILL)
    failures = lambda: world.paths.log.read_text().count("daemon failed")  # noqa: E731
    until(lambda: failures() >= MAX_QUICK_FAILURES and len(world.processes()) == 3)
    probes[1].exit(7)
    until(lambda: not alive(probes[1].session["pid"]))
    assert "config.toml" in world.refused("list")["message"]
    assert failures() == MAX_QUICK_FAILURES + 1
    world.configure()
    until(lambda: world.info("exits")["exit_code"] == 7)
    world.kill()
    assert (world.info("stays")["pid"], world.daemon()["keeper_pid"]) == (
        probes[0].session["pid"],
        status["keeper_pid"],
    )


def test_restart_all_after_a_reboot_brings_back_what_was_running(world):
    for name in "abc":
        world.new(name)
    world.gr("stop", "b")
    world.gr("type", "a", "echo before the re''boot")
    world.shows("a", "before the reboot")
    world.crash_machine()
    assert [s["status"] for s in world.sessions().values()] == ["stopped"] * 3
    assert world.gr("restart", "--all") == "Restarted a, c\n"
    assert [s["status"] for s in world.sessions().values()] == ["running", "stopped", "running"]
    assert "before the reboot" in world.gr("logs", "a")
    assert world.json("restart", "--all") == {"sessions": []}


def test_upgrade_under_a_live_daemon_keeps_the_agents(world):
    venv, code = world.root / "venv", world.root / "code"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], env=world.env, check=True)
    for package in "protocol", "graithd", "gr":
        shutil.copytree(Path(graithd.__file__).parent.with_name(package), code / package)
    [site] = venv.glob("lib/*/site-packages")
    (site / "graith.pth").write_text(f"{code}\n{Path(psutil.__file__).parent.parent}\n")
    probe = world.probe()

    def install(text):
        (code / "protocol/__init__.py").write_text(text)
        shutil.rmtree(code / "protocol/__pycache__", ignore_errors=True)

    def installed_gr(*args):
        return subprocess.run(
            [venv / "bin/python", "-P", "-m", "gr", *args], env=world.env, capture_output=True, text=True
        )

    install("raise ImportError('half installed')")
    with pytest.raises(GraithError, match="half installed"):
        world.client().request(RestartDaemon(str(venv / "bin/python")))
    install('__version__ = "9.0"\nPROTOCOL_VERSION = 1')
    assert "gr is version 9.0" in installed_gr("list").stderr
    install('__version__ = "9.0"\nPROTOCOL_VERSION = 2')
    assert "the daemon is out of date" in installed_gr("list").stderr
    assert "version 9.0" in installed_gr("daemon", "restart").stdout
    assert "this gr is out of date" in world.refused("list")["message"]
    assert json.loads(installed_gr("info", "probe", "--json").stdout)["pid"] == probe.session["pid"]


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
def test_writes_that_fail_give_clear_errors_and_cost_nothing(world):
    probe, ending = world.probe(), world.probe("ending")
    daemon, unlimited = psutil.Process(world.daemon()["pid"]), resource.RLIM_INFINITY
    good = world.paths.state.read_bytes()
    daemon.rlimit(resource.RLIMIT_FSIZE, (1, unlimited))  # Every write now fails, as on a full disk.
    for args in ["rename", "probe", "b"], ["new", "b", "--no-repo"], ["delete", "probe"]:
        assert "cannot save" in world.refused(*args)["message"]
    assert world.refused("msg", "pub", "-t", "t", "lost")["code"] == "io"
    probe.say("still running")
    world.shows("probe", "still running")
    ending.exit(2)
    until(lambda: world.info("ending")["status"] == "errored")
    assert world.paths.state.read_bytes() == good
    daemon.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert world.json("msg", "pub", "-t", "t", "kept")["seq"] == 1
    world.gr("daemon", "restart")
    assert {name: s["status"] for name, s in world.sessions().items()} == {
        "probe": "running",
        "ending": "errored",
    }


def test_state_that_is_cut_short_is_kept_and_the_last_good_one_brings_the_agents_back(world):
    session = world.new("a")
    pid, cut = world.daemon()["pid"], world.paths.state.read_bytes()[:50]
    world.paths.state.write_bytes(cut)
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    error = world.refused("list")
    assert (error["code"], world.paths.state.read_bytes()) == ("damaged_data", cut)
    assert "state.json.bak" in error["hint"]
    shutil.copy(f"{world.paths.state}.bak", world.paths.state)
    assert world.info("a")["pid"] == session["pid"]


@pytest.mark.parametrize("seed", chaos.SEEDS)
def test_chaos_loses_nothing_and_leaves_nothing_half_made(world, seed):
    chaos.run_sessions(world, seed)


@pytest.mark.parametrize("seed", chaos.SEEDS[:1])
def test_chaos_lands_each_merge_once_and_only_after_its_check(world, seed):
    chaos.run_merges(world, seed, count=4)


def test_keeper_tells_nothing_to_a_caller_without_its_key(world):
    probe = world.probe()
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(str(world.paths.keeper_socket))
        stranger.sendall(b"0" * 32)
        world.kill()
        assert stranger.recv(100) == b""
    world.gr("type", "probe", "alive")
    probe.hears(b"alive\r")
