"""Sandbox settings: merging, refusals, and the input to nono and safehouse."""

import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest

from graithd.sandbox import safehouse
from graithd.sandbox.embedded import check_kernel
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.settings import SandboxSettings
from protocol.errors import GraithError
from tests.support.box import SANDBOX, script_runner_config
from tests.support.puppet import Probe
from tests.support.world import PROBE

SCHEMA = json.loads(Path(__file__).with_name("nono-profile.schema.json").read_text())
REFUSALS = {
    'read_dirs = ["~"]': "would expose",
    'read_dirs = ["~/.ssh"]': "deny_credentials",
    'read_dirs = ["~/link"]': "deny_credentials",
    'read_dirs = ["~/data"]': "graith_state",
    'write_dirs = ["~/config/graith"]': "graith_config",
    f'write_dirs = ["{sys.prefix}/lib"]': "graith's code",
    'write_dirs = ["~/app"]': "~/app/.git writable",
    'write_dirs = ["~/app/.git/hooks"]': "~/app/.git writable",
    'write_dirs = ["~/a"]\nread_dirs = ["~/a/b"]': "~/a/b writable",
    'write_dirs = ["~/.claude/hooks"]': "plant hooks",
    'write_dirs = ["~/dotfiles"]': "plant hooks or programs for ~/.claude",
    'read_dirs = ["~/.bashrc"]': "deny_shell_configs",
    'write_dirs = ["~/.gitconfig"]': "deny_credentials",
    'read_dirs = ["~/config/gh"]': "deny_credentials",
    'write_dirs = ["~/a", "~/a/*"]': "an agent could have made that link",
    'read_dirs = ["~/via"]\n[agents.shell.sandbox]\nwrite_dirs = ["~/a"]': "~/a/out leads to ~/private",
    'network.allowed_domains = ["a"]': "did you mean allow_domains?",
    'network.allow_domains = ["a:443"]': "leave out the port",
    'read_dirs = "~/a"': "expected array",
    'read_dirs = ["a"]': "not a full path",
    'signal_mode = "allow_all"': "nono CLI",
    'network.allow_domains = ["https://api.example.com/v1/**"]': "nono CLI",
    'network = { block = true, allow_domains = ["a"] }': "choose one",
    'command = "no-such-nono"': "not on your PATH",
    'command = "true"': "is not nono 0.74.0",
    '[agents.box.sandbox]\nbackend = "safehouse"\nnetwork.block = true': "cannot limit the network",
    '[agents.box.sandbox]\nbackend = "safehouse"\nfeatures = ["wide-read"]': "token",
}


@pytest.mark.nono
def test_what_cannot_be_enforced_is_refused_and_leaves_nothing(world, configure):
    for name in ".ssh", "a/b", ".claude/hooks", "dotfiles", "config/gh", "private":
        (world.home / name).mkdir(parents=True)
    (world.home / "a/out").symlink_to("../private")
    (world.home / "via").symlink_to("a/out")
    (world.home / ".bashrc").touch()
    (world.home / ".claude/settings.json").symlink_to("../dotfiles/claude.json")
    (world.home / "link").symlink_to(".ssh")
    for settings, cause in REFUSALS.items():
        # The change applies without a reload.
        world.configure(f"{SANDBOX}{settings}\n{script_runner_config()}")
        assert cause in world.refused("new", "a", "--agent", "box")["text"]
    assert world.sessions() == {}
    assert not world.paths.worktrees.exists()


@pytest.mark.nono
def test_two_lines_turn_it_on_in_a_running_daemon(world):
    assert not world.new("before")["sandboxed"]
    world.configure(SANDBOX)
    assert world.new("after")["sandboxed"]


@pytest.mark.nono
def test_a_shared_folder_is_held_to_the_rules_of_a_grant(world, configure):
    configure("[agents.shell.sandbox]\ndisabled = true")
    world.git("init", world.home)
    world.commit(world.home, "dotfile")
    world.new("dots", "--in-place", cwd=world.home)
    assert "would expose" in world.refused("new", "a", "--agent", "box", "--share-worktree", "dots")["text"]


