"""The built-in agent in a sandboxed session, with the person's keys, rules, memories and conversations."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from protocol.agent_data import project_folder
from tests.gr.agent.conftest import bash, call, write
from tests.gr.agent.test_mcp_client import SERVER, fetch, urls  # noqa: F401
from tests.support.box import SANDBOX, SandboxedSession, forbid_namespaces, script_runner_config
from tests.support.waiting import until

pytestmark = [pytest.mark.nono, pytest.mark.repositories]

# This sends requests with the session's token, as any command in the sandbox can, and prints each outcome.
REQUESTS = """
import sys
from gr.agent.outside import request
from protocol.errors import GraithError
from protocol.messages.builtin import *
for each in sys.argv[1:]:
    try:
        print(request(eval(each)))
    except GraithError as error:
        print(error.code)
"""


def requests(*messages):
    return shlex.join([sys.executable, "-c", REQUESTS, *messages])


def attached(world, name, *args):
    session = world.new(name, "--agent", "builtin", *args)
    assert session["sandboxed"]
    terminal = world.terminal("attach", name, cols=150, rows=60)
    terminal.shows("/help lists the commands")
    return terminal, Path(session["worktree_path"])


def answer(terminal, *steps):
    """Wait for each text in turn, and type the keys that go with it."""
    for shown, keys in steps:
        terminal.shows(shown)
        terminal.type(keys)


def turn(world, models, name, prompt, *steps):
    """Have the model of a session make these calls, and return what it is told of each."""
    models.on(prompt, list(steps))
    world.gr("type", name, prompt, "--wait")
    return models.asked(prompt)[-1].texts("result")[-len(steps) :]


@pytest.mark.parametrize("level", ["full", "partial"])
def test_a_first_key_and_what_a_session_learns_reach_the_next_session(agent, models, world, level):
    world.drop_privileges() if level == "full" else forbid_namespaces(world)
    world.configure(SANDBOX)
    del world.env["CUSTOM_BASE_URL"], world.env["CUSTOM_API_KEY"]
    models.on("Make the walrus", write("made"))
    terminal, tree = attached(world, "first", "-p", "Make the walrus")
    assert world.info("first")["sandbox_level"] == level
    until(lambda: world.info("first")["agent_status"] == "question")
    assert world.refused("type", "first", "custom")["code"] == "dialog_open"
    world.gr("type", "first", "custom", "--force")
    answer(terminal, ("address of", f"{models.url}/v1\r"), ("API key", "s3cret\r"), ("Which model", "test\r"))
    answer(terminal, ("Always: Write(:/made*)", "p"))
    until((tree / "made").exists)
    world.gr("wait", "first")
    answer(terminal, ("❯", "/memory add tusks are long\r"), ("Saved as", ""))
    assert b"s3cret" not in terminal.output
    [conversation] = (path.stem for path in world.paths.sandboxes.glob("*/home/agent/conversations/*"))
    world.gr("delete", "first")
    world.gr("purge", "first")

    terminal, tree = attached(world, "second")
    _, found = turn(world, models, "second", "Again", write("made"), call("SearchMemory", query="tusks"))
    assert (tree / "made").exists() and "tusks are long" in found
    assert models.turns[-1].headers["authorization"] == "Bearer s3cret"
    answer(terminal, ("❯", "\x1b[A\x1b[A"), ("❯ /memory add tusks are long", "\x03/search walrus\r"))
    answer(terminal, ("Search all your conversations?", "y"), ("1 conversation.", ""))
    world.gr("wait", "second")
    terminal.type(f"/resume {conversation[:8]}\r")
    answer(terminal, ("Copy this conversation into the sandbox?", "y"))
    terminal.shows("> Make the walrus")

    # Outside, the key and the conversation are there, but nothing that the sandbox has saved is obeyed.
    models.on("Outside", [write("made"), call("SearchMemory", query="tusks")])
    assert "no sandbox" in agent.ask("--resume", conversation[:8], prompt="Outside")["notices"][0]
    request = models.turns[-1]
    assert request.texts("prompt")[0] == "Make the walrus" and "tusks are long" not in request.body
    assert request.headers["authorization"] == "Bearer s3cret" and not (world.repo / "made").exists()


def test_it_follows_the_persons_files_and_cannot_change_them(agent, models, world):
    world.drop_privileges()
    settings = 'allowed_tools = ["Bash", "DeleteMemory"]\ndaily_budget = { turns = 9 }'
    agent.configure(settings, before=SANDBOX + script_runner_config())
    del world.env["CUSTOM_API_KEY"]
    agent.ask()
    terminal, tree = attached(world, "a")
    memory = agent.home / "memory" / project_folder(str(world.repo))
    memory.mkdir(parents=True)
    (memory / "mine.md").write_text("PERSONAL NOTE")
    projects = {str(world.repo): ["Write(:/allowed)"], "/other": ["Bash(echo OTHER)"]}
    saved = {
        "permissions.json": json.dumps({"projects": projects, "denied": ["Write(denied)"]}),
        "providers.json": '{"keys": {"custom": "saved-key"}}',
    }
    for name, text in saved.items():
        (agent.home / name).write_text(text)

    tries = requests(
        "ReadAgentFiles('permissions.json')",
        "ChangeSharedFile('providers.json', None, '{}')",
        "ChangeSharedFile('memory/../../../../permissions.json', None, '{}')",
        "SyncDailyCharges('2030-01-01', [DailyCharge('x', 'y', dollars=-5)], 0)",
        "SyncDailyCharges('../providers', [], 0)",
        "GetMcpToken('http://127.0.0.1:1/mcp')",
    )
    steps = write("allowed"), write("denied"), call("SearchMemory"), call("DeleteMemory", name="mine")
    _, denied, found, kept, tried = turn(world, models, "a", "Work", *steps, bash(tries))
    assert (tree / "allowed").exists() and "denies this" in denied
    assert "PERSONAL NOTE" in found and "outside this sandbox" in kept and (memory / "mine.md").exists()
    rules, *refusals = tried.splitlines()
    assert ":/allowed" in rules and "OTHER" not in rules
    assert refusals == ["forbidden", "forbidden", "protocol", "protocol", "login"]
    answer(terminal, ("❯", "/permissions remove Write(denied)\r"), ("was saved outside this sandbox", ""))
    assert {name: (agent.home / name).read_text() for name in saved} == saved

    world.new("box", "--agent", "box")
    assert SandboxedSession(world, "box").does(requests("ReadAgentFiles('providers.json')")) == "forbidden"

    # A command can open a dialog, but cannot answer it.
    opening = requests("OpenAgentDialog('provider', '')")
    typing = "until gr type a ollama 2>&1 | grep -q dialog_open; do :; done; echo refused >typed"
    models.on("Open", bash(f"{opening} & until [ -e opened ]; do sleep 0.05; done; {typing}; wait"))
    world.gr("type", "a", "Open")
    terminal.shows("Which provider?")
    (tree / "opened").touch()
    until((tree / "typed").exists)
    terminal.type("\x1b")
    world.gr("wait", "a")
    assert models.turns[-1].texts("result")[-1] == "OutsideResult(value='')"

    # Five turns are spent. The count survives the loss of the sandbox's own record.
    turn(world, models, "a", "Wipe", bash('rm -r "$GRAITH_AGENT_HOME/spent"'))
    world.gr("restart", "a")
    world.gr("type", "a", "Eighth", "--wait")
    assert models.turns[-1].headers["authorization"] == "Bearer saved-key"
    agent.ask(prompt="Ninth")
    assert agent.ask(status="failed")["error"]["code"] == "budget"
    answer(terminal, ("❯", "Tenth\r"), ("today's budget of 9 turns is spent", ""))


@pytest.mark.parametrize("level", ["full", "partial"])
def test_the_shell_sandbox_still_holds_inside_the_sessions(agent, models, world, level):
    world.drop_privileges() if level == "full" else forbid_namespaces(world)
    (world.repo / "src").mkdir()
    world.commit(world.repo, "src/a")
    agent.configure('shell_sandbox.mode = "workspace-write"', before=SANDBOX)
    connect = f"import urllib.request as r; r.urlopen('{models.url}/v1/models')"
    tries = {
        "write": "touch src/b $TMPDIR/c",
        "network": shlex.join([sys.executable, "-c", connect]),
        "commit": "git commit --allow-empty -m Mine",
        "home": "echo >>~/.profile",
        "keys": "printenv CUSTOM_API_KEY || printenv GRAITH_TOKEN || grep TOKEN /proc/$PPID/environ",
    }
    script = "; ".join(f"({command}) >/dev/null 2>&1 && echo {name}" for name, command in tries.items())
    models.on("Work", bash(f"{script}; true"))
    # Only a full sandbox allows --unattended.
    flags = ["--unattended"] if level == "full" else []
    assert world.new("a", "--agent", "builtin", "-p", "Work", *flags)["sandbox_level"] == level
    if not flags:
        until(world.approvals, 60)
        world.gr("approve", "a")
    world.gr("wait", "a")
    assert models.turns[-1].texts("result") == ["write"]
    if flags:
        world.gr("type", "a", "/sandbox off")
        assert turn(world, models, "a", "Again", bash(script))[0].split() == [*tries]


def test_the_persons_servers_hooks_and_logins_work(agent, models, world, urls):  # noqa: F811
    world.drop_privileges()
    config, home = world.config.parent, world.home
    files = {
        home / "bin/guard": '#!/bin/sh\necho "HOOK $1"\n',
        home / "kit/skills/deploy/SKILL.md": "---\ndescription: PLUGIN SKILL\n---\nDeploy.",
        home / "more/review.md": "---\ndescription: OTHER SKILL\n---\nReview.",
        home / "notes/todo": "ADDED FOLDER",
        home / "servers/notes/server.py": Path(SERVER).read_text(),
        config / "AGENTS.md": "@include parts/style.md",
        config / "parts/style.md": "INCLUDED",
        config / "hooks.json": json.dumps(
            {"hooks": {"SessionStart": [{"hooks": [{"command": "~/bin/guard JSON"}]}]}}
        ),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    world.env |= {"NOTES_KEY": "notes-key", "WORK_KEY": "work-key", "BROWSER": "true", "HF_TOKEN": "unused"}
    settings = f"""
