"""A session's `setup` script, in the foreground and the background, and creates that hang."""

import asyncio
import json
import signal
import threading
from pathlib import Path

import psutil

from graithd.cancelling import finish_in_thread
from tests.graithd.workspaces.test_git import write_hook
from tests.support.puppet import Probe
from tests.support.waiting import alive, until

# This setup waits for the file `go` in the worktree, and then exits with the code that the file holds.
GATED = "setup = 'echo installing; echo $$ >> runs; until [ -s go ]; do sleep 0.05; done; exit $(cat go)'"


class HeldSetup:
    """A session whose setup has begun, and goes on until `release`."""

    def __init__(self, world, name, *args):
        self.session = world.new(name, "--background", *args)
        self.tree = Path(self.session["worktree_path"])
        self.began(1)

    def began(self, times):
        """Wait until the setup has begun `times` times, and return the pid of each run."""
        runs = self.tree / "runs"
        until(lambda: runs.exists() and len(runs.read_text().split()) == times)
        return [*map(int, runs.read_text().split())]

    def release(self, code=0):
        (self.tree / "go").write_text(str(code))


def state(world, name):
    session = world.info(name)
    return session["status"], session["setup"]


def test_all_that_is_asked_during_a_background_setup_waits_for_the_agent(world, team):
    team.trust(GATED)
    held = HeldSetup(world, "a", "--agent", "probe", "-p", "first prompt")
    assert (held.session["status"], held.session["setup"], held.session["pid"]) == (
        "creating",
        "running",
        None,
    )
    assert "setup running" in world.gr("list")
    terminal = world.terminal("attach", "a")
    terminal.shows("installing", "setup running")
    terminal.type("x")
    terminal.shows("the agent starts when setup has ended")
    following, typing = world.start("logs", "-f", "a"), world.start("type", "a", "typed early")
    waiting = world.start("wait", "a", "--text", "agent speaks")
    until(lambda: "installing" in following.output.read_text())
    assert world.refused("type", "a", "late", "--wait", "--timeout", "0.1s")["code"] == "timeout"
    world.gr("msg", "send", "a", "sent early")

    held.release()
    probe = Probe(world, held.session)
    assert probe.launch["argv"] == ["first prompt"]
    probe.hears(b"typed early\r")
    probe.say("agent speaks\r\n")
    terminal.shows("agent speaks")
    assert (typing.wait(), waiting.wait(), state(world, "a")) == (0, 0, ("running", "passed"))
    probe.report("idle")
    until(lambda: b"You have new messages" in probe.input)
    assert "sent early" in world.gr("msg", "inbox", env=probe.env)
    world.gr("stop", "a")
    assert following.wait() == 0
    assert following.output.read_text().split("\n")[1:3] == ["  installing", "agent speaks"]
    assert "first prompt" not in world.paths.state.read_text()


def test_a_failed_setup_can_be_found_and_run_again(world, sandboxed, team):
    team.trust(GATED)
    held = HeldSetup(world, "a")
    assert world.new("b", "--background", "--base", "a")["base_branch"] == held.session["branch"]
    held.release(3)
    until(lambda: state(world, "a") == ("running", "failed"))
    log = Path(world.info("a")["setup_log"])
    assert log.read_text() == "installing\n"
    assert "running, setup failed" in world.gr("list")
    assert str(log) in world.gr("info", "a")
    output = world.gr("logs", "a")
    assert "installing" in output and "exit code 3" in output and "setup.log" in output

    again = world.run("setup", "a")
    assert again.returncode == 1 and "installing" in again.stderr and "exit code 3" in again.stderr
    held.release(0)
    assert world.json("setup", "a")["setup"] == "passed"
    assert log.read_text() == "installing\n"

    (held.tree / "go").unlink()
    interrupted = world.terminal("setup", "a")
    held.began(4)  # The pid that a sandboxed script notes is that of its own namespace.
    in_tree = (each for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] == str(held.tree))
    script = [each for each in in_tree if "echo installing" in " ".join(each.info["cmdline"] or [])]
    interrupted.type("\x03")
    until(lambda: state(world, "a") == ("running", "failed"))
    assert script and not any(alive(each.pid) for each in script)


def test_stop_restart_and_delete_end_a_setup_and_keep_the_prompt(world, team):
    team.trust(GATED)
    for steps in ["stop", "restart"], ["restart"], ["delete", "restore", "restart"]:
        held = HeldSetup(world, name := steps[0], "--agent", "probe", "-p", f"prompt of {name}")
        for step in steps[:-1]:
            world.gr(step, name)
        assert not (world.root / "probes" / held.session["id"]).exists()
        assert "`gr setup` runs it again" in world.run("restart", name).stderr
        assert Probe(world, held.session).launch["argv"] == [f"prompt of {name}"]
        assert state(world, name) == ("running", "failed")
        assert not alive(held.began(1)[0])
    left = world.terminal("new", "left")
    left.shows("installing")
    left.type("\x03")
    left.shows("goes on in the background")
    Path(world.info("left")["worktree_path"], "go").write_text("4")
    world.shows("left", "exit code 4")
    world.new("scratch", "--no-repo")
    assert world.refused("setup", "scratch")["code"] == "invalid"


