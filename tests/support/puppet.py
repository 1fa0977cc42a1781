"""A test's handle on a session that runs probe.py."""

import json
import os
import subprocess
import termios

from tests.support.waiting import until


class Probe:
    def __init__(self, world, session):
        self._world = world
        self.session = session
        self.folder = world.root / "probes" / session["id"]
        until((self.folder / "launch").exists)

    @property
    def launch(self):
        return json.loads((self.folder / "launch").read_text())

    @property
    def env(self):
        """The session's variables, with which a test can run `gr` as that session."""
        return self.launch["env"]

    @property
    def input(self):
        return (self.folder / "input").read_bytes()

    @property
    def size(self):
        return size_of(self.launch["tty"])

    def say(self, data):
        """Make the agent print this to its terminal."""
        (self.folder / "output").write_bytes(data if isinstance(data, bytes) else data.encode())

    def exit(self, code):
        self.say(b"\0exit%d" % code)

    def report(self, state, **fields):
        """Make the agent report a state with OSC 7501."""
        self.say("\x1b]7501;" + ":".join(f"{k}={v}" for k, v in {"state": state, **fields}.items()) + "\a")

    def start_hook(self, event, **fields):
        """Start the session's hook program with an event, and return its process."""
        pipe = subprocess.PIPE
        process = subprocess.Popen([self.env["GRAITH_HOOK"]], env=self.env, stdin=pipe, stdout=pipe)
        process.stdin.write(json.dumps({"hook_event_name": event, **fields}).encode())
        process.stdin.close()
        return process

    def hook(self, event, **fields):
        return hook_output(self.start_hook(event, **fields))

    def ask(self, command="make deploy", tool="Bash", **arguments):
        """Ask for a permission through a hook, and return the hook's waiting process."""
        before = len(self._world.approvals())
        hook = self.start_hook(
            "PermissionRequest", tool_name=tool, tool_input=arguments or {"command": command}
        )
        until(lambda: len(self._world.approvals()) > before)
        return hook

    def reaches(self, state):
        """Wait until the session's `agent_status` is `state`."""
        world, session = self._world, self.session["id"]
        until(
            lambda: world.info(session)["agent_status"] == state,
            describe=lambda: world.gr("info", session, "--explain"),
        )

    def hears(self, data):
        """Wait until the agent's whole input so far equals `data`."""
        until(lambda: self.input == data, describe=lambda: repr(self.input[-300:]))


def hook_output(process):
    with process:
        output = process.stdout.read()
    assert process.returncode == 0
    return json.loads(output)["hookSpecificOutput"] if output else None


def size_of(tty):
    """Return a terminal's columns and rows."""
    fd = os.open(tty, os.O_RDONLY | os.O_NOCTTY)
    try:
        return termios.tcgetwinsize(fd)[::-1]
    finally:
        os.close(fd)
