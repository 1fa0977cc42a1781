"""The adapter for Codex. graith's hooks come as `-c` options, with hashes that skip its review dialog."""

import asyncio
import json
import os
import shlex
import tomllib
from datetime import datetime
from typing import Any

from graithd.agents.adapter import (
    Adapter,
    Injection,
    Integration,
    LaunchContext,
    ProtectedFolder,
    SandboxHome,
    SavedConversation,
    parse_json_line,
)
from graithd.agents.programs import run_agent_program
from graithd.agents.usage import Charge
from protocol.config.schema import AgentConfig

_HOOK_EVENTS = "SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"
_LINKED_FILES = "config.toml", "auth.json", "AGENTS.md", "hooks.json", "prompts", "rules"
_HOOK_TIMEOUT = 7 * 86400  # This is a week, since the daemon ends the wait at `approvals.timeout`.
_LIST_HOOKS_REQUESTS = [
    {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "graith", "version": "1"}}},
    {"method": "initialized"},
    {"id": 2, "method": "hooks/list", "params": {}},
]

_RULES = r"""
[[rules]]
id = "title-spinner"
state = "active"
title = '^[\u2801-\u28ff]'

[[rules]]
id = "permission"
state = "approval"
screen = '^ *Would you like to .*\n(?P<detail>(?:.*\n)*?).*1\. Yes, proceed \(y\)\n(?:.*\n){1,12}.*esc to cancel.*\Z'
allow_keys = "y"
deny_keys = "\u001b"

[[rules]]
id = "dialog"
state = "question"
screen = '(?i)(?:esc (?:to )?(?:cancel|go back|back|close|quit)|enter (?:to )?(?:continue|confirm|select)).*\Z'

[[rules]]
id = "working"
state = "active"
screen = 'esc to interrupt\).*(?:\n.*){0,10}\Z'

[[rules]]
id = "empty-prompt"
state = "ready"
screen = '^› ‸\n\n(?:.*\n){0,2}.*\Z'
empty_prompt = true

[[rules]]
id = "prompt"
state = "ready"
screen = '^[›!] (?!\d+\. )(?:.*\n(?=  |\n))*?.*‸'
"""  # noqa: E501


