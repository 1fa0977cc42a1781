"""A day's work under the default config, in which every agent but `shell` is sandboxed."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.box import SandboxedSession, forbid_namespaces, script_runner_config

pytestmark = pytest.mark.nono


@pytest.fixture(autouse=True)
def default_config(world):
    world.use_default_sandbox()
    world.configure(f'{script_runner_config()}[agents.free]\ncommand = "cat"\nsandbox.disabled = true')


def test_the_list_marks_only_the_sessions_that_lack_a_sandbox(world):
    (world.home / "secret").write_text("x")
    assert world.new("box", "--agent", "box")["no_sandbox_reason"] is None
    assert not world.new("shell")["sandboxed"]
    assert "No sandbox" not in world.gr("list") and " none " not in world.gr("list")
    assert world.new("free", "--agent", "free")["no_sandbox_reason"] == "the config gives free none"
    listed = world.gr("list")
    assert listed.count(" none ") == 1 and listed.endswith("for free, since the config gives free none\n")
    assert "none, since the config" in world.gr("info", "free")
    world.terminal("attach", "free").shows("no sandbox")

    box = SandboxedSession(world, "box")
    assert box.can([f"cat {world.home}/secret", "cat README"]) == ["cat README"]
    assert json.loads(box.does("gr new kid --agent shell 2>/dev/null"))["sandboxed"]
    assert world.new("beside", "--share-worktree", "box")["sandboxed"]
    for command in "env -u GRAITH_TOKEN gr list", f"env -i HOME=$HOME {world.program} list":
        assert "only the agent has one" in box.run(command).output


@pytest.mark.repositories
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")
def test_without_namespaces_the_default_is_a_partial_sandbox(world):
    forbid_namespaces(world)
    assert world.new("box", "--agent", "box")["sandbox_level"] == "partial"
    world.terminal("attach", "box").shows("partial sandbox")
    box = SandboxedSession(world, "box")
    for command in "env -u GRAITH_TOKEN gr list", f"env -i HOME=$HOME {world.program} list":
        assert "only the agent has one" in box.run(command).output
    terminal = world.terminal("new", "here", "--agent", "box", "--in-place")
    terminal.shows("no sandbox  ")
    terminal.press("d")
    terminal.shows("[detached from here]\nwarning: here has no sandbox, since")


@pytest.mark.repositories
def test_a_teardown_reaches_docker_with_the_feature_and_is_warned_of_without(world):
    (tools := world.home / "tools").mkdir()
    connect = "import os, socket; socket.socket(socket.AF_UNIX).connect(os.environ['DOCKER_HOST'][7:])"
    (tools / "docker").write_text(
        f"#!{sys.executable}\nimport sys; sys.excepthook = lambda *_: 0\n{connect}\nprint('reached')\n"
    )
    (tools / "docker").chmod(0o755)
    address = world.root / "runtime/docker.sock"
    world.env |= {"PATH": f"{tools}:{world.env['PATH']}", "DOCKER_HOST": f"unix://{address}"}
    (world.repo / ".graith.toml").write_text('teardown = "docker compose -p $GRAITH_SESSION_ID down"')
    world.gr("trust")
    with socket.create_server(str(address), family=socket.AF_UNIX):
        assert 'add "docker" to sandbox.features' in world.run("new", "a", "--agent", "box").stderr
        assert "reached" not in world.run("delete", "a").stderr
        world.gr("config", "set", "sandbox.features", '["docker"]')
        assert world.new("b", "--agent", "box")["sandbox_level"] == "partial"
        assert "reached" in world.run("delete", "b").stderr


@pytest.mark.repositories
def test_repositories_at_odd_places(world):
    (world.home / "link").symlink_to(world.make_repo("real"))
    world.git("init", "-b", "main", cwd=world.home)
    world.commit(world.home, "README")
    outside = world.make_repo("../outside")
    for name, repo in ("linked", world.home / "link"), ("home", world.home), ("outside", outside):
        assert world.new(name, "--agent", "box", "-C", repo)["sandboxed"]
        box = SandboxedSession(world, name)
        box.does("echo x >work; git add work; git commit -qm Work")
        assert not box.can([f"cat {world.paths.token}", f"cat {world.config}"])
        world.gr("merge", name)
        assert Path(repo, "work").exists()
    in_home = world.new("in-home", "--agent", "box", "--in-place", cwd=world.home)
    beside = world.new("beside", "--agent", "box", "--share-worktree", "in-home")
    assert in_home["no_sandbox_reason"] and beside["no_sandbox_reason"]


def test_ones_own_agents_run_with_the_files_that_their_tables_name(world):
    home, venv = world.home, world.home / "venvs/bot"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "library.py").write_text("WORD = 'library'")
    for name in "scripts", "private":
        (home / name).mkdir()
    (home / "scripts/helper.py").write_text("WORD = 'helper'")
    (home / "bot.conf").write_text("conf")
    (home / "private/notes").touch()
    (script := home / "scripts/bot.py").write_text(
        f"#!{venv}/bin/python\nimport helper, library, os\n"
        f"sees = os.access('{home}/private/notes', os.R_OK)\n"
        "print(helper.WORD, library.WORD, open(os.environ['CONF']).read(), sees)\ninput()\n"
    )
    script.chmod(0o755)
    agents = {
        "direct": (script, ["--deny", f"{home}/private", f"never read {home}/private/notes"]),
        "interpreted": (venv / "bin/python", [script]),
        "wrapped": ("sh", ["-c", f"exec {venv}/bin/python ~/scripts/bot.py"]),
    }
    world.configure(
        "".join(
            f'[agents.{name}]\ncommand = "{command}"\nargs = {json.dumps([*map(str, args)])}\n'
            f'env.CONF = "{home}/bot.conf"\n'
            for name, (command, args) in agents.items()
        )
    )
    for name in agents:
        assert world.new(name, "--agent", name, "--no-repo")["sandboxed"]
        world.shows(name, "helper library conf False")
