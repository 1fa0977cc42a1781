"""The person's MCP servers, hooks, skills and saved answers work in the default sandbox, with no grant."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.graithd.agents.real_clis import clis
from tests.graithd.agents.real_clis.conftest import TESTED
from tests.support.models import Run
from tests.support.waiting import until

pytestmark = [pytest.mark.agents, pytest.mark.timeout(300)]

# The server offers one tool, whose name shows that it got its module, its argument and its variable.
SERVER = """
import json, os, sys
from names import PREFIX

tool = {"name": f"{PREFIX}_{sys.argv[1]}_{os.environ['BIRD']}", "inputSchema": {"type": "object"}}
for request in map(json.loads, sys.stdin):
    result = {"tools": [tool]} if request["method"] == "tools/list" else {}
    if request["method"] == "initialize":
        result = request["params"] | {"serverInfo": {"name": "birds", "version": "1"}}
        result["capabilities"] = {"tools": {}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
SKILL = "---\nname: wading\ndescription: How to wade through marshes.\n---\nSlowly.\n"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def add_to(path, settings):
    put(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)


def server(world, scope):
    put(world.home / f"{scope}-server/names.py", "PREFIX = 'spot'")
    script = put(world.home / f"{scope}-server/main.py", SERVER)
    world.env["BIRD"] = "heron"
    return {"command": "python3", "args": [str(script), scope], "env": {"BIRD": "${BIRD}"}}


def hooks(event):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": "~/scripts/hook.sh"}]}]}}


def set_up_claude(world):
    add_to(world.home / ".claude.json", {"mcpServers": {"birds": server(world, "user")}})
    put(world.home / ".claude/settings.json", hooks("Stop"))
    return world.home / ".claude/skills"


def set_up_codex(world):
    config, args = world.home / ".codex/config.toml", json.dumps(server(world, "user")["args"])
    birds = f'[mcp_servers.birds]\ncommand = "python3"\nargs = {args}\nenv_vars = ["BIRD"]\nrequired = true\n'
    config.write_text(config.read_text() + birds)
    put(world.home / ".codex/hooks.json", hooks("Stop"))
    with config.open("a") as file:  # The person has trusted the hook outside.
        file.write('[hooks.state."{key}"]\ntrusted_hash = "{currentHash}"\n'.format(**codex_hook(world)))
    return world.home / ".agents/skills"


def codex_hook(world):
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {}},
    ]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": world.env, "cwd": world.repo}
    with subprocess.Popen(["codex", "app-server"], text=True, **options) as codex:
        print(*map(json.dumps, requests), sep="\n", file=codex.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, codex.stdout) if reply.get("id") == 2)
    return reply["result"]["data"][0]["hooks"][0]


def set_up_opencode(world):
    command = ["python3", *server(world, "user")["args"]]
    birds = {"type": "local", "command": command, "environment": {"BIRD": "{env:BIRD}"}}
    plugin = "export const Hook = async ({ $ }) => { await $`touch hooked`; return {} }"
    plugins = [put(world.home / "scripts/hook.js", plugin).as_uri()]
    put(world.home / "config/opencode/opencode.json", {"mcp": {"birds": birds}, "plugin": plugins})
    return world.home / "config/opencode/skills"


def set_up_gemini(world):
    settings = {"mcpServers": {"birds": server(world, "user")}} | hooks("AfterAgent")
    add_to(world.home / ".gemini/settings.json", settings)
    return world.home / ".gemini/skills"


@pytest.mark.parametrize("agent", TESTED)
def test_servers_hooks_and_skills(world, models, start, agent):
    clis.set_up(world, agent, models.url)
    put(world.home / "scripts/common.sh", "mark=hooked")
    put(world.home / "scripts/hook.sh", '#!/bin/sh\n. "${0%/*}/common.sh"; touch $mark').chmod(0o755)
    skills = globals()[f"set_up_{agent}"](world)
    skills.mkdir(parents=True)
    (skills / "wading").symlink_to(put(world.home / "dotfiles/wading/SKILL.md", SKILL).parent)
    one = start(agent, "one", "--prompt", "hello")
    assert one["sandbox_level"] == "full"
    until(lambda: models.turns, 120)
    one.reaches("ready")
    until(lambda: "spot_user_heron" in models.turns[-1].body or one.turn("hello"), 60)
    assert "wading" in models.turns[-1].body
    until(Path(one["worktree_path"], "hooked").exists)


@pytest.mark.skipif("claude" not in TESTED, reason="Claude Code is not being tested")
def test_claude_has_the_repositorys_answers_and_memory_and_leaves_its_conversation(world, models, start):
    def memory_folder():
        return re.search(r"[\w/.@-]+/projects/[\w-]+/memory", models.turns[-1].body)[0]

    def outside(*args):
        options = {"cwd": world.repo, "env": world.env, "stdin": subprocess.DEVNULL}
        subprocess.run(["claude", "-p", *args], check=True, timeout=60, **options)

    clis.set_up(world, "claude", models.url)
    world.commit(world.repo, ".mcp.json", json.dumps({"mcpServers": {"fish": server(world, "project")}}))
    local = put(world.repo / ".claude/settings.local.json", {"enabledMcpjsonServers": ["fish"]})
    add_to(local, {"permissions": {"allow": ["Bash(touch:*)"]}})
    outside("hello")
    put(Path(memory_folder(), "MEMORY.md"), "- Egrets are white.\n")

    models.on("make it", Run("touch made"))
    one = start("claude")
    one.turn("make it")
    assert Path(one["worktree_path"], "made").exists()
    assert "Egrets are white" in models.turns[-1].body
    until(lambda: one.turn("hello") or "spot_project_heron" in models.turns[-1].body, 60)
    put(Path(memory_folder(), "MEMORY.md"), "- Cranes dance.\n")

    add_to(world.home / ".claude.json", {"mcpServers": {"birds": server(world, "later")}})
    world.gr("restart", "one")
    one.reaches("ready")
    until(lambda: one.turn("hello") or "spot_later_heron" in models.turns[-1].body, 60)

    conversation = next(world.paths.sandboxes.glob("*/home/claude/projects/*/*.jsonl")).stem
    world.gr("delete", "one")
    world.gr("purge", "one")
    start("claude", "two").turn("hello")
    assert "Cranes dance" in models.turns[-1].body
    outside("--resume", conversation, "go on")
    assert "make it" in models.turns[-1].body


@pytest.mark.skipif("gemini" not in TESTED, reason="Gemini CLI is not being tested")
def test_gemini_has_the_key_that_was_typed_into_its_dialog(world, models, start):
    clis.set_up(world, "gemini", models.url)
    del world.env["GEMINI_API_KEY"]
    # The file is encrypted with the user's name, so this runs as the same user as the session.
    argv = [*world.wrapper, str(world.root / "agents/gemini"), "--skip-trust"]
    terminal = world.terminal(argv=argv, cols=100, rows=40)
    until(lambda: "Enter Gemini API Key" in terminal.text, 90)
    terminal.type("typed-key")
    terminal.shows("typed-key")
    until(lambda: terminal.type("\r") or "Type your message" in terminal.text, 60)
    assert (world.home / ".gemini/gemini-credentials.json").exists()
    one = start("gemini")
    one.turn("hello")
    assert (one["sandbox_level"], models.turns[-1].headers["x-goog-api-key"]) == ("full", "typed-key")
