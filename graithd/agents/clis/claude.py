"""The adapter for Claude Code. graith's hooks come as a plugin, which leaves `--settings` to the user."""

import json
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

from graithd.agents.adapter import (
    Adapter,
    Injection,
    Integration,
    LaunchContext,
    ProtectedFolder,
    SandboxHome,
    SavedConversation,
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
    *("settings.json", ".credentials.json", "CLAUDE.md", "keybindings.json"),
    *("statusline.sh", "statusline-command.sh"),
    *("agents", "commands", "hooks", "output-styles", "plugins", "rules", "skills"),
)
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
        user_folder = context.folder("CLAUDE_CONFIG_DIR", ".claude")
        state = read_json(context.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json")
        projects = state.get("projects") or {}
        state["projects"] = {context.worktree: projects[repo]} if repo in projects else {}
        return SandboxHome(
            links={f"claude/{name}": user_folder / name for name in _LINKED_FILES},
            files={"claude/.claude.json": json.dumps(state).encode()},
            variables=["ANTHROPIC_*", "CLAUDE_*", "DISABLE_*", "MAX_THINKING_TOKENS"],
        )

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
        found = context.folder("CLAUDE_CONFIG_DIR", ".claude").glob(f"projects/*/{conversation.id}.jsonl")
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


ADAPTER = ClaudeAdapter()
