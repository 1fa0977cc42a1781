"""What all commands share: JSON, exit codes, and keeping other people's text inert."""

import json
import subprocess
import sys

import pytest

from gr.cli import command_names
from protocol import __version__
from tests.support.world import BIN

pytestmark = pytest.mark.cold


def test_json_works_before_and_after_the_command(world):
    for args in ["--json", "list"], ["list", "--json"], ["ls", "--agent-mode"]:
        assert json.loads(world.gr(*args)) == {"sessions": []}
    for args in ["--json", "m", "topics"], ["msg", "--json", "topics"], ["msg", "topics", "--json"]:
        assert json.loads(world.gr(*args)) == {"topics": []}


@pytest.mark.parametrize(
    ("env", "is_json"),
    [
        ({}, False),
        ({"GR_AGENT_MODE": "1"}, True),
        ({"CLAUDECODE": "1"}, True),
        ({"GRAITH_SESSION_ID": "x"}, True),
        ({"GRAITH_SESSION_ID": "x", "GR_AGENT_MODE": "0"}, False),
    ],
)
def test_agent_mode_is_detected_and_can_be_forced(world, env, is_json):
    assert world.gr("version", env=env).startswith("{") == is_json


def test_errors_have_their_exit_codes_and_streams(world):
    missing = world.run("stop", "nobody")
    assert (missing.returncode, missing.stdout) == (1, "")
    assert missing.stderr == "gr: no session is named 'nobody': `gr list` shows them\n"
    assert world.run("stop").returncode == world.run("frobnicate").returncode == 2
    assert world.refused("stop")["code"] == world.refused("list", "--nope")["code"] == "usage"
    assert world.refused("new", "caf\udce9")["code"] == "invalid"
    for command in "attach", "dashboard":
        assert world.refused(command)["code"] == "no_terminal"


def test_every_command_has_help_and_none_of_it_starts_a_daemon(world):
    for command in command_names():
        assert "--json" in world.gr(command, "--help")
    assert not world.daemon()["running"]


def test_all_three_programs_are_installed(world):
    for program in "gr", "graith", "graithd":
        result = subprocess.run([BIN / program, "--version"], env=world.env, capture_output=True, text=True)
        assert result.stdout.split()[-1] == __version__


def test_a_plain_command_imports_nothing_heavy(world):
    world.new("a")
    command = [sys.executable, "-X", "importtime", "-m", "gr", "list"]
    report = subprocess.run(
        command, env=world.env, cwd=world.home, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"asyncio", "rich", "textual", "psutil", "graithd", "tomllib", "subprocess"}


def test_list_fits_a_narrow_terminal(world):
    world.new("修复-" + "long-" * 10)
    world.gr("status", "修复-" + "long-" * 10, "word " * 40)
    terminal = world.terminal("list", cols=60)
    assert terminal.wait() == 0
    title, row, after = terminal.rows[:3]
    assert (title.split()[0], after) == ("NAME", "")
    assert "running" in row


def test_hostile_text_is_shown_as_text_everywhere(world):
    name = "[bold]$(touch $HOME/ran)"
    text = "[red]a\x1b]0;taken\x07\x1b[2J\x9b1m`touch $HOME/ran`[/]"
    world.new(name)
    printed = [world.gr("status", name, text), world.gr("msg", "send", "human", text)]
    printed += [
        world.gr("list"),
        world.gr("info", name),
        world.gr("msg", "inbox"),
        world.run("stop", text).stderr,
    ]
    assert not set("".join(printed)) & set("\x1b\x07\x9b")
    assert "[red]a␛]0;taken␇" in printed[-2]
    assert world.lines("msg", "inbox", "--all")[0]["body"] == text

    dashboard = world.terminal("dashboard", cols=200)
    dashboard.shows(name, "[red]a␛]0;taken␇␛[2J")
    dashboard.type("s")
    dashboard.shows(f"Stop {name}?")
    dashboard.type("n")
    dashboard.until(lambda: "Stop [" not in dashboard.text)
    dashboard.type("\r")
    dashboard.is_on(name)
    assert b"\x1b]0;taken" not in dashboard.output
    assert not (world.home / "ran").exists()
