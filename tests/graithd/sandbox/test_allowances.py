"""`gr sandbox why` from inside, and `gr sandbox allow`, `revoke` and `list`."""

import json
import shlex
import sys

import pytest

from tests.support.box import SANDBOX, script_runner_config
from tests.support.waiting import until

pytestmark = pytest.mark.nono

# This agent can resume, shows a prompt, and says at each start whether it can read a file.
_SCRIPT = 'cat ~/docs/a || echo refused; while printf "> "; read line; do printf working; sleep 600; done'
PROMPTER = f"""
[agents.prompter]
command = "sh"
args = ["-c", {json.dumps(_SCRIPT)}]
resume_args = ["-c", {json.dumps(f"echo resumed; {_SCRIPT}")}]
rules = [
    {{ state = "ready", cursor_line = '^> ?$', empty_prompt = true }},
    {{ state = "ready", cursor_line = '^> .' }},
    {{ state = "active", cursor_line = '^working' }},
]
"""


@pytest.fixture
def docs(world):
    (folder := world.home / "docs").mkdir()
    (folder / "a").write_text("heron\n")
    return folder


def test_an_agent_is_given_the_command_that_cures_a_denial(world, configure, box, docs):
    (world.home / "link").symlink_to(".ssh")
    configure('network.allow_domains = ["a.example"]')
    one, _ = box(), box("other")
    questions = ["--path ~/docs --op write", "--path ~/link", "--path ~/none", "--path ~/.ssh/key"]
    questions += [f"--path {world.repo}/.git/hooks --op write", "--host b.example", "--path ."]
    answers = one.does("\n".join(f"gr sandbox why {question}" for question in questions))
    write, link, missing, key, hooks, host, own = map(json.loads, answers.splitlines())
    assert write["remedy"] == f"gr sandbox allow {docs} --write --session box"
    assert host["remedy"] == "gr sandbox allow b.example --session box"
    assert missing["reason"] == "path_not_granted"
    if one.session["sandbox_level"] == "full":
        assert json.dumps(link) == json.dumps(missing).replace("/none", "/link")
    assert all(each["obstacle"] and not each["remedy"] for each in (key, hooks))
    assert own["status"] == "allowed"
    commands = ["sandbox why --path / --session other", "sandbox why --path / --agent codex", "sandbox list"]
    commands += [f"sandbox {verb} ~/docs {scope}" for verb in ("allow", "revoke") for scope in ("", "--repo")]
    assert set(one.refusals(commands).values()) == {"forbidden"}

    assert "cannot resume" in world.json(*shlex.split(write["remedy"])[1:])["waiting"]["box"]
    world.gr(*shlex.split(host["remedy"])[1:])
    world.gr("restart", "box")
    one.does("echo >~/docs/b")
    assert (docs / "b").exists()

    def statuses(*question):
        return [world.json("sandbox", "why", "--session", n, *question)["status"] for n in ("box", "other")]

    world.gr("restart", "other")
    assert statuses("--path", docs) == statuses("--host", "b.example") == ["allowed", "denied"]
    world.gr("sandbox", "revoke", docs)
    (world.home / "real").mkdir()
    (world.home / "named").symlink_to("real")
    world.gr("sandbox", "allow", "~/named", "--session", "box")
    world.gr("restart", "box")
    assert one.can(["cat ~/docs/a", "ls ~/named/"]) == ["ls ~/named/"]


@pytest.mark.repositories
def test_no_cure_is_offered_that_would_fail(world, level, configure, box):
    world.git("init", "--bare", remote := world.home / "remote.git")
    one = box()

    def why(path):
        return json.loads(one.does(f"gr sandbox why {path} --op write"))

    world.gr(*shlex.split(why(remote)["remedy"])[1:])
    world.gr("restart", "box")
    one.does(f"git push -q {remote} HEAD")
    assert why(remote)["status"] == "allowed"
    assert one.refusals(["doctor"]) == {"doctor": "forbidden"}
    assert why("./.git" if level == "full" else "/dev/ptmx")["obstacle"]
    if level == "partial":
        configure('features = ["pty"]')
        assert "the feature pty takes namespaces" in world.run("restart", "box").stderr
    world.configure(f"[sandbox]\nenabled = false\n{script_runner_config()}")
    world.gr("daemon", "reload")
    box("plain")
    assert "No sandbox for plain, since the config turns it off" in world.gr("list")


