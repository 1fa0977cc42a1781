"""What the kernel really allows a sandboxed session."""

import contextlib
import json
import os
import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graithd.sandbox.launcher import SIGNAL_ABI, landlock_abi
from tests.support.box import SandboxedSession
from tests.support.waiting import until

pytestmark = pytest.mark.nono
linux = pytest.mark.skipif(sys.platform != "linux", reason="test_backends.py has what holds on macOS")


def python(code):
    return f"python -c {json.dumps(code)}"


def connect(path):
    return python(f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})")


def put(path, text="dummy"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_why_agrees_with_the_kernel(world, configure, box):
    home = world.home
    names = (
        "docs/a",
        "out-1/a",
        "out-2/a",
        "out-1x/a",
        "private/a",
        ".ssh/id_rsa",
        ".aws/credentials",
        ".zlogin",
    )
    files = [put(home / name) for name in names]
    put(home / ".bashrc", "export KEY=heron")
    configure('read_dirs = ["~/docs"]\nwrite_dirs = ["~/out-?"]')
    other, mine = box("other"), box()
    assert "heron" not in mine.does("cat ~/.bashrc")  # The sandbox has one of its own.
    (home / "docs/link").symlink_to(home / ".ssh/id_rsa")
    (home / "docs/out").symlink_to(home / "out-1/a")
    files += [
        home / "docs/link",
        home / "docs/out",
        home / "docs/../private/a",
        put(world.root / "tmp/a"),
    ]
    files += [world.paths.token, world.paths.state, world.paths.keeper_lock, world.config, world.paths.hook]
    files += [
        world.repo / "README",
        world.repo / ".git/config",
        put(world.repo / ".git/hooks/a"),
        "/etc/passwd",
    ]
    files += [each.tree / "README" for each in (mine, other)] + [put(other.folder / "tmp/a"), __file__]
    files += [mine.folder / "read/config", put(mine.folder / "home/a"), "/dev/null"]
    # A file that the agent makes in its private home or /tmp is not the person's.
    for op, attempt in ("read", ": < {}"), ("write", "test -e {0} && : >> {0}"):
        possible = mine.can([attempt.format(file) for file in files])
        said = [
            f
            for f in files
            if world.json("sandbox", "why", "--session", "box", "--path", f, "--op", op)["status"]
            == "allowed"
        ]
        assert possible == [attempt.format(file) for file in said]
    assert said == [
        home / "out-1/a",
        home / "out-2/a",
        home / "docs/out",
        mine.tree / "README",
        *files[-2:],
    ]
    assert world.gr("sandbox", "why", "--path", "~/.ssh/id_rsa").startswith("denied (deny_credentials)")
    assert world.json("sandbox", "why", "--path", "~/docs/a", "--op", "readwrite")["reason"] == "read_only"


def test_environment_is_an_allowlist(world, configure, box):
    configure('allow_env = ["MY_*"]')
    env = {"MY_SETTING": "1", "AWS_SECRET_ACCESS_KEY": "dummy", "SSH_AUTH_SOCK": "/nowhere"}
    names = {line.partition("=")[0] for line in box(env=env).does("env").splitlines()}
    assert names & {*env, "PATH", "GRAITH_TOKEN"} == {"MY_SETTING", "PATH", "GRAITH_TOKEN"}


@linux
def test_other_processes_terminals_and_sockets_are_out_of_reach(world, level, box):
    other, mine = box("other").session["pid"], box()
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind(str(world.root / "outside.sock"))
        outside.listen()
        terminal = os.readlink(f"/proc/{other}/fd/0")
        attempts = [f"cat /proc/{other}/environ", f": > {terminal}", connect(world.root / "outside.sock")]
        if level == "full" or landlock_abi() >= SIGNAL_ABI:
            attempts.append(f"kill -0 {other}")
        own = ["sleep 9 & kill $!", "mkdir a b; touch a/f; mv a/f b/f", "gr list", ": > /dev/tty"]
        (own if level == "full" else attempts).append(python("import os; os.openpty()"))
        assert mine.can(attempts + own) == own
    assert mine.session["sandbox_level"] == level


def test_features(world, configure, box):
    configure('features = ["ssh", "pty", "shm", "keychain"]')
    key, hosts = put(world.home / ".ssh/id_rsa"), put(world.home / ".ssh/known_hosts")
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(path := str(world.root / "agent.sock"))
        agent.listen()
        assert "no feature 'keychain'" in world.run("new", "other", "--agent", "box").stderr
        mine = box(env={"SSH_AUTH_SOCK": path})
        granted = [
            python("import os, socket; socket.socket(socket.AF_UNIX).connect(os.environ['SSH_AUTH_SOCK'])")
        ]
        granted += [
            f"cat {hosts}",
            python("import os; os.openpty()"),
            python("import multiprocessing as m; m.Lock()"),
        ]
        assert mine.can([*granted, f"cat {key}"]) == granted
        assert sys.platform != "linux" or mine.does("ls /dev/pts") == "ptmx"


@pytest.fixture
def server(world):
    handler = partial(SimpleHTTPRequestHandler, directory=world.repo)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def fetch(host, port):
    return python(f"import urllib.request as u; u.urlopen('http://{host}:{port}/README', timeout=9)")


@pytest.mark.parametrize("network", ["", "block = true", 'allow_domains = ["localhost"]'])
def test_network_without_namespaces(world, no_namespaces, configure, box, server, network):
    configure(f"[sandbox.network]\n{network}")
    mine = box()
    world.kill()
    direct = python(f"import socket; socket.create_connection(('127.0.0.1', {server}))")
    udp = python(
        f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'a', ('127.0.0.1', {server}))"
    )
    hosts = {host: fetch(host, server) for host in ("localhost", "127.0.0.1")}
    possible = mine.can([*hosts.values(), direct, udp, "gr list"])
    listed = [hosts["localhost"]] if "allow" in network else []
    assert possible == ([*listed, "gr list"] if network else [*hosts.values(), direct, udp, "gr list"])
    for host, attempt in hosts.items():
        assert (world.json("sandbox", "why", "--host", host, "--port", server)["status"] == "allowed") == (
            attempt in possible
        )
    world.gr("type", "box", "--no-newline", "\x04")
    until(lambda: not any("launcher" in " ".join(command_line(process)) for process in world.processes()))