def test_a_setup_begins_again_after_a_restart_a_kill_and_a_reboot(world, team):
    team.trust(GATED)
    held = HeldSetup(world, "a", "--agent", "probe", "-p", "first prompt")
    waiting = world.start("--json", "new", "waits")
    until(lambda: "waits" in world.sessions() and state(world, "waits") == ("creating", "running"))
    world.gr("daemon", "restart")
    held.began(2)
    assert waiting.poll() is None
    Path(world.info("waits")["worktree_path"], "go").write_text("0")
    assert waiting.wait() == 0
    assert json.loads(waiting.output.read_text())["status"] == "running"

    world.kill()
    assert not any(map(alive, held.began(3)[:2]))
    world.crash_machine()
    assert state(world, "a") == ("stopped", "failed")
    world.gr("restart", "--all")
    assert not any(map(alive, held.began(4)[:3]))
    held.release()
    assert Probe(world, held.session).launch["argv"] == ["first prompt"]
    until(lambda: state(world, "a") == ("running", "passed"))


def test_a_forks_prompt_that_has_to_be_typed_outlasts_a_kill_during_its_setup(world, team):
    world.configure(probe='adapter = "gemini"')
    source = world.probe("source")
    (chats := world.home / ".gemini/tmp/project/chats").mkdir(parents=True)
    (world.home / ".gemini/projects.json").write_text(
        json.dumps({"projects": {source.launch["cwd"]: "project"}})
    )
    (chats / "session-1.jsonl").write_text('{"sessionId": "1"}\n{"type": "gemini"}\n')
    team.trust(GATED)
    world.start("fork", "source", "copy", "-p", "go on")
    until(lambda: "copy" in world.sessions() and state(world, "copy") == ("creating", "running"))
    world.kill()
    Path(world.info("copy")["worktree_path"], "go").write_text("0")
    copy = Probe(world, world.info("copy"))
    assert "--session-file" in copy.launch["argv"] and "go on" not in copy.launch["argv"]
    copy.say(" > Type your message or @path/to/file")
    copy.hears(b"go on")
    copy.say("\r\n > Type your message or @path/to/file")
    copy.hears(b"go on\r")
    until(lambda: "go on" not in world.paths.state.read_text())


def test_a_fork_waits_for_its_sources_setup(world, team):
    team.trust(GATED)
    held = HeldSetup(world, "a")
    cancelled, forking = (world.terminal("fork", "a", name, "--background") for name in "bc")
    for terminal in cancelled, forking:
        terminal.shows("Waiting for the setup of a")
    cancelled.type("\x03")
    assert cancelled.wait() == 130
    held.release()
    assert forking.wait() == 0
    assert list(world.sessions()) == ["a", "c"] and state(world, "c") == ("running", "passed")


def test_a_hook_that_hangs_holds_up_only_its_own_create(world):
    world.new("old")
    write_hook(world, '[ -z "$HANG" ] || { echo $$ > "$HOME/$HANG"; exec sleep 600; }')
    pressed = world.terminal("new", "pressed", env={"HANG": "pressed"})

    hung = {
        name: world.start("new", name, env={"HANG": name}) for name in ("signalled", "stopped", "deleted")
    }
    files = [world.home / name for name in ("pressed", *hung)]
    pids = [int(until(lambda file=file: file.exists() and file.read_text())) for file in files]
    pressed.shows("Waiting for the post-checkout hook")

    assert world.new("other")["status"] == "running"
    world.gr("delete", "old")
    pressed.type("\x03")
    hung["signalled"].send_signal(signal.SIGINT)
    assert "Cancelled" in world.gr("stop", "stopped")
    assert "Cancelled" in world.gr("delete", "deleted")
    assert [pressed.wait(), *(process.wait() for process in hung.values())] == [130, 130, 1, 1]
    assert not any(map(alive, pids))
    assert list(world.sessions()) == ["other"]
    assert len(list(world.paths.worktrees.glob("*/*/*"))) == 1

    last = world.start("--json", "new", "last", env={"HANG": "last"})
    until((world.home / "last").exists)
    world.gr("daemon", "restart")
    assert last.wait() == 1 and "the daemon is restarting" in last.output.read_text()
    assert len(world.git("branch").splitlines()) == len(world.git("worktree", "list").splitlines()) == 2


def test_a_cancelled_copy_has_ended_before_its_folder_is_removed():
    async def cancel_a_copy():
        began, may_end, copied = threading.Event(), threading.Event(), []
        task = asyncio.create_task(finish_in_thread(lambda: copied.append((began.set(), may_end.wait()))))
        await asyncio.to_thread(began.wait)
        task.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        was_held = not task.done()
        may_end.set()
        await asyncio.wait([task])
        return was_held, task.cancelled(), len(copied)

    assert asyncio.run(cancel_a_copy()) == (True, True, 1)
