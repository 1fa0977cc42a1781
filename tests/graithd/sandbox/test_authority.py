"""What a sandboxed session can do through graith, tried from inside."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.box import SANDBOX, SandboxedSession, script_runner_config

pytestmark = pytest.mark.nono

AGENTS = {
    "free": "disabled = true",
    "writer": 'write_dirs = ["~/extra"]',
    "reader": 'read_dirs = ["~/extra"]',
    "online": "network = {}",
    "featured": 'features = ["ssh"]',
    "nosy": 'allow_env = ["*"]',
}


def test_it_cannot_start_a_wider_session(world, configure, box):
    (world.home / "extra").mkdir()
    agents = "".join(
        f"{script_runner_config(name)}sandbox = {{ {setting} }}\n" for name, setting in AGENTS.items()
    )
    configure(f"network.block = true\n{agents}")
    box("other")
    mine = box()
    mine.does("git init -q $TMPDIR/made")
    commands = [f"new a --agent {name}" for name in AGENTS]
    commands += [f"new a --agent box {flags}" for flags in ("--in-place", "--share-worktree other")]
    commands += [f"new a --agent box -C {world.make_repo('private')}", "fork other a"]
    assert set(mine.refusals(commands).values()) == {"forbidden"}
    assert mine.refusals(["new a --agent box -C $TMPDIR/made"]).popitem()[1] == "sandbox"
    configure('write_dirs = ["~/extra"]')
    assert set(mine.refusals(["restart box", "fork box a", "new a --agent box"]).values()) == {"forbidden"}
    assert set(world.sessions()) == {"box", "other"}


def test_it_drives_only_its_own_tree(world, configure, box):
    configure(f"{script_runner_config('free')}sandbox.disabled = true")
    box("other")
    world.new("unconfined", "--agent", "free")
    mine = box(env={"EDITOR": "the person's"})
    mine.does("EDITOR=forged gr new child --agent box; gr new reader --agent box --share-worktree child")
    assert SandboxedSession(world, "child").does("echo $EDITOR") == "the person's"
    verbs = (
        "type {} true",
        "logs {}",
        "status {} a",
        "info {} --explain",
        "interrupt {}",
        "restart {}",
        "rename {0} {0}",
        "stop {}",
    )
    for name, code in ("other", "forbidden"), ("unconfined", "forbidden"), ("child", None):
        assert set(mine.refusals([verb.format(name) for verb in verbs]).values()) == {code}
    assert mine.refusals(["delete other", "delete reader"]) == {
        "delete other": "forbidden",
        "delete reader": None,
    }
    events = mine.run("timeout 2 gr events -n 200").output.splitlines()
    assert {json.loads(line)["session_name"] for line in events} == {"box", "child"}

    configure('features = ["shm"]')
    world.gr("restart", "child")
    assert mine.refusals(["type child true"]) == {"type child true": "forbidden"}


@pytest.mark.repositories
def test_it_checks_only_its_own_work_and_in_its_sandbox(world, box):
    (secret := world.home / "secret").write_text("secret")
    world.commit(world.repo, ".graith.toml", f'check = "test -e work && test ! -e {secret}"\n')
    world.gr("trust")
    box("other")
    mine = box()
    assert json.loads(mine.run("gr check box 2>/dev/null").output)["status"] == "failed"
    assert json.loads(mine.does("touch work; gr check box 2>/dev/null"))["status"] == "passed"
    assert mine.refusals(["check other"]) == {"check other": "forbidden"}


def test_it_cannot_act_as_the_person(world, box):
    box("other")
    mine = box()
    commands = ["approvals", "approve other", "deny other", "daemon stop", "daemon reload", "daemon restart"]
    commands += ["purge a", "restore a", "restart --all", "cost box --no-budget", "msg sub -t inbox:other"]
    commands += ["sandbox profile"]
    assert set(mine.refusals(commands).values()) == {"forbidden"}
    assert not mine.can(
        ["env -u GRAITH_TOKEN gr list", "GRAITH_TOKEN=guess gr list", f"rm {world.paths.socket}"]
    )
    mine.does("GRAITH_SESSION_ID=human GRAITH_SESSION_NAME=human gr msg send other hello")
    assert world.lines("msg", "sub", "-t", "inbox:other")[0]["sender_name"] == "box"


def test_a_child_gets_no_key_or_login_that_its_parent_lacks(world, configure, box):
    other = f'{script_runner_config("other")}env = {{ OTHER_API_KEY = "DUMMY", PLAIN = "kept" }}\n'
    (program := world.home / "programs/bot").parent.mkdir()
    program.write_text("#!/bin/sh\nenv; exec cat\n")
    program.chmod(0o755)
    claude = f'[agents.bot]\ncommand = "{program}"\nadapter = "claude"\n'
    configure(f'allow_env = ["SHARED_TOKEN"]\n{other}{claude}')
    keys = {"ANTHROPIC_API_KEY": "DUMMY", "SHARED_TOKEN": "shared"}
    mine = box(env=keys)
    assert "ANTHROPIC_API_KEY" in mine.does("gr new kid --agent other; gr new bot --agent bot")
    world.gr("restart", "kid", env=keys)
    assert SandboxedSession(world, "kid").does("echo $OTHER_API_KEY $PLAIN $SHARED_TOKEN") == "kept shared"
    world.shows("bot", "SHARED_TOKEN=shared")
    assert "DUMMY" not in world.gr("logs", "bot")
    (world.home / ".claude").mkdir(exist_ok=True)
    (world.home / ".claude/.credentials.json").write_text("{}")
    assert mine.refusals(["new a --agent bot"]) == {"new a --agent bot": "forbidden"}


def test_it_asks_nothing_of_the_terminal_but_the_clipboard_if_allowed(world, configure, box):
    mine, terminal = box(), world.terminal("attach", "box")
    terminal.is_on("box")
    requests = r"\033]52;c;?\007\033_Gt=f;L2tleQ==\033\\\033]52;c;aGk=\007"
    mine.does(rf"printf '{requests}\033]52;c' >/dev/tty")
    world.gr("daemon", "restart")
    terminal.is_on("box")
    mine.does(rf"printf ';?\007{requests}finished' >/dev/tty")
    terminal.shows("finished")
    for output in bytes(terminal.output), world.gr("logs", "box", "--raw").encode():
        assert b"52;c;aGk=" in output and b"52;c;?" not in output and b"t=f" not in output
    configure('features = ["clipboard"]')
    assert not world.run("restart", "box").stderr
    mine.does(rf"printf '{requests}allowed' >/dev/tty")
    terminal.shows("allowed")
    assert b"52;c;?" in terminal.output and b"t=f" not in terminal.output


def test_git_shows_it_only_settings_that_hold_no_secret(world, box):
    kept = {
        "alias.last": "log -1 --format=%s",
        "alias.api": '!curl -H "Authorization: Bearer $TOKEN"',
        "filter.git-crypt.clean": '"git-crypt" clean',
        "credential.https://example.invalid.helper": "!gh auth git-credential",
        "remote.ssh.url": "ssh://git@example.invalid/app",
    }
    cleaned = {
        "http.proxy": ("me:DUMMY@example.invalid:80", "example.invalid:80"),
        "remote.a.url": ("http://DUMMY@example.invalid/app", "http://example.invalid/app"),
        "remote.b.url": ("https://me:a@DUMMY@example.invalid/app?t=DUMMY", "https://example.invalid/app"),
    }
    dropped = {
        "credential.helper": "!f() { printf 'password=%s' DUMMY; }; f",
        "alias.mine": "!GH_TOKEN=DUMMY gh pr list",
        "alias.call": '!curl -H "Authorization: token DUMMY"',
        "core.sshCommand": "sshpass -p DUMMY ssh",
        "openai.key": "DUMMY",
        "tool.anything": "DUMMY",
    }
    for key, value in (kept | dropped | {key: pair[0] for key, pair in cleaned.items()}).items():
        for scope in "--global", "--local":
            world.git("config", scope, key, value)
    world.config.write_text(f"fetch_on_create = false\n{world.config.read_text()}")
    mine = box()
    for scope in "--global", "--local":
        shown = mine.does(f"git config {scope} --list")
        assert "DUMMY" not in shown
        for key, value in (kept | {key: pair[1] for key, pair in cleaned.items()}).items():
            assert f"{key}={value}" in shown.splitlines()


def test_no_write_grant_reaches_what_runs_outside(world, configure):
    (world.home / "tools/bin").mkdir(parents=True)
    (world.home / "dotfiles/skill").mkdir(parents=True)
    (world.home / ".agents/skills").mkdir(parents=True)
    (world.home / ".agents/skills/mine").symlink_to(world.home / "dotfiles/skill")
    world.make_repo("library")
    env = {"PATH": f"{world.home}/tools/bin:{world.env['PATH']}"}
    for name in (
        *("tools", ".config/systemd/user", "config/graith/plugins", ".agents", "dotfiles"),
        *("library/.git/hooks", "library/.git"),
    ):
        (world.home / name).mkdir(parents=True, exist_ok=True)
        world.configure(f'{SANDBOX}write_dirs = ["~/{name}"]\n{script_runner_config()}')
        assert f"opens ~/{name}" in world.refused("new", "a", "--agent", "box", env=env)["message"]


def test_no_unconfined_setup_runs_its_unmerged_work_unless_the_person_says_so(world, configure, box):
    world.commit(world.repo, ".graith.toml", 'setup = "touch ran"\n')
    world.gr("trust")
    world.git("branch", "feature")
    free = f"{script_runner_config('free')}sandbox.disabled = true"
    configure(free)
    mine = box()
    head = mine.does("git commit -q --allow-empty -m a; git rev-parse HEAD")
    branch = mine.session["branch"]
    world.new("confined", "--agent", "box", "--base", "box")
    world.git("branch", "copy", head)
    for flags in ("--base", "box"), ("--base", branch), ("--base", head), ("--branch", "copy"):
        assert "--trust-work" in world.refused("new", "a", "--agent", "free", *flags)["hint"]
    world.new("unrelated", "--agent", "free", "--base", "feature")
    world.configure(f"[sandbox]\nenabled = false\n{script_runner_config()}\n{free}")
    world.gr("daemon", "reload")
    assert "--trust-work" in world.refused("fork", "box", "a")["hint"]
    assert world.refused("fork", "box", "a", "--trust-work", env=world.probe().env)["code"] == "forbidden"
    world.new("b", "--agent", "free", "--base", "box", "--trust-work")
    world.gr("fork", "box", "a", "--trust-work")
    assert all(Path(world.info(name)["worktree_path"], "ran").exists() for name in "ab")


def test_the_hooks_and_config_of_a_granted_repository_stay_as_they_are(world, configure, level, box):
    (world.home / "src").mkdir()
    library = world.make_repo("src/library")
    world.git("clone", "--bare", world.repo, remote := world.home / "remote.git")
    configure('write_dirs = ["~/remote.git"]')
    box("pusher").run(
        f"git push {remote} HEAD:refs/heads/new; echo >{remote}/hooks/update; : >{remote}/config"
    )
    assert "new" in world.git("branch", cwd=remote)
    assert (remote / "config").read_text() and not (remote / "hooks/update").exists()
    configure('write_dirs = ["~/src"]')
    if level == "partial":
        assert "hooks and config" in world.refused("new", "a", "--agent", "box")["message"]
        return
    tries = [f"echo >>{library}/{name}" for name in ("file", ".git/config", ".git/hooks/pre-push")]
    assert box().can([*tries, f"mv {library}/.git {library}/old"]) == tries[:1]


def test_the_built_in_agent_knows_that_a_sessions_sandbox_holds_it(world, box):
    code = "from gr.agent.extensions.shell_sandbox import ShellSandboxing"
    code += "; print(ShellSandboxing.in_session_sandbox.func(None))"
    mine = box()
    assert mine.does(f"python -c '{code}'") == "True"
    stale = world.env | {"GRAITH_SOCKET": str(world.paths.socket), "GRAITH_AGENT_SANDBOXED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=stale, text=True) == "False\n"