def command_line(process):
    with contextlib.suppress(Exception):
        return process.cmdline()
    return []


def test_shared_worktree_is_read_only(world, box):
    owner = box("owner")
    assert world.run("new", "reader", "--agent", "box", "--share-worktree", "owner").stderr == ""
    reading = ["cat README", "git log", "git status"]
    assert (
        SandboxedSession(world, "reader").can(
            [*reading, "touch new", ": >> README", "git commit --allow-empty -m a"]
        )
        == reading
    )
    assert owner.can(["touch new"])


def test_tools_from_pyenv_nvm_and_pipx_work(world, box):
    home = world.home
    scripts = {
        ".pyenv/shims/snake": f"exec {home}/.pyenv/versions/3/bin/snake",
        ".pyenv/versions/3/bin/snake": "true",
        ".nvm/versions/node/v1/lib/node_modules/a/cli": "true",
        ".local/share/pipx/venvs/a/bin/tool": "true",
    }
    for name, script in scripts.items():
        put(home / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    for link, target in (".nvm/versions/node/v1/bin/pack", [*scripts][2]), (".local/bin/tool", [*scripts][3]):
        (home / link).parent.mkdir()
        (home / link).symlink_to(home / target)
    key, private = put(home / ".ssh/id_rsa"), put(home / ".local/share/other/a")
    path = (
        f"{home}/.pyenv/shims:{home}/.nvm/versions/node/v1/bin:{home}/.local/bin:{home}:{world.env['PATH']}"
    )
    tools = ["snake", "pack", "tool"]
    assert box(env={"PATH": path}).can([*tools, f"cat {key}", f"cat {private}"]) == tools


def test_restart_and_fork_are_confined_by_the_config_as_it_is_then(world, configure, box):
    attempts = [f"cat {put(world.home / name / 'a')}" for name in ("one", "two")]
    configure('write_dirs = ["~/one"]')
    mine = box("box", "--no-repo")
    assert mine.can(attempts) == attempts[:1]
    mine.does(f"echo text > notes; ln -s {world.paths.token} link")
    configure('write_dirs = ["~/two"]')
    world.gr("restart", "box")
    world.gr("fork", "box", "copy")
    assert mine.can(attempts) == attempts[1:]
    assert SandboxedSession(world, "copy").can([*attempts, "grep text notes", "cat link"]) == [
        attempts[1],
        "grep text notes",
    ]
    configure("[agents.box.sandbox]\ndisabled = true")
    assert "keeps the sandbox" in world.run("restart", "box").stderr
    assert world.info("box")["sandboxed"]


def test_the_persons_shell_is_confined_and_the_bar_says_so(world, box):
    box()
    terminal = world.terminal("attach", "box")
    terminal.shows("sandbox")
    terminal.press("s")
    terminal.shows("$")
    terminal.type(f"touch mine; cat {world.paths.token}; stty size\r")
    terminal.shows("No such file" if sys.platform == "linux" else "not permitted", "24 80")
    terminal.type("exit\r")
    terminal.is_on("box")
    assert world.info("box")["dirty"]
