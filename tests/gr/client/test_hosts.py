"""Commands, attaches and screens that reach a second world through a real sshd."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from tests.gr.test_completion import SETUP, offered
from tests.gr.test_mcp import converse
from tests.support.box import SANDBOX, SandboxedSession, script_runner_config
from tests.support.puppet import Probe, hook_output
from tests.support.sshd import Sshd
from tests.support.waiting import until

pytestmark = pytest.mark.hosts


def test_commands_run_there_with_its_environment_over_one_connection(world, far, sshd):
    there = far.make_repo("it's elsewhere")
    here, elsewhere = world.make_repo("code"), world.make_repo("only-here")
    world.configure(sshd.table() + """repos = {"~/code" = "~/it's elsewhere"}""")
    secrets = {"API_KEY": "local-secret", "SSH_AUTH_SOCK": "/local/agent", "COLORTERM": "truecolor"}
    session = world.json("new", "--host", "box", "a", "--agent", "probe", cwd=here, env=secrets)

    assert (session["name"], session["host"], session["repo_path"]) == ("a", "box", str(there))
    probe = Probe(far, far.info("a"))
    assert session["id"] == f"box:{probe.session['id']}" and not world.paths.state.exists()
    assert (probe.env["HOME"], probe.env["FROM_PROFILE"], probe.env["COLORTERM"]) == (
        str(far.home),
        "yes",
        "truecolor",
    )
    assert not {"API_KEY", "SSH_AUTH_SOCK"} & probe.env.keys()

    assert world.json("new", "--host", "auto", "b")["repo_path"] == str(far.repo)
    assert "`gr restore box:b`" in world.gr("delete", "box:b")
    world.gr("type", session["id"], "box:$(text)", "--no-newline")
    probe.hears(b"box:$(text)")
    assert world.gr("status", "box:a", "at: work") == "box:a: at: work\n"
    assert world.gr("--host=box", "--config", world.config, "config", "path") == f"{far.config}\n"
    assert "has no folder" in world.refused("--host", "box", "agent", "-p", "x", cwd=elsewhere)["message"]
    assert "`gr compare box:fan`" in world.gr("new", "box:fan", "--agent", "shell,shell")
    assert len(world.json("compare", "box:fan")["sessions"]) == 2
    assert world.json("--host", "box", "daemon", "status")["pid"] == far.daemon()["pid"]
    assert "box answers" in world.run("doctor").stdout

    local = world.probe("here")
    waiting = world.start("wait", "here", "box:a", "--text", "DONE")
    for each in local, probe:
        each.say("DONE")
    assert waiting.wait() == 0 and len(waiting.output.read_text().splitlines()) == 2
    assert world.refused("cost", "here", "box:a")["code"] == "usage"
    assert world.refused("stop", "bx:a")["hint"] == "did you mean box?"
    text = world.refused("stop", "box:nothing")["text"]
    assert text.startswith("on box, ") and "`gr --host box list`" in text

    async def conversation(client, call):
        assert (await call("session_status", session="box:a"))["name"] == "a"
        assert len((await call("wait", sessions=["here", "box:a"], text="DONE"))["sessions"]) == 2

    converse(world, world.env, conversation)

    hook = probe.ask()
    assert world.refused("approve", "box:a", env=local.env)["code"] == "forbidden"
    assert world.refused("--host", "box", "msg", "pub", "-t", "x", "y", env=local.env)["code"] == "forbidden"
    world.gr("approve", world.json("approvals")["approvals"][0]["id"])
    assert hook_output(hook)["decision"] == {"behavior": "allow"} and len(sshd.links) == 1


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_text_stays_text_in_any_login_shell(world, far, shell):
    far.env["SHELL"] = shutil.which(shell)
    odd = "it\\'s \\\\ é!\n$(x); \\"
    far.git("clone", world.repo, far.home / odd)
    with contextlib.closing(Sshd(far)) as sshd:
        world.configure(f"{sshd.table()}repos = {{'~/app' = {json.dumps(f'~/{odd}')}}}")
        for text in odd, "=ls":
            assert repr(text) in world.refused("--host", "box", "config", "get", text)["message"]
        far.new("a", cwd=far.home / odd)
        assert world.json("fetch", "box:a")["repo_path"] == str(world.repo)


@pytest.mark.parametrize("shell", SETUP)
def test_tab_completes_a_host_and_then_its_session(world, far, sshd, shell):
    id = far.new("fix", "--no-repo")["id"]
    world.new("near", "--no-repo")
    world.gr("--host", "box", "list")
    assert offered(world, "gr msg send box:") == ["box:fix"]
    argv, setup = SETUP[shell]
    terminal = world.terminal(argv=[shutil.which(argv[0]), *argv[1:]], cols=200)
    terminal.type(f"{setup}; echo set''up\r")
    terminal.shows("setup")
    terminal.type("gr info b\tf\t\r")
    terminal.shows(f"box:{id}")


def test_ssh_asks_about_a_new_host_key_only_at_a_terminal(world, far, sshd):
    far.new("a")
    known = sshd.folder / "known_hosts"
    known.write_text(f"far {(sshd.folder / 'user.pub').read_text()}")
    assert "host key has changed" in world.refused("--host", "box", "list")["message"]
    known.write_text("")
    assert "at a terminal" in world.refused("--host", "box", "list")["hint"]

    [lock] = world.paths.hosts.glob("*/*.lock")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(world.root / "stale"))
    (world.root / "stale").rename(lock.with_suffix(""))
    terminal = world.terminal("--host", "box", "list")
    terminal.shows("continue connecting")
    terminal.type("yes\r")
    assert terminal.wait() == 0 and "box:a" in terminal.text


def test_a_host_that_is_down_or_silent_is_marked_and_comes_back(world, far, sshd):
    far.new("a"), world.new("b")
    world.configure(sshd.table() + sshd.table("bare") + 'gr = "/missing/gr"')

    def listed():
        found = world.json("list", "--all-hosts")
        return [each["name"] for each in found["sessions"]], [each["problem"] for each in found["hosts"]]

    sshd.is_down = True
    names, (box, _) = listed()
    assert names == ["b"] and "box cannot be reached" in box
    assert "no host can take" in world.refused("new", "--host", "auto", "c")["message"]
    sshd.is_down, sshd.is_silent = False, True
    assert listed() == (["b"], ["box has not answered", "bare has not answered"])
    sshd.answer()
    until(lambda: listed()[0] == ["b", "a"], describe=listed)
    assert "hosts.bare.gr" in world.refused("--host", "bare", "list")["hint"]


def test_an_attach_outlasts_its_link_and_the_far_daemon(world, far, sshd):
    probe = far.probe()
    world.probe("here").say("AT HOME")
    terminal = world.terminal("attach", "box:probe")
    terminal.is_on("box:probe")
    terminal.type("one")
    probe.hears(b"one")
    events = world.start("events", "box:probe", "-n", "1").output
    until(events.read_text)

    sshd.is_down = True
    sshd.cut()
    terminal.shows("lost box; reconnecting", "cannot be reached")
    terminal.type("y")
    probe.say("MEANWHILE")
    terminal.press("w")
    terminal.shows("box down", "here")
    terminal.type("q")
    terminal.shows("lost box")
    sshd.answer()
    terminal.shows("MEANWHILE")
    hook = probe.ask("make news")
    until(lambda: "make news" in events.read_text(), describe=events.read_text)
    assert len(lines := events.read_text().splitlines()) == len(set(lines))
    far.gr("deny", "probe"), hook.wait()
    far.kill()
    probe.say(" AGAIN")
    terminal.shows("MEANWHILE AGAIN")
    terminal.type("two")
    probe.hears(b"onetwo")

    terminal.press("/")
    terminal.shows("2 sessions")
    terminal.type("here\r")
    terminal.is_on("here")
    terminal.press("l")
    terminal.is_on("box:probe")
    sshd.cut(signal.SIGSTOP)
    terminal.press("d")
    assert terminal.wait() == 0 and "[detached from box:probe]" in terminal.text


def test_the_dashboard_shows_and_drives_every_host(world, far, sshd):
    probe = far.probe()
    probe.say("FAR SCREEN")
    world.new("near")
    terminal = world.terminal("dashboard", cols=120, rows=30)
    terminal.shows("2 sessions", "box:probe", f"box:{far.repo}")
    hook = probe.ask("make far")
    terminal.shows("1 approval")
    terminal.type("o")
    terminal.shows("FAR SCREEN")

    sshd.is_down = True
    sshd.cut()
    terminal.shows("box down", "unreachable", "near")
    sshd.answer()
    terminal.shows("1 approval")
    terminal.type("y")
    terminal.shows("allow", "make far")
    until(lambda: terminal.type("y") or hook.poll() is not None)
    assert hook_output(hook)["decision"] == {"behavior": "allow"}


@pytest.mark.nono
def test_an_agent_on_another_host_is_sandboxed_by_default_and_its_work_comes_home(world, far, sshd):
    far.git("clone", world.repo, far.home / "there")
    for each, text in (world, sshd.table() + 'repos = {"~/app" = "~/there"}\n'), (far, ""):
        each.use_default_sandbox(drop_privileges=False)
        each.configure(text + script_runner_config())
    assert world.json("new", "box:fix", "--agent", "box")["sandboxed"]
    box = SandboxedSession(far, "fix")
    assert box.can([f"cat {far.paths.token}", "echo x >work"]) == ["echo x >work"]
    world.gr("config", "set", "default_agent", "box")
    assert world.json("fetch", "box:fix")["sandboxed"]
    world.gr("merge", "fix", "--commit")
    assert (world.repo / "work").exists()


@pytest.mark.nono
def test_a_sandbox_can_neither_use_a_host_nor_name_the_shared_connection(world, far, sshd):
    world.configure(f"{sshd.table()}{SANDBOX}\n{script_runner_config()}")
    world.gr("--host", "box", "daemon", "status")
    [secret] = os.listdir(world.paths.hosts)
    assert any(path.is_socket() for path in (world.paths.hosts / secret).iterdir())
    world.drop_privileges()
    world.new("in", "--agent", "box")

    box = SandboxedSession(world, "in")
    assert set(box.refusals(["--host box list", "logs box:a", "new --host auto x"]).values()) == {"forbidden"}
    seen = box.run(f"ls {world.paths.hosts}; cat /proc/net/unix /proc/*/cmdline; ls -l /proc/*/cwd").output
    assert "RefCount" in seen and secret not in seen
    # A sandbox with no namespaces can read these of every process.
    shared = subprocess.run("cat /proc/net/unix /proc/*/cmdline", shell=True, capture_output=True).stdout
    assert b"[mux]" in shared and secret.encode() not in shared


def test_with_no_hosts_nothing_of_them_is_imported(world):
    world.new("a")
    for command in "list", "approvals":
        imports = world.run(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert "gr.client.connector" in imports and "hosts" not in imports and "tomllib" not in imports


def test_one_command_acts_on_sessions_of_several_hosts(world, far, sshd):
    here = world.probe("a", "--no-repo")
    there = far.probe("a", "--no-repo")
    far.new("fan", "--agent", "shell,shell", "--no-repo")
    hooks = here.ask(), there.ask()
    assert world.gr("approve", "a", "box:a").splitlines()[1] == "Allowed box:a Bash: make deploy"
    assert [hook_output(hook)["decision"] for hook in hooks] == [{"behavior": "allow"}] * 2
    assert offered(world, "gr stop a box:f") == ["box:fan-shell", "box:fan-shell-2", "box:fan"]

    errors = json.loads(world.run("--json", "deny", "a", "box:a").stdout)["errors"]
    assert [each["name"] for each in errors] == ["a", "box:a"]
    assert world.refused("stop", "a", "box:typo")["code"] == "not_found"
    assert world.refused("--host", "box", "stop", "other:a")["code"] == "usage"
    assert world.info("a")["status"] == "running"
    assert world.gr("stop", "box:fan", "a") == "Stopped box:fan-shell\nStopped box:fan-shell-2\nStopped a\n"
    assert far.info("a")["status"] == "running"
    deleted = world.json("--host", "box", "delete", "fan", "box:a")["sessions"]
    assert [each["name"] for each in deleted] == ["fan-shell", "fan-shell-2", "a"]
    assert not far.sessions() and [*world.sessions()] == ["a"]