@pytest.mark.nono
def test_linked_tools_and_skills_work_and_a_later_login_is_found(world):
    for name in ".local/bin", "tools", ".claude/skills", "skill":
        (world.home / name).mkdir(parents=True)
    (tool := world.home / "tools/tool").write_text("#!/bin/sh\necho ran\n")
    tool.chmod(0o755)
    (world.home / ".local/bin/tool").symlink_to(tool)
    (world.home / "skill/SKILL.md").write_text("skill\n")
    (world.home / ".claude/skills/one").symlink_to(world.home / "skill")
    world.env["PATH"] += f":{world.home}/.local/bin"
    script = "cd $CLAUDE_CONFIG_DIR; echo $(tool) $CARGO_HOME $(cat skills/one/SKILL.md .credentials.json)"
    (agent := world.home / ".local/bin/agent").write_text(f"#!/bin/sh\n{script}; exec cat\n")
    agent.chmod(0o755)
    world.drop_privileges()
    world.configure(f'{SANDBOX}[agents.box]\ncommand = "agent"\nadapter = "claude"\nenv.CARGO_HOME = "/mine"')
    world.new("box", "--agent", "box")
    world.shows("box", "ran /mine skill")
    (world.home / ".claude/.credentials.json").write_text("login\n")
    world.gr("restart", "box")
    world.shows("box", "ran /mine skill login")


@pytest.mark.nono
def test_grant_of_an_agents_folder_opens_only_its_records(world, configure, box):
    for name in "projects", "hooks":
        (world.home / ".claude" / name).mkdir(parents=True)
    (world.home / ".claude.json").write_text("{}")
    configure('write_dirs = ["~/.claude", "~/.claude.json"]')
    places = ".claude/projects/a", ".claude/hooks/a", ".claude/settings.json", ".claude.json"
    box().can([f"echo planted >>~/{place}" for place in places])
    # A write can succeed in the sandbox's own home, so only the person's files tell what it reached.
    files = [world.home / place for place in places]
    assert [file for file in files if file.exists() and "planted" in file.read_text()] == files[:1]


@pytest.mark.parametrize(
    ("settings", "abi"),
    [({}, 1), ({"block": True}, 4), ({"domains": ["a"]}, 4), ({"signal_mode": "isolated"}, 6)],
)
def test_older_kernels_are_refused_what_they_lack(settings, abi):
    check_kernel(SandboxSettings(backend="nono", **settings), abi)
    with pytest.raises(GraithError, match="Linux"):
        check_kernel(SandboxSettings(backend="nono", **settings), abi - 1)


def test_merged_profile_fits_the_schema_of_nono(world, configure):
    for name in "common", "own":
        (world.home / name).mkdir()
    configure("""
        read_dirs = ["~/common"]
        signal_mode = "allow_all"
        network.block = true
        [agents.codex.sandbox]
        write_dirs = ["~/own"]
        signal_mode = "isolated"
        network.allow_domains = ["github.com", "https://a.example/**", "https://b.example/v1/**"]
    """)
    common, own = (world.json("sandbox", "profile", *flags) for flags in ([], ["--agent", "codex"]))
    for profile in common, own:
        jsonschema.validate(profile, SCHEMA)
        assert str(world.home / "common") in profile["filesystem"]["read"]
        assert (str(world.home / "own") in profile["filesystem"]["allow"]) == (profile is own)
    assert (common["network"], own["security"]) == ({"block": True}, {"signal_mode": "isolated"})
    rule = {"domain": "b.example", "endpoints": [{"method": "*", "path": "/v1/**"}]}
    assert own["network"] == {"allow_domain": ["github.com", "a.example", rule]}
    assert not world.paths.sandboxes.exists()


