"""What a sandbox gets because of the user's settings of an agent CLI, and what it leaves behind."""

import json
import sys

import pytest

from graithd.agents.adapter import LaunchContext, read_commented_json
from graithd.agents.catalog import ADAPTERS
from graithd.state.agent_records import AgentRecords
from graithd.state.command_needs import CommandNeeds
from graithd.state.sandbox_reach import SandboxReach


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path.resolve() / "home"))
    return home


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def needs_of(home, commands, source="settings.json"):
    env = {"HOME": str(home), "TOKEN": "t", "OTHER": "o", "TMUX": "x"}
    needs = CommandNeeds(env, SandboxReach([], [home / "shared"]), lambda path: False)
    needs.add_commands(home / source, commands)
    return {str(path).removeprefix(f"{home}/") for path in needs.paths}, {*needs.variables} - {"HOME"}


@pytest.mark.parametrize(
    ("commands", "paths", "variables"),
    [
        ("~/bin/hook.sh >>~/log; echo $TMUX", {"bin/hook.sh", "bin/common.sh"}, set()),
        ("sh -c 'cd \"$HOME/mcp\"&&make'", {"mcp"}, set()),
        ("grep -e ~/bin/taxes.pdf -e ~/mcp && exit 2", set(), set()),
        ({"args": ["--config=${NONE:-~}/log"], "env": {"KEY": "${TOKEN}"}}, {"log"}, {"TOKEN"}),
        (["{file:~/log}", "{env:TOKEN}", "it's"], {"log"}, {"TOKEN"}),
        ("node ~/mcp/dist/main.js", {"mcp", "mcp/dist/main.js"}, set()),
        ("~/.claude/line.sh", {".claude/line.sh"}, set()),
        (["~/.codex/auth.json", "~/.codex", "~", "/", "/tmp", "/dev/null", "~/missing"], set(), set()),
        (["~/shared/planted", "~/through"], set(), set()),
    ],
)
def test_a_command_gets_what_it_names_and_no_more(home, commands, paths, variables):
    scripts = "bin/hook.sh", "bin/common.sh", "mcp/dist/main.js", ".claude/line.sh"
    projects = "package.json", "mcp/package.json", ".claude/package.json"
    for name in *scripts, *projects, "bin/taxes.pdf", "log", ".codex/auth.json", "shared/a":
        put(home / name)
    (home / "shared/planted").symlink_to("../bin/taxes.pdf")
    (home / "through").symlink_to("shared/planted")
    assert needs_of(home, commands) == (paths, variables)
    assert needs_of(home, commands, "shared/.mcp.json") == (set(), set())


def test_only_a_trusted_repositorys_approved_servers_count(home):
    def commands():
        context = LaunchContext("/tree", "/tree", {"HOME": str(home)})
        return str(ADAPTERS["claude"].home(context, f"{home}/app").commands.values())

    put(home / "app/.mcp.json", {"mcpServers": {name: {"command": name} for name in ("heron", "egret")}})
    put(home / "app/.claude/settings.local.json", {"enabledMcpjsonServers": ["heron"]})
    assert "heron" not in commands()
    put(home / ".claude.json", {"projects": {f"{home}/app": {"hasTrustDialogAccepted": True}}})
    assert "heron" in commands() and "egret" not in commands()


def test_commented_json(home):
    text = '\ufeff{ // one\r\n "url": "http://a/*b*/,]", /* two */ "list": [1, ],\r\n}'
    assert read_commented_json(put(home / "a.jsonc", text)) == {"url": "http://a/*b*/,]", "list": [1]}


GEMINI = ".gemini/settings.json", '{"security": {"auth": {"selectedType": "%s"}}}'
OPENCODE = ".config/opencode/opencode.jsonc", '{"model": "%s/a",}'


@pytest.mark.parametrize(
    ("agent", "name", "text", "cause", "cure"),
    [
        ("claude", ".claude/settings.json", "{}", "Keychain", "CLAUDE_CODE_OAUTH_TOKEN"),
        ("claude", ".claude/settings.json", '{"apiKeyHelper": "a"}', "apiKeyHelper", "ANTHROPIC_API_KEY"),
        (
            *("claude", ".claude/settings.json", '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}'),
            *("~/.aws", "AWS_BEARER_TOKEN_BEDROCK"),
        ),
        ("codex", ".codex/config.toml", 'cli_auth_credentials_store = "keyring"', "keyring", None),
        ("codex", ".codex/config.toml", 'model_provider="a"\nmodel_providers.a.auth={}', "command", None),
        ("gemini", GEMINI[0], GEMINI[1] % "gemini-api-key", "keyring", "GEMINI_API_KEY"),
        ("gemini", GEMINI[0], GEMINI[1] % "vertex-ai", "gcloud", "GOOGLE_API_KEY"),
        ("opencode", OPENCODE[0], OPENCODE[1] % "amazon-bedrock", "~/.aws", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_a_login_out_of_reach_is_named_with_its_cure(home, monkeypatch, agent, name, text, cause, cure):
    def unreachable(**env):
        return ADAPTERS[agent].unreachable_login(LaunchContext("", "", {"HOME": str(home), **env}))

    monkeypatch.setattr(sys, "platform", "linux")
    assert unreachable() is None
    monkeypatch.setattr(sys, "platform", "darwin")
    put(home / name, text)
    assert cause in unreachable().reason
    if cure:
        assert cure in unreachable().way_on and unreachable(**{cure: "dummy"}) is None


def test_notes_reach_other_sandboxes_only_and_transcripts_reach_the_user(home):
    def launch(name):
        (folder := home / name / "home").mkdir(parents=True)
        AgentRecords(folder).lend({"memory": home / "memory"}, {"chats": home / "chats"}, home / "store")
        return folder

    index, continued = put(home / "memory/MEMORY.md", "user\n"), put(home / "chats/old.jsonl", "1\n2\n")
    secret = put(home / "secret", "secret")
    for folder in [launch("a"), launch("b")]:
        put(folder / "memory/MEMORY.md", f"user\n{folder.parent.name}\n")
        put(folder / f"chats/app/{folder.parent.name}.jsonl", "1\n")
        put(folder / "chats/old.jsonl", "1\nanother\n")
        put(folder / "chats/app/memory/MEMORY.md", "planted")
        (folder / "memory/link.md").symlink_to(secret)
        (folder / "chats/link.jsonl").symlink_to(secret)
        AgentRecords(folder).collect()
    notes = {path.name: sorted(path.read_text().split()) for path in launch("c").glob("memory/*")}
    assert notes == {"MEMORY.md": ["a", "b", "user"]}
    assert (index.read_text(), continued.read_text()) == ("user\n", "1\n2\n")
    assert {path.name for path in home.glob("chats/**/*.*")} == {"a.jsonl", "b.jsonl", "old.jsonl"}

    index.write_text("changed\n")
    assert sorted((launch("d") / "memory/MEMORY.md").read_text().split()) == ["a", "b", "changed"]

    put(home / "chats/blocked.jsonl/inner.jsonl", "1\n")
    for name in "blocked", "later":
        put(home / f"d/home/chats/{name}.jsonl", "1\n")
    AgentRecords(home / "d/home").collect()
    assert (home / "chats/later.jsonl").exists() and not (home / "d/records.json").exists()


def test_no_transcript_goes_back_to_the_users_own_checkout(home):
    for is_worktree in True, False:
        context = LaunchContext("/app", "/app", {"HOME": str(home)}, graith_made_cwd=is_worktree)
        assert bool(ADAPTERS["claude"].home(context, "/app").transcripts) == is_worktree