class CodexAdapter(Adapter):
    name = "codex"
    defaults = AgentConfig(
        command="codex",
        resume_args=["resume", "{agent_session_id}"],
        fork_args=["fork", "{fork_source_agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--", "{prompt}"],
    )
    protected_folders = (ProtectedFolder("CODEX_HOME", ".codex", writable=("sessions", "log")),)
    login_files = (".codex/auth.json",)
    command_markers = "CODEX_SANDBOX", "CODEX_THREAD_ID"
    other_markers = ("CODEX_SANDBOX_NETWORK_DISABLED",)
    rules = _RULES
    conversation_options = {"resume": True, "fork": True, "--last": False, "--no-daemon": False}
    unattended_args = ("--dangerously-bypass-approvals-and-sandbox",)
    permission_options = {
        **dict.fromkeys(["--ask-for-approval", "-a", "--sandbox", "-s"], True),
        **dict.fromkeys(["--full-auto", "--yolo", *unattended_args], False),
    }
    blocks_sockets = True
    home_variables = {"CODEX_HOME": "codex"}
    conversations = "codex/sessions"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        user_folder = context.folder("CODEX_HOME", ".codex")
        try:
            config = tomllib.loads((user_folder / "config.toml").read_text("utf-8-sig"))
        except (OSError, ValueError):
            config = {}
        args = _inner_sandbox_args(config)
        if config.get("projects", {}).get(repo, {}).get("trust_level") == "trusted":
            args += ["-c", f'projects={{{_toml_string(context.worktree)}={{trust_level="trusted"}}}}']
        keys = [each["env_key"] for each in config.get("model_providers", {}).values() if "env_key" in each]
        return SandboxHome(
            {f"codex/{name}": user_folder / name for name in _LINKED_FILES},
            {},
            args,
            ["OPENAI_*", "CODEX_*", *keys],
        )

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        # Under Codex's shared daemon, every session's commands get the first session's environment.
        args = ["--no-daemon"]
        # Codex runs commands in a login shell, which on Debian resets PATH and so loses gr.
        args += ["-c", f"shell_environment_policy.set.PATH={_toml_string(context.env['PATH'])}"]
        command = shlex.quote(str(integration.hook))
        hook = f'type="command",command={_toml_string(command)}'
        hooks = [f"hooks.{event}=[{{hooks=[{{{hook},timeout={_HOOK_TIMEOUT}}}]}}]" for event in _HOOK_EVENTS]
        options = [arg for setting in hooks for arg in ("-c", setting)]
        if not (hashes := await _hook_hashes(context, options, command)):
            lost = "graith cannot resume or fork it, or read its costs"
            return Injection(args, warning=f"this Codex takes no hooks, so {lost}")
        trust = ",".join(
            f"{_toml_string(key)}={{trusted_hash={_toml_string(value)}}}" for key, value in hashes.items()
        )
        return Injection([*args, *options, "-c", f"hooks.state={{{trust}}}"])

    def hides_dialog(self, subagent: bool) -> bool:
        return True

    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        return ["resume", "-C", context.cwd, conversation.id]

    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        return ["fork", "-C", context.cwd, source.id], new_id

    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        return conversation if conversation.transcript and os.path.exists(conversation.transcript) else None

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        payload, began = entry.get("payload") or {}, memo.setdefault("began", entry["timestamp"])
        if entry.get("type") == "turn_context":
            memo["model"] = payload["model"]
        if payload.get("type") != "token_count" or not (info := payload.get("info")):
            return None
        usage = info["last_token_usage"]
        return Charge(
            # Codex repeats an event when only the rate limits have changed, so the id comes from the total.
            id=f"{began} {info['total_token_usage']['total_tokens']}",
            at=datetime.fromisoformat(entry["timestamp"]),
            model=memo.get("model", ""),
            input=usage["input_tokens"],
            output=usage["output_tokens"],
            cache_read=usage["cached_input_tokens"],
            cache_write=usage.get("cache_write_input_tokens", 0),
        )


def _inner_sandbox_args(config: dict[str, Any]) -> list[str]:
    """Return the options that let Codex run commands in graith's sandbox, with no more access than outside.

    Codex limits files with bubblewrap, which cannot start in there, so graith's sandbox limits them instead.
    Codex cuts off the network with seccomp, which does work, so it still has to ask before using the network.
    """
    if config.get("sandbox_mode", "workspace-write") != "workspace-write" or "default_permissions" in config:
        # The person's own choice stands. If that limits files, commands fail until Codex asks to run them.
        return []
    has_network = config.get("sandbox_workspace_write", {}).get("network_access") is True
    profile = f'{{filesystem={{":root"="write"}},network={{enabled={json.dumps(has_network)}}}}}'
    return ["-c", 'default_permissions="graith"', "-c", f"permissions.graith={profile}"]


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


async def _hook_hashes(context: LaunchContext, options: list[str], command: str) -> dict[str, str]:
    """Run Codex to get the hashes by which it trusts graith's hooks. Return none if that fails.

    The user's hooks are left out, so they keep whatever trust they have.
    """
    try:
        async with asyncio.timeout(20), run_agent_program(context, *options, "app-server") as server:
            assert server.stdin and server.stdout
            server.stdin.write(
                "".join(json.dumps(request) + "\n" for request in _LIST_HOOKS_REQUESTS).encode()
            )
            async for line in server.stdout:
                if (reply := parse_json_line(line)) and reply.get("id") == 2:
                    hooks = reply["result"]["data"][0]["hooks"]
                    return {h["key"]: h["currentHash"] for h in hooks if h.get("command") == command}
    except (OSError, LookupError, ValueError):
        pass
    return {}


ADAPTER = CodexAdapter()
