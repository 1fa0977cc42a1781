"""`gr new --unattended`, which turns an agent's permission prompts off inside a full sandbox."""

import pytest

from graithd.sandbox.level import level_of
from graithd.sandbox.settings import SandboxSettings

pytestmark = pytest.mark.nono


@pytest.fixture
def cli(world):
    """Return the config of a stand-in for Gemini CLI, which prints its arguments."""
    (program := world.home / "bin/cli").parent.mkdir()
    program.write_text('#!/bin/sh\necho "given: $*"; exec cat\n')
    program.chmod(0o755)
    return f'[agents.cli]\ncommand = "{program}"\nadapter = "gemini"\nargs = ["--approval-mode", "plan"]\n'


def test_it_needs_a_sandbox_and_a_flag(world, cli):
    world.configure(cli)
    assert "with no sandbox" in world.refused("new", "a", "--agent", "cli", "--unattended")["message"]
    assert "knows no flag" in world.refused("new", "a", "--unattended")["message"]
    world.configure(f"{cli}unattended = true")
    assert "with no sandbox" in world.refused("new", "a", "--agent", "cli")["message"]


def test_it_lasts_only_while_the_sandbox_is_full_and_is_not_passed_on(world, configure, box, cli):
    if level_of(SandboxSettings(backend="nono")).level != "full":
        pytest.skip("this machine has no full sandbox")
    configure(f"{cli}unattended = true")
    world.new("free", "--agent", "cli")
    world.gr("fork", "free", "copy")
    for name in "free", "copy":
        world.shows(name, "given: --approval-mode=yolo --session-id")
    refusals = box().refusals(["new kid --agent cli --unattended", "new kid --agent cli"])
    assert list(refusals.values()) == ["forbidden", None]
    world.shows("kid", "given: --approval-mode plan")
    configure(f'features = ["docker"]\n{cli}')
    for command in ["restart", "free"], ["fork", "free", "a"], ["new", "a", "--agent", "cli", "--unattended"]:
        assert "partial sandbox" in world.refused(*command)["message"]
    assert world.info("free")["status"] == "running"