def test_command_line_of_safehouse(world):
    (world.home / "docs").mkdir()
    world.configure('[sandbox]\nfeatures = ["ssh", "pty", "shm", "clipboard"]\nread_dirs = ["~/docs"]')
    argv = world.json("sandbox", "profile", "--backend", "safehouse", "--agent", "shell")
    options = dict(word[2:].split("=", 1) for word in argv[1:-2])
    assert (argv[0], *argv[-2:]) == ("safehouse", "--", "/bin/sh")
    assert (options["workdir"], options["enable"]) == ("", "ssh,clipboard")
    assert str(world.home / "docs") in options["add-dirs-ro"].split(":")
    assert "PATH" in options["env-pass"].split(",")
    assert "GRAITH_TOKEN" not in options["env-pass"].split(",")


def test_safehouse_is_denied_what_it_would_grant_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path.resolve()))
    settings = SandboxSettings(backend="safehouse", command="safehouse")
    policy = SandboxPolicy(settings, [f"{home}/.claude/settings.json"], [f"{home}/tree"], [])
    (option,) = (arg for arg in safehouse.command(policy, {}, home) if arg.startswith("--append-profile="))
    rules = re.findall(r'\((\w+) (\S+) \(subpath "(.*)"', Path(option.partition("=")[2]).read_text())

    def decision(operation, name):
        return [rule for rule, op, path in rules if op == operation and (home / name).is_relative_to(path)][
            -1
        ]

    for name in (
        ".config/gh/hosts.yml",
        ".npmrc",
        ".pypirc",
        ".claude/.credentials.json",
        "Library/Keychains/a",
    ):
        assert decision("file-read-data", name) == decision("file-write*", name) == "deny"
    for name in ".cargo/bin/a", ".local/pipx/a", ".local/share/uv/a", ".claude/settings.json":
        assert decision("file-write*", name) == "deny"
    assert decision("file-write*", "tree/a") == decision("file-read-data", ".claude/settings.json") == "allow"


@pytest.mark.nono
def test_a_limit_turns_the_sandbox_on(world):
    world.drop_privileges()
    world.configure(script_runner_config())
    world.new("before", "--agent", "box", "--no-repo")
    world.configure(f"sandbox.network.block = true\n{script_runner_config()}")
    assert world.new("limited", "--agent", "box", "--no-repo")["sandboxed"]
    assert world.json("sandbox", "why", "--session", "limited", "--host", "a.example")["status"] == "denied"
    assert not world.new("shell", "--no-repo")["sandboxed"]
    assert "does not hold for before" in world.run("restart", "before").stderr
    assert world.info("before")["status"] == "running"
    world.configure(f"sandbox = {{ enabled = false, network.block = true }}\n{script_runner_config()}")
    assert "sandbox.network.block cannot hold" in world.refused("new", "a", "--agent", "box")["message"]


def test_what_the_nono_cli_is_run_with(world, configure):
    """A stand-in for the nono CLI records its arguments, and confines nothing."""
    (cli := world.home / "nono").write_text(f"""#!/bin/sh
        [ "$1" = --version ] && exec echo nono 0.74.0
        PROBES={world.env["PROBES"]} exec {sys.executable} {PROBE} "$@"
    """)
    cli.chmod(0o755)
    configure('command = "~/nono"\nallow_env = ["*"]')
    launch = Probe(world, world.new("a", "--no-repo", env={"NONO_ALLOW": "/"})).launch
    assert launch["argv"][:5] + launch["argv"][6:8] == [
        "run",
        "--silent",
        "--no-diagnostics",
        "--no-audit",
        "--profile",
        "--",
        "/usr/bin/env",
    ]
    # nono must not take its config or state from a folder that is meant for the agent.
    assert launch["argv"][8] == f"XDG_CONFIG_HOME={world.env['XDG_CONFIG_HOME']}"
    assert launch["env"]["HOME"] == str(world.home)
    assert "XDG_CONFIG_HOME" not in launch["env"]
    profile = json.loads(Path(launch["argv"][5]).read_text())
    jsonschema.validate(profile, SCHEMA)
    assert launch["cwd"] in profile["filesystem"]["allow"]
    assert {"system_write_macos", "dangerous_commands"} <= set(profile["groups"]["exclude"])
    assert "NONO_ALLOW" not in launch["env"]
