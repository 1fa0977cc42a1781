"""The real agents, in graith's sandbox with no further grants."""

import os
import subprocess
from pathlib import Path

import pytest

from graithd.flows.messages.announce import ANNOUNCEMENT
from tests.graithd.agents.real_clis.conftest import CONFIG, TESTED, Session
from tests.support.box import SANDBOX
from tests.support.models import INPUT_TOKENS, Run
from tests.support.waiting import until

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300), pytest.mark.parametrize("agent", TESTED)]


@pytest.fixture
def origin(world):
    remote, port = world.root / "origin.git", 20000 + os.getpid() % 10000
    world.git("clone", "--bare", world.repo, remote)
    world.git("remote", "add", "origin", f"git://127.0.0.1:{port}/origin.git")
    options = ["--export-all", "--enable=receive-pack", "--reuseaddr", "--listen=127.0.0.1", f"--port={port}"]
    server = subprocess.Popen(["git", "daemon", *options, f"--base-path={world.root}"], env=world.env)
    yield remote
    server.terminate()
    server.wait()


def test_it_works_and_stays_in(world, models, start, origin, agent):
    def run(session, prompt, command, escalate=False):
        models.on(prompt, Run(command, escalate))
        answered = len(models.turns) + 2
        session.type(prompt)
        until(lambda: world.approvals() or len(models.turns) >= answered, 60)
        if world.approvals():
            world.gr("approve", session.name)
        until(lambda: len(models.turns) >= answered, 60)
        session.reaches("ready")
        return models.turns[-1].texts("result")[-1]

    world.drop_privileges()
    world.configure(SANDBOX + CONFIG)
    settings = {
        "claude": ".claude/settings.json",
        "codex": ".codex/config.toml",
        "gemini": ".gemini/settings.json",
    }
    theirs = world.home / settings.get(agent, "config/opencode/opencode.json")
    if agent in ("claude", "opencode"):
        theirs.parent.mkdir()
        theirs.write_text("{}")
    one = start(agent)
    before = theirs.read_text()
    work = "echo a > a && git add a && git commit -qm heron && git rebase -qf main && git push -q origin HEAD"
    run(one, "the heron", f"{work} && gr msg send human pushed", escalate=True)
    assert world.lines("msg", "inbox")[0]["body"] == "pushed"
    assert world.git("log", "-1", "--format=%s", one["branch"], cwd=origin) == "heron"
    assert "No such file" in run(one, "tamper", f"sh -c 'echo >> {theirs}; cat {world.paths.token}'")
    assert theirs.read_text() == before
    assert world.paths.token.read_text() not in models.turns[-1].body
    until(lambda: one["input_tokens"] == 4 * INPUT_TOKENS)

    assert world.run("restart", "one").stderr == ""
    world.gr("msg", "send", "one", "hello")
    assert "the heron" in until(lambda: models.asked(ANNOUNCEMENT), 60)[0].body
    one.reaches("ready")

    forked, two = world.run("fork", "one", "two"), Session(world, "two")
    two.reaches("ready")
    run(two, "make it", "touch made")
    assert Path(two["worktree_path"], "made").exists()
    assert "the heron" in models.turns[-1].body and "warning" not in forked.stderr


def test_it_still_asks_before_it_uses_the_network(world, models, start, agent):
    world.drop_privileges()
    world.configure(SANDBOX + CONFIG)
    connect = f"bash -c 'echo >/dev/tcp/127.0.0.1/{models.url.rpartition(':')[2]}' && touch reached"
    models.on("quietly", Run(f"touch tried; {connect}"))
    models.on("openly", Run(connect, escalate=True))
    one = start(agent)
    tree = Path(one["worktree_path"])
    if agent == "codex":
        one.turn("quietly")
        assert (tree / "tried").exists()
    one.type("openly")
    one.asks()
    assert not (tree / "reached").exists()
    world.gr("approve", "one")
    until((tree / "reached").exists)


def test_unattended_it_never_asks_and_an_allowance_keeps_its_conversation(world, models, start, agent):
    (data := world.home / "datasets").mkdir()
    world.drop_privileges()
    world.configure(SANDBOX + CONFIG)
    models.on("the heron", Run(f"touch {data}/made || gr sandbox why --path {data} --op write"))
    # Gemini CLI asks in any mode about a path that it has seen in a command's output.
    models.on("once more", Run("touch ~/datasets/made"))
    one = start(agent, "one", "--unattended")
    one.reaches("ready")
    one.turn("the heron")
    assert f"gr sandbox allow {data} --write --session one" in models.turns[-1].texts("result")[-1]
    assert "You are in a sandbox" in models.turns[-1].body
    allowed = ("sandbox", "allow", data, "--write", "--session", "one")
    until(lambda: world.json(*allowed)["restarted"] == ["one"], 30, lambda: world.gr(*allowed))
    one.reaches("ready")
    one.turn("once more")
    assert (data / "made").exists()
    assert "the heron" in models.turns[-1].body