def test_only_a_session_with_nothing_to_lose_is_restarted(world, configure, docs):
    configure(PROMPTER)
    for name in "idle", "busy", "drafting":
        world.new(name, "--agent", "prompter")
    world.new("elsewhere", "--agent", "prompter", "--no-repo")
    for name in "idle", "busy", "drafting":
        world.gr("wait", name, "--for", "ready")
    world.gr("type", "busy", "work")
    world.gr("type", "drafting", "half a thought", "--no-newline")
    world.shows("drafting", "half a thought")
    until(lambda: world.info("busy")["agent_status"] == "active")
    result = world.json("sandbox", "allow", docs, "--repo")
    assert result["restarted"] == ["idle"]
    assert result["waiting"] == {
        "busy": "it is in the middle of a turn",
        "drafting": "it is not at an empty prompt",
    }
    world.shows("idle", "heron")
    world.shows("idle", "resumed")
    assert world.gr("sandbox", "list").split() == ["read", "~/docs", "the", "repository", "~/app"]
    world.gr("wait", "idle", "--for", "ready")
    assert world.json("sandbox", "revoke", docs, "--repo")["restarted"] == ["idle"]
    assert world.json("sandbox", "list")["allowed"] == []


def test_the_config_keeps_its_comments(world, docs):
    (world.home / "old").mkdir()
    lists = 'read_dirs = [\n  "~/old", # Why\n] # Kept\nnetwork.allow_domains = ["a.example"]\n'
    world.configure(f"{SANDBOX}{lists}")
    for args in [docs], [docs], ["B.example"]:
        world.gr("sandbox", "allow", *args)
    assert world.json("config", "get", "sandbox.read_dirs")["value"] == ["~/old", "~/docs"]
    world.gr("sandbox", "allow", docs, "--write")
    world.gr("sandbox", "revoke", "a.example")
    assert "last host" in world.refused("sandbox", "revoke", "b.example")["message"]
    listed = [(each["kind"], each["target"]) for each in world.json("sandbox", "list")["allowed"]]
    assert listed == [("read", "~/old"), ("write", "~/docs"), ("host", "b.example")]
    assert all(comment in world.config.read_text() for comment in ("# Why", "# Kept"))
    assert world.refused("sandbox", "revoke", "~/never")["code"] == "not_found"


def test_an_allowance_is_refused_what_a_grant_is(world, configure, box, docs):
    for name in ".ssh", ".claude/hooks", "private", "docs/inner":
        (world.home / name).mkdir(parents=True)
    one = box()
    one.does("ln -s ~/private planted")
    before = world.config.read_text()
    for args, cause in {
        "~ --repo": "would expose",
        "~/.ssh": "deny_credentials",
        "~/app --write --session box": "~/app/.git",
        "~/.claude/hooks --write": "plant hooks",
        f"{sys.prefix}/lib --write --repo": "graith's code",
        f"{one.tree}/planted --session box": "an agent could have made that link",
        "~/none": "does not exist",
        "a.example": "every host already",
        "a.example:80 --repo": "not the name of a host",
        "~/docs --session ''": "needs a name",
    }.items():
        assert cause in world.refused("sandbox", "allow", *shlex.split(args))["text"]
    assert (world.config.read_text(), world.json("sandbox", "list")["allowed"]) == (before, [])

    world.gr("sandbox", "allow", docs / "inner", "--session", "box")
    (docs / "inner").rmdir()
    (docs / "inner").symlink_to(world.home / "private")
    assert "has become a link" in world.run("restart", "box").stderr
    assert not one.can(["ls ~/private"])


def test_a_refused_host_is_listed_until_it_is_allowed(world, box):
    world.configure(f'{SANDBOX}network.allow_domains = ["a.example"]\n{script_runner_config()}')
    box().run("curl -s http://refused.invalid/")
    (refused,) = until(lambda: world.json("sandbox", "list")["refused_hosts"])
    assert (refused["session"], refused["host"]) == ("box", "refused.invalid")
    world.gr("sandbox", "allow", "refused.invalid", "--session", "box")
    world.gr("restart", "box")
    assert world.json("sandbox", "list")["refused_hosts"] == []
