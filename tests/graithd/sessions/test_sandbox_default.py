"""Which sessions get a sandbox by default, which go without and say why, and which are refused."""

import asyncio
import os
import sys

import pytest

from graithd.agents.adapter import UnreachableLogin
from graithd.agents.catalog import ADAPTERS
from graithd.sandbox import embedded, level
from graithd.sandbox.self_test import self_test_failure
from graithd.sandbox.settings import SandboxSettings
from graithd.sessions import sandbox_obstacles
from graithd.sessions.sandbox_advice import sandbox_advice
from graithd.sessions.sandbox_rules import with_sandbox
from graithd.state.records import LaunchRecord, Record, now
from graithd.state.session_view import why_unsandboxed
from graithd.structs import replace
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages.sessions import Environment
from tests.support.fleet import fleet_of

pytestmark = pytest.mark.nono

NONO = SandboxSettings(backend="nono")


class Chooser:
    """Asks a fleet in this process which sandbox a session would get."""

    def __init__(self, home):
        self.home, self.notices = home, []
        (home / "data").mkdir()
        self.fleet = fleet_of(home / "data")
        self.fleet.paths.scratch.mkdir()
        self.configure("")

    def configure(self, text):
        self.fleet.settings.path.write_text(f'{text}\n[agents.mine]\ncommand = "cat"\n')
        self.fleet.settings.reload()

    def record(self, agent="mine", name="new", **fields):
        fields = {"workspace": Workspace("scratch", str(self.fleet.paths.scratch / name))} | fields
        return Record(id=name, name=name, agent=agent, agent_session_id="", created_at=now(), **fields)

    def store(self, name, **fields):
        self.fleet.registry.records[name] = record = self.record(name=name, **fields)
        return record

    def choose(self, record=None, caller=None, source=None):
        self.notices.clear()
        environment, notify = Environment({}, 0o22, 1024), lambda notice: self.notices.append(notice.text)
        return asyncio.run(
            with_sandbox(self.fleet, record or self.record(), environment, caller, notify, source)
        )


@pytest.fixture
def chooser(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path.resolve()))
    return Chooser(tmp_path.resolve())


@pytest.fixture
def no_backend(monkeypatch):
    monkeypatch.setattr(embedded, "nono_problem", lambda: "nono-py is not installed")


@pytest.mark.parametrize(
    ("config", "sandboxed"),
    [
        ("", {"mine", "codex"}),
        ("sandbox.enabled = true", {"mine", "codex", "shell", "cursor"}),
        ("sandbox.enabled = false", set()),
        ("sandbox.disabled = true", set()),
        ("sandbox.enabled = false\nagents.codex.sandbox.enabled = true", {"codex"}),
        ("agents.codex.sandbox.enabled = false", {"mine"}),
        ("agents.codex.sandbox.disabled = true", {"mine"}),
        ('agents.cursor.sandbox.allow_env = ["CURSOR_API_KEY"]', {"mine", "codex", "cursor"}),
    ],
)
def test_which_agents_are_sandboxed(chooser, config, sandboxed):
    chooser.configure(config)
    agents = "mine", "codex", "shell", "cursor"
    assert {agent for agent in agents if chooser.choose(chooser.record(agent)).sandbox} == sandboxed


def test_with_no_backend_a_session_goes_without_and_says_why(chooser, no_backend):
    record = chooser.choose()
    assert not record.sandbox and chooser.notices == [f"new has no sandbox, since {record.sandbox_obstacle}"]
    assert why_unsandboxed(chooser.fleet.settings.config, record).startswith("nono-py is not installed: ")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("sandbox.enabled = true", "nono-py is not installed"),
        ("sandbox.network.block = true", "nono-py is not installed"),
        ("sandbox.memory_limit_mb = 100", "nono-py is not installed"),
        ("sandbox.network.blok = true", "unknown key"),
        ('sandbox.read_dirs = ["~"]', "would expose"),
        ('sandbox.command = "missing"', "not on your PATH"),
    ],
)
def test_a_config_that_insists_or_is_at_fault_never_falls_back(chooser, no_backend, config, cause):
    chooser.configure(config)
    with pytest.raises(GraithError, match=cause):
        chooser.choose()


