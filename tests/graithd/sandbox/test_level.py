"""What a session gets with a full sandbox, and what it and `gr doctor` say of a partial one."""

import json
import socket
import sys

import psutil
import pytest

from graithd.sandbox.settings import SandboxSettings
from protocol.process_trees import is_alive
from tests.graithd.sandbox.test_kernel import connect, put, python
from tests.support.waiting import until

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it needs namespaces")]


def test_a_full_sandbox_has_its_own_home_and_tmp_and_outlasts_the_daemon(world, configure, box):
    note, profile = put(world.root / "disk/docs/note"), put(world.home / ".zshenv")
    single = put(world.home / "single", "old")
    (world.home / "docs").symlink_to("../disk/docs")
    configure('read_dirs = ["~/docs", "~/single"]\nmemory_limit_mb = 500')
    mine = box()
    put(world.home / "draft", "new").rename(single)
    world.gr("daemon", "restart")
    refused = [
        f"chmod 666 {note}",
        "test -e ~/.zshenv",
        python("bytearray(600 << 20)"),
        "ulimit -d unlimited",
    ]
    allowed = [
        "cat ~/docs/note",
        "echo own > ~/.zshenv",
        "echo own > /tmp/own",
        "gr list",
    ]
    allowed += [python("import multiprocessing, os; multiprocessing.Lock(); os.openpty()")]
    assert mine.can(refused + allowed) == allowed
    assert profile.read_text() == "dummy" and (mine.tmp / "own").exists()
    until(lambda: mine.can(["grep new ~/single"]))
    world.gr("restart", "box")
    mine.does("grep own ~/.zshenv /tmp/own; grep new ~/single; setsid env -i sleep 987 &")
    sleeper = until(lambda: [p for p in processes_inside(world) if p.cmdline() == ["sleep", "987"]])[0]
    world.gr("stop", "box")
    assert not is_alive(sleeper)
    assert world.info("box")["sandbox_level"] == "full"


def test_a_file_that_the_person_has_removed_leaves_no_empty_one(world, configure):
    login = put(world.home / ".claude/CLAUDE.md")
    script = put(world.root / "tools/claude", f"#!/bin/sh\ncat {login}\n")
    script.chmod(0o755)
    configure(f'[agents.claude]\ncommand = "{script}"')
    world.run("new", "box", "--agent", "claude", "--background")
    until(lambda: world.info("box")["exit_code"] == 0)
    login.unlink()
    world.run("restart", "box")
    until(lambda: world.info("box")["exit_code"] == 1)


def processes_inside(world):
    return psutil.Process(world.info("box")["pid"]).children(recursive=True)


def test_a_shell_has_its_terminal_and_job_control(world, configure):
    configure('[agents.bash]\ncommand = "bash"\nargs = ["--norc"]')
    world.new("box", "--agent", "bash")
    terminal = world.terminal("attach", "box")
    terminal.is_on("box")
    terminal.type("tty; sh -c 'echo $((6*7)); exec cat'\r")
    terminal.shows("/dev/console", "42")
    terminal.type("\x1a")
    terminal.shows("Stopped")
    terminal.type("""kill -9 %1; sh -c 'trap "stty size" 28; echo $((7*8)); while :; do sleep 1; done'\r""")
    terminal.shows("56")
    terminal.resize(93, 30)
    terminal.shows(" 93")
    terminal.type("\x03")
    terminal.shows("^C")
    terminal.type("exit 3\r")
    until(lambda: world.info("box")["exit_code"] == 3)


def test_docker_opens_its_socket_and_makes_the_level_partial(world, configure, box):
    with socket.socket(socket.AF_UNIX) as docker:
        docker.bind(path := str(world.root / "docker.sock"))
        docker.listen()
        env, attempts = {"DOCKER_HOST": f"unix://{path}"}, [connect(path), "printenv DOCKER_HOST"]
        assert box("closed", env=env).can(attempts) == []
        configure('features = ["docker"]')
        assert box(env=env).can(attempts) == attempts
    levels = {name: session["sandbox_level"] for name, session in world.sessions().items()}
    assert levels == {"closed": "full", "box": "partial"}
    assert "partial" in world.gr("list")


def test_doctor_gives_the_step_to_a_full_sandbox(world, configure, no_namespaces):
    report = " ".join(world.run("doctor").stdout.split())
    assert "change the mode" in report and "user.max_user_namespaces=15000" in report
    configure("process_limit = 50")
    assert "takes namespaces" in world.refused("new", "box", "--agent", "box")["message"]


def test_the_process_limit_is_set_and_cannot_be_raised(configure, box):
    configure("process_limit = 50")
    mine = box()
    assert mine.does("prlimit --nproc --noheadings --output SOFT,HARD").split() == ["50", "50"]
    assert not mine.can(["prlimit --nproc=51 true"])


@pytest.mark.parametrize("key", ["memory_limit_mb", "process_limit"])
def test_a_child_cannot_have_looser_limits(key):
    none, low, high = (SandboxSettings(backend="nono", **{key: limit}) for limit in (0, 100, 200))
    assert none.excess_over(low) and high.excess_over(low)
    assert not (low.excess_over(low) or low.excess_over(high) or low.excess_over(none))


def test_the_doctor_accepts_a_granted_repository_where_a_launch_does(world, configure):
    configure(f'write_dirs = ["{world.make_repo("library")}"]')
    findings = json.loads(world.run("--json", "doctor").stdout)["findings"]
    levels = {each["level"] for each in findings if each["check"] == "sandbox"}
    assert "ok" in levels and "failure" not in levels
