import json
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from graithd import logs
from tests.support.waiting import alive, until
from tests.support.world import script_agent

pytestmark = pytest.mark.cold("graithd")


def test_status_never_starts_the_daemon_and_stop_ends_everything(world):
    down = {
        "running": False,
        "pid": None,
        "keeper_pid": None,
        "version": None,
        "socket": str(world.paths.socket),
    }
    assert world.daemon() == down
    assert "not running" in world.gr("daemon", "stop")
    world.new("a")
    status = world.daemon()
    signposts = world.root / "runtime/graith"
    assert int((signposts / "graith.pid").read_text()) == status["pid"]
    assert (signposts / "graith.sock").resolve() == world.paths.socket
    assert [stat.S_IMODE(p.stat().st_mode) for p in (world.paths.run, world.paths.token)] == [0o700, 0o600]
    assert world.json("d", "stop") == down
    until(lambda: world.processes() == [])
    assert world.info("a")["status"] == "stopped"
    assert "agent started" in [json.loads(line)["msg"] for line in world.paths.log.read_text().splitlines()]


def test_log_is_rotated(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    logs.log_to(tmp_path / "daemon.log")
    for _ in range(30):
        logging.info("x" * (logs.MAX_BYTES // 5))
    logging.root.handlers[0].close()
    assert len(list(tmp_path.iterdir())) == 1 + logs.BACKUPS
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= logs.MAX_BYTES


def test_restart_keeps_agents_and_their_tokens_and_force_does_not(world):
    probe = world.probe("a")
    before = world.daemon()
    after = world.json("daemon", "restart")
    assert (after["pid"] != before["pid"], after["keeper_pid"]) == (True, before["keeper_pid"])
    assert world.json("status", "still here", env=probe.env)["pid"] == probe.session["pid"]
    assert world.json("daemon", "restart", "--force")["keeper_pid"] != before["keeper_pid"]
    assert not alive(probe.session["pid"])
    assert world.info("a")["status"] == "stopped"


def serve(world, **options):
    service = world.start("daemon", "run", **options)
    until(lambda: "is running" in service.output.read_text())
    return service


def test_run_outlasts_restarts_and_crashes_and_its_sigterm_stops_everything(world):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path := str(world.root / "manager.sock"))
        service = serve(world, env={"NOTIFY_SOCKET": path})
        assert manager.recv(64) == b"READY=1"
    agent = world.new("a")["pid"]
    world.gr("daemon", "restart")
    world.kill()
    world.kill("keeper_pid")
    assert (service.poll(), world.info("a")["pid"], alive(agent)) == (None, agent, True)
    service.terminate()
    assert (service.wait(), alive(agent), world.daemon()["running"]) == (0, False, False)
    until(lambda: world.processes() == [])
    world.gr("restart", "--all")
    assert world.info("a")["status"] == "running"


def test_run_takes_over_a_daemon_and_fails_only_if_that_is_not_stopped(world):
    probe = world.probe()
    assert world.refused("daemon", "run", env=probe.env)["code"] == "forbidden"
    service = serve(world)
    service.send_signal(signal.SIGHUP)
    service.wait()
    service = serve(world)
    assert world.info("probe")["pid"] == probe.session["pid"]
    world.gr("daemon", "stop")
    assert service.wait() == 0
    service = serve(world)
    world.crash_machine()
    assert service.wait() == 1


def test_bad_config_fails_a_reload_and_a_restart_and_the_old_one_stays(world):
    world.configure(script_agent("mine", "cat"))
    pid = world.json("daemon", "start")["pid"]
    world.config.write_text("fetch_on_create = 3")
    for command in ["reload"], ["restart"], ["restart", "--force"]:
        assert f"{world.config}: fetch_on_create" in world.refused("daemon", *command)["message"]
    assert "gr daemon reload" in world.run("new", "a", "--agent", "mine").stderr
    assert (world.info("a")["status"], world.daemon()["pid"]) == ("running", pid)
    world.configure('branch_prefix = "wip"\nbranch_prefx = "x"')
    assert "did you mean branch_prefix?" in world.run("daemon", "reload").stderr
    assert world.new("b")["branch"].startswith("wip/b-")


def test_bad_config_at_start_is_named_and_starts_nothing(world):
    world.config.write_text("[oops")
    assert str(world.config) in world.refused("list")["message"]
    until(lambda: world.processes() == [])
    world.configure("colour = 1")
    assert "unknown key colour" in world.run("list").stderr


def test_config_flag_survives_restarts_and_another_is_refused(world):
    custom = world.home / "custom.toml"
    custom.write_text('default_agent = "shell"\nbranch_prefix = "custom"')
    world.gr("--config", custom, "list")
    world.gr("daemon", "restart")
    world.kill()
    world.gr("daemon", "restart", "--force")
    assert world.new("a")["branch"].startswith("custom/")
    refusal = world.refused("list", "--config", world.config)["text"]
    assert all(str(part) in refusal for part in (custom, world.config, "restart --force"))
    world.gr("daemon", "restart", "--force", "--config", world.config)
    assert world.new("b")["branch"].startswith("tester/")


def test_runtime_dir_has_no_say_in_which_daemon_answers(world):
    world.new("a")
    pid = world.daemon()["pid"]
    shutil.rmtree(world.root / "runtime")
    long = world.root / ("x" * 150)
    long.mkdir()
    for value in world.root / "runtime", "", long:
        assert world.json("daemon", "start", env={"XDG_RUNTIME_DIR": str(value)})["pid"] == pid
    del world.env["XDG_RUNTIME_DIR"]
    assert list(world.sessions()) == ["a"]


def test_long_data_directory_gets_a_short_socket_that_is_made_again_if_removed(world):
    world.env["XDG_DATA_HOME"] = str(world.home / ("x" * 150))
    world.paths = type(world.paths)(world.home / ("x" * 150) / "graith")
    world.new("a")
    status = world.daemon()
    assert status["socket"].startswith("/tmp/graith-")
    shutil.rmtree(world.paths.run)
    assert world.json("daemon", "start") == status
    world.kill()
    assert world.info("a")["status"] == "running"


def test_socket_folder_that_others_can_write_to_is_refused(world):
    world.paths.make_run_dir()
    world.paths.run.chmod(0o777)
    assert world.refused("list")["code"] == "unsafe_socket"


def test_ten_clients_at_once_start_one_daemon_and_signal_no_stranger(world):
    world.paths.make_run_dir()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(world.paths.socket))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PATH": os.defpath}) as stranger:
        (world.root / "runtime/graith").mkdir()
        (world.root / "runtime/graith/graith.pid").write_text(str(stranger.pid))
        world.gr("daemon", "stop")
        with ThreadPoolExecutor(10) as pool:
            statuses = list(pool.map(lambda _: world.json("daemon", "start"), range(10)))
        assert all(status == statuses[0] for status in statuses)
        until(lambda: len(world.processes()) == 2)
        world.gr("daemon", "stop")
        assert stranger.poll() is None


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "damaged_data"),
        (b'{"format": "graith-py", "version": 1, "sessions": [{"id": 1}]}', "damaged_data"),
        (b'{"format": "graith-py", "version": 99}', "newer_data"),
        (b'{"version": 7, "sessions": {}}', "foreign_data"),
    ],
)
def test_unreadable_state_is_kept_and_explained(world, content, code):
    world.paths.make_run_dir()
    world.paths.state.write_bytes(content)
    error = world.refused("list")
    assert (error["code"], "state.json" in error["message"]) == (code, True)
    assert world.paths.state.read_bytes() == content