@pytest.mark.parametrize("tie", ["unattended", "child", "fork", "shared", "restart"])
def test_a_session_that_is_tied_to_a_sandbox_gets_one_or_is_refused(chooser, monkeypatch, tie):
    boxed, shell = chooser.store("boxed", sandbox=NONO), chooser.record("shell")
    arguments = {
        "unattended": [chooser.record("codex", unattended=True)],
        "child": [shell, "boxed"],
        "fork": [shell, None, boxed],
        "shared": [replace(shell, workspace=replace(boxed.workspace, kind="shared"))],
        "restart": [boxed],
    }[tie]
    if tie != "unattended":  # That takes a full sandbox, which this machine may lack.
        assert chooser.choose(*arguments).sandbox
    monkeypatch.setattr(embedded, "nono_problem", lambda: "nono-py is not installed")
    with pytest.raises(GraithError, match="nono-py is not installed"):
        chooser.choose(*arguments)


def test_a_login_out_of_reach_is_an_obstacle_only_by_default(chooser, monkeypatch):
    login = UnreachableLogin("its login is in a keyring", "set a key")
    monkeypatch.setattr(type(ADAPTERS["codex"]), "unreachable_login", lambda *_: login)
    assert chooser.choose(chooser.record("codex")).sandbox_obstacle == "its login is in a keyring: set a key"
    chooser.configure("sandbox.enabled = true")
    assert chooser.choose(chooser.record("codex")).sandbox and "may not be logged in" in chooser.notices[0]


def test_a_restart_neither_adds_a_sandbox_nor_removes_one(chooser):
    free, boxed = chooser.store("free", launch=LaunchRecord("1")), chooser.store("boxed", sandbox=NONO)
    for config in "", "sandbox.enabled = true":
        chooser.configure(config)
        assert not chooser.choose(free).sandbox and "`gr fork`" in chooser.notices[0]
    chooser.configure("sandbox.enabled = false")
    assert chooser.choose(boxed).sandbox and "`gr fork boxed NAME`" in chooser.notices[0]
    assert not chooser.choose(source=boxed).sandbox
    assert why_unsandboxed(chooser.fleet.settings.config, free) is None


def test_a_failed_trial_is_refused_once_a_sandboxed_agent_could_have_caused_it(chooser, monkeypatch):
    async def fail(*_):
        return "a trial command could not run"

    monkeypatch.setattr(sandbox_obstacles, "self_test_failure", fail)
    assert "could not run" in chooser.choose().sandbox_obstacle
    chooser.store("boxed", sandbox=NONO, deleted_at=now(), launch=LaunchRecord("1", sandbox_level="full"))
    with pytest.raises(GraithError, match="has worked on this machine, but now a trial"):
        chooser.choose()
    shortfall = level.Shortfall("namespaces cannot be made", "", is_unexplained=True)
    monkeypatch.setattr(sandbox_obstacles, "namespace_shortfall", lambda _: shortfall)
    with pytest.raises(GraithError, match="but now namespaces cannot be made"):
        chooser.choose()


@pytest.mark.parametrize(
    ("script", "failure"),
    [
        ('while [ "$1" != /bin/sh ]; do shift; done; exec "$@"', "read a file that it was not granted"),
        ('for last; do :; done; echo x >>"$last/readable"', "wrote to a file that it was not granted"),
        ("echo no such call >&2; exit 1", "could not run in the sandbox (no such call)"),
        ("exit 0", "could not run in the sandbox (exit code 0)"),
    ],
)
def test_the_self_test_fails_a_backend_that_confines_nothing(chooser, script, failure):
    (program := chooser.home / "nono").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    assert failure in asyncio.run(self_test_failure(replace(NONO, command=str(program)), chooser.home))
    assert {each.name for each in chooser.home.iterdir()} == {"data", "nono"}


def test_a_pass_of_the_self_test_is_remembered(chooser, monkeypatch):
    assert asyncio.run(self_test_failure(NONO, chooser.home)) is None
    monkeypatch.setattr(sys, "executable", "/missing")
    assert asyncio.run(self_test_failure(NONO, chooser.home)) is None


def test_ones_own_agent_is_told_what_it_lacks_until_it_has_a_table(chooser):
    (chooser.home / ".mine.conf.yml").touch()
    record, env = chooser.record(sandbox=NONO), {"SOME_API_KEY": "x"}
    keys, files = sandbox_advice(chooser.fleet, record, env)
    assert "SOME_API_KEY" in keys and "~/.mine.conf.yml" in files
    chooser.fleet.settings.path.write_text('[agents.mine]\nsandbox.allow_env = ["OTHER"]')
    chooser.fleet.settings.reload()
    assert [*sandbox_advice(chooser.fleet, record, env)] == []
