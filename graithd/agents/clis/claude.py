"""The adapter for Claude Code. graith's hooks come as a plugin, which leaves `--settings` to the user."""

import json
import re
import shlex
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from graithd.agents.adapter import (
    AccountRecord,
    Adapter,
    CheckedTokens,
    Injection,
    Integration,
    LaunchContext,
    ProtectedFolder,
    RenewalCommand,
    SandboxHome,
    SavedConversation,
    SharedFile,
    TokenFormat,
    UnreachableLogin,
    network_variables,
    object_at,
    read_json,
    read_json_lines,
    write_if_changed,
)
from graithd.agents.usage import Charge
from protocol.config.schema import AgentConfig

_HOOK_EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest"),
    *("PostToolUse", "PostToolUseFailure", "Stop", "StopFailure"),
)
_LINKED_FILES = (
    *("CLAUDE.md", "keybindings.json", "statusline.sh", "statusline-command.sh"),
    *("agents", "commands", "hooks", "output-styles", "rules", "skills"),
    # The plugins folder is not linked whole, since plugins keep their data in it.
    *("plugins/cache", "plugins/marketplaces", "plugins/repos"),
)
_PLUGIN_LISTS = "plugins/installed_plugins.json", "plugins/known_marketplaces.json"
_COMMAND_SETTINGS = (
    *("env", "hooks", "statusLine", "subagentStatusLine", "fileSuggestion"),
    *("apiKeyHelper", "otelHeadersHelper", "extraKnownMarketplaces"),
)
_TOKENS = TokenFormat(
    "accessToken", "refreshToken", "expiresAt", others=("refreshTokenExpiresAt",), lock=".oauth_refresh.lock"
)
_ACCOUNT_FIELDS = "accountUuid", "organizationUuid"
# Each cloud: the variables that make its login files needless, those files, and the variables that it reads.
_CLOUDS = {
    "BEDROCK": (
        ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"),
        "~/.aws",
        ("AWS_BEARER_TOKEN_BEDROCK", "AWS_*ACCESS_KEY*", "AWS_SESSION_TOKEN", "AWS_*REGION"),
    ),
    "VERTEX": ((), "gcloud's files", ("CLOUD_ML_REGION", "VERTEX_REGION_*")),
    "FOUNDRY": (("ANTHROPIC_FOUNDRY_API_KEY",), "~/.azure", ()),
}
_HOOK_TIMEOUT = 7 * 86400  # This is a week, since the daemon ends the wait at `approvals.timeout`.

_RULES = r"""
[[rules]]
id = "title-spinner"
state = "active"
title = '^[◐◑◒◓\u2801-\u28ff]'

[[rules]]
id = "title-star"
state = "ready"
title = '^✳'

[[rules]]
id = "permission"
state = "approval"
screen = '^─{20,}\n(?P<detail>(?:[^─\n].*\n|\n)*?) *Do you want to .*\n(?:.*\n)?.*1\. Yes\n(?:.*\n){1,12}.*(?i:esc) to cancel.*\Z'
allow_keys = "1"
deny_keys = "\u001b"

[[rules]]
id = "dialog"
state = "question"
screen = '(?i)esc to\s+(?:cancel|exit|close|go back).*\Z'

[[rules]]
id = "working"
state = "active"
screen = 'esc to interrupt.*\Z'

[[rules]]
id = "empty-prompt"
state = "ready"
screen = '^─{20,}.*\n❯\s?‸\n─{20,}'
empty_prompt = true

[[rules]]
id = "prompt"
state = "ready"
screen = '^─{20,}.*\n[❯!](?:.*\n)+?─{20,}'
"""  # noqa: E501


