"""`World`: a private HOME with its own daemon and repository, and the helpers that tests drive it with."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import psutil

from graithd.workspaces.workspace import remove_tree
from protocol.client import Client
from protocol.errors import Disconnected
from protocol.messages import HandshakeOk
from protocol.messages.agents import ListApprovals
from protocol.messages.sessions import GetSession, ListSessions
from protocol.paths import Paths, is_locked
from tests.support import warm
from tests.support.puppet import Probe
from tests.support.terminal import EmulatedTerminal, start_program
from tests.support.waiting import alive, until

BIN = Path(sys.executable).parent
GR = str(BIN / "gr")
PROBE = str(Path(__file__).with_name("probe.py"))

SANDBOX_OFF = "sandbox.enabled = false\n"
CONFIG = f"""
[agents.probe]
command = {json.dumps(sys.executable)}
args = ["-I", "-S", {json.dumps(PROBE)}]
"""


class World:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        (root / "runtime").mkdir(0o700)
        (root / "tmp").mkdir()
        self.config = self.home / "config/graith/config.toml"
        self.config.parent.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_DATA_HOME": str(self.home / "data"),
            "XDG_RUNTIME_DIR": str(root / "runtime"),
            "TMPDIR": str(root / "tmp"),
            "PATH": f"{BIN}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "SHELL": "/bin/sh",
            "PS1": "$ ",
            "USER": "tester",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PROBES": str(root / "probes"),
        }
        (self.home / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com\n")
        self.wrapper = ()
        self.program = GR
        # The programs that may be run as a fork of a warm process (see warm.py).
        self.warm = {"gr", "graithd"}
        self.paths = Paths(self.home / "data/graith")
        self._has_default_sandbox = False
        self.configure()
        self.repo = self.make_repo("app")
        self._cleanup = contextlib.ExitStack()
        self._forked_daemons = []  # Threads can race to start one.

    def configure(self, text="", probe=""):
        """Write the config. The default agent is a shell, so no test runs an agent CLI by accident.

        The sandbox is off, unless `text` has a `sandbox` table or `use_default_sandbox` has been called.
        """
        off = "" if self._has_default_sandbox or re.search(r"(?m)^\s*\[?sandbox\b", text) else SANDBOX_OFF
        self.config.write_text(f'default_agent = "shell"\n{off}{text}\n{CONFIG}{probe}\n')

    def use_default_sandbox(self, drop_privileges=True):
        """Leave `sandbox.enabled` unset from now on, as a new user has it."""
        self._has_default_sandbox = True
        self.config.write_text(self.config.read_text().replace(SANDBOX_OFF, ""))
        if drop_privileges:
            self.drop_privileges()

    def drop_privileges(self):
        """Run `gr` as an ordinary user, because root's capabilities would hide a sandbox's faults."""
        if os.getuid() == 0 and sys.platform == "linux":
            self.wrapper = ("unshare", "--user", "--map-user=1000", "--map-group=1000")

    def use_installed(self, folder):
        """Run the `gr` in `folder`, with nothing of this checkout's on the PATH."""
        self.program, self.warm = str(folder / "gr"), set()
        self.env["PATH"] = f"{folder}:/usr/bin:/bin"

    def git(self, *args, cwd=None):
        command = ["git", *map(str, args)]
        result = subprocess.run(command, cwd=cwd or self.repo, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit(self, cwd, name, text="text\n"):
        Path(cwd, name).write_text(text)
        self.git("add", name, cwd=cwd)
        self.git("commit", "-m", f"Write {name}", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    def make_repo(self, name, branch="main", empty=False):
        repo = self.home / name
        self.git("init", "-b", branch, repo, cwd=self.home)
        if not empty:
            self.commit(repo, "README")
        return repo

    def run(self, *args, cwd=None, env=None, input=""):
        """Run `gr` to its end, and return the completed process. A traceback fails the test."""
        args, env = [*map(str, args)], self.env | (env or {})
        options = {"cwd": cwd or self.repo, "env": env, "input": input}
        if "gr" in self.warm and warm.suits(env):
            result = warm.run(args, wrapper=self.wrapper, **options)
        else:
            command = [*self.wrapper, self.program, *args]
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=warm.TIMEOUT, **options
            )
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def gr(self, *args, **options):
        """Run `gr`, require that it succeeds, and return its output."""
        result = self.run(*args, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def json(self, *args, **options):
        return json.loads(self.gr("--json", *args, **options))

    def lines(self, *args, **options):
        return [json.loads(line) for line in self.gr("--json", *args, **options).splitlines()]

    def refused(self, *args, **options):
        """Run `gr`, require that it fails, and return its JSON error. `text` joins message and hint."""
        result = self.run("--json", *args, **options)
        error = json.loads(result.stdout)["error"]
        assert result.returncode == {"usage": 2, "timeout": 124}.get(error["code"], 1)
        return error | {"text": f"{error['message']}: {error['hint']}"}

    def start(self, *args, env=None):
        """Start `gr` in the background. The returned process's `output` is the file that it prints to."""
        output = self.root / f"output-{os.urandom(4).hex()}"
        with output.open("wb") as file:
            options = {"cwd": self.repo, "env": self.env | (env or {}), "stdin": subprocess.DEVNULL}
            process = subprocess.Popen([*self.wrapper, self.program, *map(str, args)], stdout=file, **options)
        process.output = output
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def new(self, name, *args, **options):
        if "graithd" in self.warm and not options.get("env") and not self.paths.daemon_lock.exists():
            self._fork_daemon()
        return self.json("new", name, *args, **options)

    def _fork_daemon(self):
        """Fork the first daemon, to save its imports. If that fails, `gr` starts one and reports why."""
        self.paths.make_run_dir()
        with open(os.devnull, "r+") as nothing, self.paths.stderr.open("ab") as errors:
            stdio = nothing.fileno(), nothing.fileno(), errors.fileno()
            daemon = warm.Fork([], self.repo, self.env, stdio, warm.DAEMON, self.wrapper, "graithd")
        self._forked_daemons.append(daemon)
        until(lambda: self.paths.socket.exists() or daemon.poll() is not None)

    def probe(self, name="probe", *args, **options):
        return Probe(self, self.new(name, "--agent", "probe", *args, **options))

    def _query(self, request, *command):
        """Return the JSON that `command` would print.

        Tests poll with this, so if a daemon is running it is sent `request` directly, and no process is
        started.
        """
        with contextlib.suppress(OSError, Disconnected), Client(str(self.paths.socket)) as client:
            if isinstance(client.handshake(self.paths.token.read_text()), HandshakeOk):
                return json.loads(msgspec.json.encode(client.request(request)))
        return self.json(*command)

    def info(self, name):
        return self._query(GetSession(name), "info", name)

    def sessions(self):
        return {session["name"]: session for session in self._query(ListSessions(), "list")["sessions"]}

    def approvals(self):
        return self._query(ListApprovals(), "approvals")["approvals"]

    def shows(self, name, text):
        """Wait until a session's output holds `text`."""
        until(lambda: text in self.gr("logs", name), describe=lambda: self.gr("logs", name))

    def terminal(self, *args, argv=None, env=None, imported=warm.SCREENS, **options):
        env = self.env | (env or {})

        def start(tty):
            if "gr" in self.warm and warm.suits(env) and not argv:
                return warm.Fork(args, self.repo, env, [tty] * 3, imported, self.wrapper)
            return start_program(argv or [*self.wrapper, self.program, *args], self.repo, env, tty)

        terminal = EmulatedTerminal(start, **options)
        self._cleanup.callback(terminal.close)
        return terminal

    def client(self):
        client = Client(str(self.paths.socket))
        self._cleanup.callback(client.close)
        assert isinstance(client.handshake(self.paths.token.read_text()), HandshakeOk)
        return client

    def daemon(self):
        return self.json("daemon", "status")

    def kill(self, which="pid", number=signal.SIGKILL):
        """Signal the daemon (`pid`) or the keeper (`keeper_pid`), and wait for its replacement."""
        old = self.daemon()[which]
        os.kill(old, number)
        until(lambda: self.daemon()[which] not in (None, old))

    def crash_machine(self):
        """Kill the daemon, the keeper and every agent at once, as a power cut would."""
        status = self.daemon()
        pids = [
            status["pid"],
            status["keeper_pid"],
            *filter(None, (s["pid"] for s in self.sessions().values())),
        ]
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
        until(lambda: not any(map(alive, pids)))

    def processes(self):
        """Return this world's live processes, which are recognised by their HOME.

        A forked daemon still shows its parent's variables, so it is recognised by its pid.
        """
        forked, home = {each.pid for each in self._forked_daemons if each.poll() is None}, str(self.home)
        found = psutil.process_iter(["environ"])
        ours = {
            p for p in found if p.pid in forked or (p.info["environ"] or {}).get("HOME", "").startswith(home)
        }
        # macOS hides the variables of its own programs.
        for process in [*ours] if sys.platform == "darwin" else ():
            with contextlib.suppress(psutil.Error):
                ours.update(process.children(recursive=True))
        return [process for process in ours if alive(process.pid)]

    def close(self):
        self._cleanup.close()
        while processes := self.processes():
            for number in signal.SIGSTOP, signal.SIGKILL:
                for process in processes:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(number)
        for daemon in self._forked_daemons:
            daemon.wait()
        until(lambda: not is_locked(self.paths.daemon_lock))
        for folder in self.paths.run, self.paths.tmp:
            if not folder.is_relative_to(self.root):
                remove_tree(folder)
        for log in self.paths.log, self.paths.stderr:
            text = log.read_text() if log.exists() else ""
            assert "Traceback" not in text, text


@contextlib.contextmanager
def fresh_world(parent=None):
    # The name is short because a socket's path has a length limit.
    root = Path(tempfile.mkdtemp(prefix="gr", dir=parent)).resolve()
    world = World(root)
    try:
        yield world
    finally:
        try:
            world.close()
        finally:
            remove_tree(root)


def script_agent(name, script):
    return f'[agents.{name}]\ncommand = "sh"\nargs = ["-c", {json.dumps(script)}]\n'


def quoted(*argv):
    return shlex.join(map(str, argv))
