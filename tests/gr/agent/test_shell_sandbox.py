"""What the kernel really allows the built-in agent's commands, and who can let one out."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from gr.agent.factory import AgentFactory
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ToolCall
from gr.agent.options import AgentOptions
from gr.agent.permissions.rules import PermissionRule
from gr.agent.tools.shell import Bash, ReadOutput
from graithd.sandbox.launcher import SOCKET_ABI, landlock_abi
from protocol.config.schema import BuiltinConfig, ShellSandbox
from protocol.errors import GraithError
from protocol.messages.sandbox import ShellSandboxSettings
from tests.gr.agent.conftest import bash, call
from tests.support import warm
from tests.support.models import Say

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it asserts on Landlock")]

ON = '[builtin.shell_sandbox]\nmode = "workspace-write"\n'


def python(code):
    return f"python -IS -c {json.dumps(f'from socket import *; {code}')}"


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("dummy")
    return path


def test_a_command_stays_in_and_cannot_get_out_through_graith(world, agent, models):
    world.drop_privileges()
    home, paths = world.home, world.paths
    world.git("worktree", "add", "-q", tree := paths.worktrees / "app/task")
    secrets = [put(each) for each in (paths.token, agent.home / "logs/x", home / ".ssh/id_rsa")]
    put(home / "notes"), put(home / "cache/x"), paths.make_run_dir()
    agent.configure(f'{ON}write_dirs = ["~/cache"]\n[sandbox]\nallow_env = ["MINE"]')
    world.git("init", "-q", home / "cache/library")
    (config := home / "other.toml").write_text(world.config.read_text())
    world.git("init", "-q", "--separate-git-dir", (split := put(home / "split/f").parent) / ".bare", split)
    world.env |= dict.fromkeys(["GRAITH_TOKEN", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "MINE"], "dummy")
    with socket.socket(socket.AF_UNIX) as daemon, socket.socket(type=socket.SOCK_DGRAM) as udp:
        daemon.bind(str(paths.socket)), daemon.listen(), udp.bind(("127.0.0.1", 0))
        allowed = [
            "mkdir a b && echo x > a/f && mv a/f b/ && cat b/f > /dev/stderr",
            f'echo x > "$TMPDIR/f"; echo x > ~/cache/f && echo x > {world.repo}/f',
            "cat ~/notes && ls ~ / && git status && git log",
            'test -z "$GRAITH_TOKEN$CUSTOM_API_KEY$GITHUB_TOKEN$AWS_SECRET_ACCESS_KEY" -a -n "$MINE"',
            python("import os; os.openpty()"),
        ]
        denied = [
            *("echo x > ~/notes", "touch ~/new", f"echo x > {agent.home}/permissions.json"),
            *(f"cat {each}" for each in (*secrets, world.config, config, "/proc/$PPID/environ")),
            *("echo x > .git", "mv .git gone", "git commit --allow-empty -m x"),
            "echo x >> ~/cache/library/.git/config",
            f"echo x >> {split}/.bare/config",
            *(f"echo x >> {world.repo}/.git/{name}" for name in ("config", "hooks/pre-commit")),
            python(f"create_connection({models.server_address})"),
            python(f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})"),
            *[python(f"socket(AF_UNIX).connect('{paths.socket}')")] * (landlock_abi() >= SOCKET_ABI),
        ]
        script = "\n".join(f"({each}) &>/dev/null; echo $(($? > 0))" for each in allowed + denied)
        models.play([bash(script), bash("touch ~/new"), call("BashOutside", command="touch ~/new")])
        flags = ["agent", "-p", "Go", "--permission-mode", "bypassPermissions", "--add-dir", str(world.repo)]
        flags = ["--config", str(config), *flags, "--add-dir", str(split)]
        done = warm.run(flags, tree, world.env, "", agent.imported, world.wrapper)
    assert done.returncode == 0, done.stderr
    codes, refused, unasked = models.turns[-1].texts("result")
    assert dict(zip(allowed + denied, codes.split(), strict=False)) == (
        dict.fromkeys(allowed, "0") | dict.fromkeys(denied, "1")
    ), codes
    assert "[sandbox]" in refused and "nobody is there" in unasked and not (home / "new").exists()
    assert "Bash runs in a sandbox" in models.turns[-1].body


def test_git_stays_read_only_with_no_namespaces(world):
    world.drop_privileges()
    put(world.repo / "src/a"), put(world.repo / "top"), (world.repo / "link").symlink_to(world.repo / ".git")
    request = ShellSandboxSettings(True, False, (str(world.repo),), (), (f"{world.repo}/.git",), (), ())
    code = "import sys, graithd.sandbox.shell as s; s._can_mount = lambda: False; s.main(sys.argv[1])"

    def output_of(*argv):
        return subprocess.run(
            [*world.wrapper, *argv], env=world.env, cwd=world.repo, capture_output=True
        ).stdout

    wrapper = json.loads(output_of(sys.executable, "-c", code, msgspec.json.encode(request)))
    assert str(world.repo) in wrapper["split_folders"]
    files = 'src/new top "$TMPDIR/a" .git/config .git/hooks/new link/config'
    script = f"for file in {files}; do echo >>$file; echo $?; done"
    codes = output_of(*wrapper["argv"], "bash", "-c", script).split()
    assert codes == [b"0", b"0", b"0", b"1", b"1", b"1"]


class Person:
    def __init__(self, *choices):
        self.choices, self.asked = list(choices), []

    async def answer(self, question, options, about=""):
        self.asked.append(question)
        return options[self.choices.pop(0)]


def agent_in(folder, person=None, **sandbox):
    folder.mkdir(exist_ok=True)
    settings = BuiltinConfig(shell_sandbox=ShellSandbox(**{"mode": "workspace-write"} | sandbox))
    factory = AgentFactory(AgentOptions(folder, settings, bare=True), lambda event: None)
    return factory.build_agent(Conversation("test", None), factory.model("ollama/test"), person)


def test_only_the_person_lets_a_command_out(own_environment, tmp_path):
    once, for_this_run, no = range(3)
    person, log = Person(no, once, for_this_run, once), Path.home() / "log"
    context, append = agent_in(tmp_path / "app", person).context, Bash("echo x >> ~/log")

    async def work():
        assert "the person said: No" in (await append.run(context)).text and not log.exists()
        assert not any([(await append.run(context)).failed for _ in range(3)])
        assert (await Bash("exit 3").run(context)).text == "Exit code 3"
        await Bash("echo y >> ~/log", run_in_background=True).run(context)
        assert "Started as job2" in (await ReadOutput("job1", wait=60).run(context)).text
        await ReadOutput("job2", wait=60).run(context)

    asyncio.run(work())
    assert log.read_text().split() == ["x", "x", "x", "y"] and len(person.asked) == 4
    assert "echo x >> ~/log" in person.asked[0] and "Permission denied" in person.asked[0]


def test_asking_outright_takes_the_rules_for_bash_and_the_person(own_environment, tmp_path):
    once, no = 0, 2
    agent = agent_in(tmp_path / "app", person := Person(no, once))
    agent.context.policy.grants.save([PermissionRule("Bash")], "everywhere")
    agent.context.policy.grants.save([PermissionRule("Bash", f"touch {tmp_path}/denied")], "denied")
    commands = {
        name: json.dumps({"command": f"touch {tmp_path}/{name}"}) for name in ("denied", "refused", "let")
    }
    asyncio.run(
        agent.tool_runner.run([ToolCall(name, "BashOutside", each) for name, each in commands.items()])
    )
    assert [name for name in commands if (tmp_path / name).exists()] == ["let"] and len(person.asked) == 2


def test_what_cannot_be_enforced_is_refused(own_environment):
    with pytest.raises(GraithError, match="cannot be enforced: a command that can write in ~ could change"):
        asyncio.run(Bash("touch ran").run(agent_in(Path.home()).context))
    assert not os.path.exists(Path.home() / "ran")


def test_read_only_with_the_network(own_environment, tmp_path, models):
    context = agent_in(tmp_path / "app", mode="read-only", network=True).context
    line = f"{sys.exec_prefix}/bin/{python(f'create_connection({models.server_address})')} && touch f"
    assert asyncio.run(Bash(line).run(context)).text.startswith("touch: cannot touch 'f': Permission denied")


def test_at_the_prompt(world, agent, models):
    terminal = agent.terminal("--allowed-tools", "Bash")
    terminal.type("/sandbox on\r")
    terminal.shows("sandbox: workspace-write")
    terminal.type("!touch ~/mine && echo made-$((1+1))\r")
    terminal.shows("made-2")
    models.play(bash("touch ~/its"), Say("Finished"))
    terminal.type("Go\r")
    terminal.shows("Run this again outside the sandbox?")
    assert not (world.home / "its").exists()
    terminal.type("1\r")
    terminal.shows("Finished")
    assert (world.home / "its").exists()