class ClaudeAdapter(Adapter):
    name = "claude"
    defaults = AgentConfig(
        command="claude",
        args=["--session-id", "{agent_session_id}"],
        resume_args=["--resume", "{agent_session_id}"],
        fork_args=[
            *("--resume", "{fork_source_agent_session_id}"),
            *("--fork-session", "--session-id", "{agent_session_id}"),
        ],
        model_args=["--model", "{model}"],
        prompt_args=["--", "{prompt}"],
    )
    protected_folders = (
        ProtectedFolder("CLAUDE_CONFIG_DIR", ".claude", writable=("projects", "todos", "debug")),
        ProtectedFolder("CLAUDE_CONFIG_DIR", "", ".claude.json"),
    )
    login_files = (".claude/.credentials.json",)
    command_markers = "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT"
    other_markers = "CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_SSE_PORT"
    rules = _RULES
    conversation_options = {
        "--session-id": True,
        "--resume": True,
        "--fork-session": False,
        "--continue": False,
        "-r": True,
        "-c": False,
    }
    # Without the setting, each launch would begin with a warning that has to be accepted.
    unattended_args = (
        "--dangerously-skip-permissions",
        '--settings={"skipDangerousModePermissionPrompt":true}',
    )
    permission_options = {"--permission-mode": True}
    clear_keys = b"\x03"
    home_variables = {"CLAUDE_CONFIG_DIR": "claude", "CLAUDE_CODE_TMPDIR": "cache"}
    conversations = "claude/projects"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        folder, state_file = _folder(context), context.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"
        state, settings = read_json(state_file), folder / "settings.json"
        project = object_at(state, "projects", repo or "")
        state["projects"] = dict.fromkeys([context.worktree, repo], project) if project else {}
        account = AccountRecord("claude/.claude.json", str(state_file), "oauthAccount", _ACCOUNT_FIELDS)
        linked = [*_LINKED_FILES, *(path.name for path in folder.glob("*.md"))]
        home = SandboxHome(
            links={f"claude/{name}": folder / name for name in linked},
            copies={f"claude/{name}": SharedFile(str(folder / name)) for name in _PLUGIN_LISTS},
            state={"claude/.claude.json": state},
            variables=["ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "MAX_*_TOKENS", "MCP_*", "*_TIMEOUT_MS"],
            commands={
                state_file: [state.get("mcpServers"), project.get("mcpServers")],
                settings: _commands_in(settings),
                folder / "CLAUDE.md": _imports_in(folder / "CLAUDE.md"),
            },
            read=[settings],
        )
        # In the user's own checkout, `claude --continue` would take up whatever the sandbox had written.
        if context.graith_made_cwd:
            home.transcripts[f"claude/{_project_folder(context.cwd)}"] = folder / _project_folder(context.cwd)
        home.copies["claude/.credentials.json"] = SharedFile.login(
            folder / ".credentials.json", _TOKENS, CheckedTokens(self.name, ("claudeAiOauth",), account)
        )
        home.copies["claude/settings.json"] = SharedFile(str(settings))
        if cloud := _cloud(_variables(context)):
            home.variables += _CLOUDS[cloud][2]
        if repo:
            memory = folder / _project_folder(repo) / "memory"
            home.notes[f"claude/{_project_folder(context.worktree)}/memory"] = memory
        if repo and project.get("hasTrustDialogAccepted"):
            # In a worktree, Claude Code reads the main checkout's local settings, which a sandbox cannot see.
            local, shared = (Path(repo, f".claude/settings{kind}.json") for kind in (".local", ""))
            if repo != context.worktree:
                home.copies["claude/settings.json"] = SharedFile(str(settings), overlay=str(local))
            home.commands |= {path: _commands_in(path) for path in (local, shared)}
            approvals = project, read_json(settings), read_json(local)
            home.commands[Path(repo, ".mcp.json")] = [
                server
                for name, server in object_at(read_json(Path(repo, ".mcp.json")), "mcpServers").items()
                if any(_approves(each, name) for each in approvals)
            ]
        return home

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        env = _variables(context)
        if cloud := _cloud(env):
            keys, files, _ = _CLOUDS[cloud]
            if any(map(env.get, [*keys, f"CLAUDE_CODE_SKIP_{cloud}_AUTH"])):
                return None
            way_on = f"set {keys[0]}" if keys else "use a gateway, with CLAUDE_CODE_SKIP_VERTEX_AUTH"
            return UnreachableLogin(f"Claude Code logs in to {cloud.title()} through {files}", way_on)
        if env.get("ANTHROPIC_AUTH_TOKEN") or env.get("ANTHROPIC_API_KEY"):
            return None
        if read_json(_folder(context) / "settings.json").get("apiKeyHelper"):
            return UnreachableLogin("Claude Code gets its key from apiKeyHelper", "set ANTHROPIC_API_KEY")
        if sys.platform == "darwin" and not env.get("CLAUDE_CODE_OAUTH_TOKEN"):
            way_on = "run `claude setup-token` and set CLAUDE_CODE_OAUTH_TOKEN"
            return UnreachableLogin("Claude Code keeps its login in the macOS Keychain", way_on)
        return None

    def renewal_command(self, context: LaunchContext) -> RenewalCommand:
        # This waits for a prompt that never comes. `auth login` would ask for a token that lasts a year.
        args = ["-p", "--input-format=stream-json", "--output-format=stream-json", "--verbose"]
        variables = {
            # With a model address of its own, Claude Code fetches no organization's settings and hooks.
            "ANTHROPIC_BASE_URL": "data:,",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_SAFE_MODE": "1",
            "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
        }
        args += ["--strict-mcp-config", "--setting-sources=user"]
        return RenewalCommand(args, network_variables(_variables(context)) | variables, input=b"")

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        plugin = integration.folder / "claude"
        hook = {"type": "command", "command": shlex.quote(str(integration.hook)), "timeout": _HOOK_TIMEOUT}
        hooks = {"hooks": {event: [{"hooks": [hook]}] for event in _HOOK_EVENTS}}
        write_if_changed(plugin / ".claude-plugin/plugin.json", b'{"name": "graith"}')
        write_if_changed(plugin / "hooks/hooks.json", json.dumps(hooks).encode())
        rules = [f"Bash({gr} {command}:*)" for gr in ("gr", integration.gr) for command in ("msg", "status")]
        allowed = [f"--allowedTools={','.join(rules)}"] if integration.instruction else []
        return Injection([*allowed, f"--plugin-dir={plugin}"])

    def hides_dialog(self, subagent: bool) -> bool:
        return subagent

    def begin(self, conversation: str) -> list[str]:
        return ["--session-id", conversation]

    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        return ["--resume", conversation.id]

    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        return ["--resume", source.id, "--fork-session", "--session-id", new_id], new_id

    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        # The stored path is not enough: after a resume in another folder, the first hook gives a wrong one.
        found = _folder(context).glob(f"projects/*/{conversation.id}.jsonl")
        for path in [*found, *super().transcripts(context, conversation)]:
            if any(entry.get("type") == "user" for entry in read_json_lines(path)):
                return SavedConversation(conversation.id, str(path))
        return None

    def transcripts(self, context: LaunchContext, conversation: SavedConversation) -> list[Path]:
        main = super().transcripts(context, conversation)
        return main + [path for each in main for path in each.with_suffix("").glob("subagents/**/*.jsonl")]

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        if entry.get("type") != "assistant" or not (usage := entry["message"].get("usage")):
            return None
        read, written = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        return Charge(
            id=entry["message"]["id"],
            at=datetime.fromisoformat(entry["timestamp"]),
            model=entry["message"]["model"],
            input=usage["input_tokens"] + read + written,
            output=usage["output_tokens"],
            cache_read=read,
            cache_write=written,
            cache_write_1h=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        )


def _folder(context: LaunchContext) -> Path:
    return context.folder("CLAUDE_CONFIG_DIR", ".claude")


def _variables(context: LaunchContext) -> dict[str, Any]:
    """Return the variables that Claude Code runs with, which its settings can add to."""
    return context.env | object_at(read_json(_folder(context) / "settings.json"), "env")


def _cloud(env: dict[str, Any]) -> str | None:
    chosen = (name for name in _CLOUDS if str(env.get(f"CLAUDE_CODE_USE_{name}")).lower() in ("1", "true"))
    return next(chosen, None)


def _commands_in(settings: Path) -> list[object]:
    return [*map(read_json(settings).get, _COMMAND_SETTINGS)]


def _imports_in(instructions: Path) -> list[str]:
    """Return the paths from elsewhere that a CLAUDE.md imports, with `@~/path` or `@/path`."""
    try:
        return re.findall(r"(?<!\S)@(~?/\S+)", instructions.read_text(errors="replace"))
    except OSError:
        return []


def _approves(settings: dict[str, Any], server: str) -> bool:
    """Whether these settings let the repository's `.mcp.json` start a server."""
    listed = settings.get("enabledMcpjsonServers")
    return bool(settings.get("enableAllProjectMcpServers")) or (isinstance(listed, list) and server in listed)


def _project_folder(checkout: str) -> str:
    return f"projects/{re.sub('[^A-Za-z0-9]', '-', checkout)}"


ADAPTER = ClaudeAdapter()