allowed_tools = ["*"]
plugins = ["~/kit"]
skill_dirs = ["~/more"]
add_dirs = ["~/notes"]
providers.custom.api_key_env = "WORK_KEY"
hooks.UserPromptSubmit = [{{ hooks = [{{ command = "$HOME/bin/guard TOML" }}] }}]
mcp_servers.mail.url = "{urls["oauth"]}"
[builtin.mcp_servers.notes]
command = "{sys.executable}"
args = ["${{HOME}}/servers/notes/server.py", "stdio"]
env = {{ KEY = "${{NOTES_KEY}}" }}
"""
    agent.configure(settings, before=SANDBOX)
    terminal, _ = attached(world, "a")
    answer(terminal, ("/mcp login mail", "/mcp login mail\r"), ("Log in to this MCP server?", "y"))
    fetch(terminal.until(lambda: re.search(r"log in at:\s+(\S+)", terminal.text))[1])
    terminal.shows("mail  connected")

    # A refresh token can be spent only once, so each side must go on from the other's.
    expire, echo = urls["oauth"].replace("/mcp", "/expire"), call("mcp__mail__echo", text="hi")
    fetch(expire)
    steps = echo, call("mcp__notes__surroundings"), bash(f"cat {home}/notes/todo; echo $HF_TOKEN")
    echoed, surroundings, added = turn(world, models, "a", "Work", *steps)
    assert (echoed, added) == ("echo hi", "ADDED FOLDER") and "notes-key" in surroundings
    request = models.turns[-1]
    expected = "HOOK JSON", "HOOK TOML", "PLUGIN SKILL", "OTHER SKILL", "INCLUDED"
    assert [text for text in expected if text not in request.body] == []
    assert request.headers["authorization"] == "Bearer work-key"
    fetch(expire)
    models.on("Outside", echo)
    agent.ask(prompt="Outside")
    assert models.turns[-1].texts("result") == ["echo hi"]
    assert turn(world, models, "a", "Later", echo) == ["echo hi"]
    assert json.loads(fetch(expire)) == ["register", "authorize", "refresh", "refresh"]
    assert not [*world.paths.sandboxes.rglob("mcp-tokens.key")]
