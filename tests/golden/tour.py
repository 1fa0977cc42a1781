"""Runs each command whose JSON the manual describes, and notes its fields and the variables that it sets."""

import json
import shlex
from pathlib import Path

import psutil

from protocol.messages.sessions import Create, Environment
from tests.support.models import Call, Say
from tests.support.puppet import hook_output
from tests.support.waiting import until

PLACEHOLDERS = (
    *("session_id", "session_name", "worktree_path", "agent_session_id", "model", "prompt", "username"),
    "fork_source_agent_session_id",
)
# What these hold depends on the event, or on the config.
_OPEN_ENDED = "data", "agents", "value", "default"
_TYPE_NAMES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def fields_of(name, value):
    """Yield each field of a JSON value with its facts, as in `interface`. A null says nothing of a type."""
    yield name, {} if value is None else {"types": [_TYPE_NAMES[type(value)]]}
    if name.rpartition(".")[2] in _OPEN_ENDED:
        return
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields_of(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(f"{name}[]", inner)


class Tour:
    def __init__(self, world, models):
        self.world, self.models = world, models
        self.fields, self.variables = {}, {}

    def run(self):
        world = self.world
        world.drop_privileges()
        world.env |= {"CUSTOM_BASE_URL": f"{self.models.url}/v1", "CUSTOM_API_KEY": "key"}
        arguments = ["-c", f"printf '%s\\n' \"$@\" > {world.root}/arguments; exec cat", "sh"]
        arguments += [f"{name}={{{name}}}" for name in PLACEHOLDERS]
        world.configure(f"""
            notifications.command = {json.dumps(self._saving_variables("notification"))}
            builtin.model = "custom/test"
            agents.builtin.sandbox = {{enabled = true, backend = "nono"}}
            agents.echo = {{command = "sh", args = {json.dumps(arguments)}}}
        """)
        for part in self._agents, self._messages, self._work, self._lifecycle, self._settings:
            part()
        return {"json": self.fields, "variables": self.variables}

    def note(self, command, *more, **options):
        """Runs `command` with `more` arguments, and notes its fields under the name `command`."""
        result = self.world.run("--json", *shlex.split(command), *more, **options)
        values = [json.loads(line) for line in result.stdout.splitlines()]
        assert values and not values[-1].get("error"), f"gr {command}: {result.stdout}{result.stderr}"
        for value in values:
            self._note(command, value)
        return values[-1]

    def _note(self, name, value):
        for field, facts in fields_of(f"{name}: ", value):
            self.fields[field] = self.fields.get(field) or facts

    def _saving_variables(self, place):
        return (
            f"env > {self.world.root}/{place}.$$; mv {self.world.root}/{place}.$$ {self.world.root}/{place}"
        )

    def _note_saved(self, place):
        until((file := self.world.root / place).exists)
        self._note_variables(place, [line.partition("=")[0] for line in file.read_text().splitlines()])

    def _note_variables(self, place, names, others=()):
        ours = [name for name in names if name.startswith("GRAITH_") or name in others]
        self.variables |= {f"{place}: {name}": {} for name in sorted(ours)}

    def _agents(self):
        world, note = self.world, self.note
        note("daemon start")
        probe = world.probe("probe", env={"SSH_AUTH_SOCK": str(world.root / "ssh-agent")})
        self._note_variables("agent", probe.env, ["TMPDIR", "SSH_AUTH_SOCK"])
        for answer in "approve", "deny":
            hook = probe.ask()
            note("approvals")
            self._note_saved("notification")
            note(answer, "probe")
            hook_output(hook)
        probe.report("done")
        note("wait", "probe")
        note("info --explain", "probe")
        note("status", "probe", "Reading")
        note("cost")
        probe.say("Hello\r\n")
        world.shows("probe", "Hello")
        note("logs", "probe")
        note("logs --raw", "probe")
        note("interrupt", "probe")
        world.gr("stop", "probe")
        note("logs --follow", "probe")
        note("logs --follow --raw", "probe")
        events = world.start("--json", "events", "--recent", "1")
        until(lambda: events.output.read_text().endswith("\n"))
        self._note("events", json.loads(events.output.read_text().splitlines()[0]))

        world.gr("new", "echo", "--agent", "echo", "-m", "small", "-p", "Go")
        filled = until(lambda: (file := world.root / "arguments").exists() and file.read_text().splitlines())
        self.variables |= {f"args: {{{each.partition('=')[0]}}}": {} for each in filled if "{" not in each}

        environment = Environment({name.encode(): value.encode() for name, value in world.env.items()})
        worker = world.client().request(
            Create(name="w", agent="builtin", order="{}", environment=environment)
        )
        self._note_variables("sandboxed worker", psutil.Process(worker.pid).environ())
        world.gr("stop", "w")
        note("sandbox why", "--session", "w", "--path", worker.worktree_path)

        self.models.play(Call("Read", {"file_path": "README"}), Say("Done"))
        for line in world.gr("agent", "-p", "Go", "--output", "stream-json").splitlines():
            event = json.loads(line)
            self._note(f"agent -p, {event['type']}", event)

    def _messages(self):
        self.note("msg pub", "-t", "news", "Hello", "--thread", "one", "--reply-to", "human")
        self.note("msg sub", "-t", "news")
        self.note("msg send", "human", "Hello", "--quiet")
        self.note("msg inbox")
        self.note("msg topics")

    def _work(self):
        world, note = self.world, self.note
        world.git("clone", "--bare", ".", origin := world.home / "origin.git")
        world.git("remote", "add", "origin", origin)
        scripts = {name: self._saving_variables(name) for name in ("setup", "check", "teardown")}
        text = "".join(f"{name} = {json.dumps(script)}\n" for name, script in scripts.items())
        (world.repo / ".graith.toml").write_text(text)
        note("trust")
        rivals = note("new --agent shell,probe", "rivals")["sessions"]
        trees = [Path(each["worktree_path"]) for each in (note("new", "a"), rivals[0])]
        for number, tree in enumerate(trees):
            world.commit(tree, "README", f"Version {number}\n")
            world.commit(tree, "same")
        self._note_saved("setup")
        note("diff", "a")
        note("conflicts")
        note("compare", "rivals", "--no-check")
        (gh := world.root / "bin/gh").parent.mkdir()
        gh.write_text('#!/bin/sh\n[ "$2" = list ] || echo https://example.com/pull/1\n')
        gh.chmod(0o755)
        note("pr", "a", env={"PATH": f"{gh.parent}:{world.env['PATH']}"})
        note("merge", "a")
        self._note_saved("check")
        self._note_saved("teardown")
        (shell := world.root / "bin/shell").write_text(f"#!/bin/sh\n{self._saving_variables('gr-shell')}\n")
        shell.chmod(0o755)
        world.terminal("shell", "a", env={"SHELL": str(shell)}).wait()
        self._note_saved("gr-shell")
        note("prune")
        world.gr("trust", "--revoke")
        (world.repo / ".graith.toml").unlink()

    def _lifecycle(self):
        note = self.note
        note("list --deleted")
        note("restore", "a")
        note("restart", "a")
        note("fork", "a", "b")
        note("rename", "b", "c")
        note("info", "c")
        note("list")
        note("stop", "c")
        note("delete", "c")
        note("purge", "c")
        note("schedule add", "yearly", "@yearly", "--no-repo")
        note("schedule run", "yearly")
        note("schedule history", "yearly")
        note("schedule list")
        note("schedule remove", "yearly")
        note("daemon status")
        note("daemon stop")
        note("restart --all")
        self._note("an error", json.loads(self.world.run("--json", "info", "nobody").stdout))

    def _settings(self):
        note = self.note
        note("version")
        note("doctor")
        note("config set", "status.ttl", "1m")
        note("config get", "status.ttl")
        note("config show")
        note("config diff")
        note("config path")
        note("config unset", "status.ttl")
        note("config reset")
        for value, is_json in ("1", True), ("0", False):
            output = self.world.gr("version", env={"GR_AGENT_MODE": value, "AI_AGENT": "1"})
            if output.startswith("{") == is_json:
                self.variables[f"gr: GR_AGENT_MODE={value}"] = {}
