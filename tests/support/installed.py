"""Helpers for the tests of installers and packages."""

import subprocess
from pathlib import Path

from graithd.sandbox.embedded import nono_problem
from tests.support.box import SandboxedSession, script_runner_config
from tests.support.waiting import alive, until

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def runs_sessions(world):
    """Check that the world's installed `gr` runs a session, restarts the daemon, sandboxes and stops."""
    world.use_default_sandbox(drop_privileges=False)
    agent = world.new("first", "--agent", "shell")["pid"]
    world.gr("type", "first", "gr status from-inside; echo $((6 * 7))")
    world.shows("first", "42")
    assert world.info("first")["summary_text"] == "from-inside"
    world.gr("daemon", "restart")
    terminal = world.terminal("dashboard")
    terminal.shows("first", "from-inside")
    terminal.close()
    assert (world.info("first")["pid"], alive(agent)) == (agent, True)
    world.configure(script_runner_config())
    world.gr("daemon", "reload")
    reason = world.new("box", "--agent", "box")["no_sandbox_reason"]
    if nono_problem():
        assert "nono-py" in reason
    else:
        assert SandboxedSession(world, "box").can(["gr list", f"cat {world.paths.token}"]) == ["gr list"]
    world.gr("daemon", "stop")
    until(lambda: not alive(agent))
