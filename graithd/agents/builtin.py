"""The adapter for the built-in agent, `gr agent`, which talks to the daemon itself and needs no hooks."""

import sys
from datetime import datetime
from typing import Any

from graithd.agents.adapter import (
    Adapter,
    Injection,
    Integration,
    LaunchContext,
    SandboxHome,
    SavedConversation,
    UnreachableLogin,
)
from graithd.agents.builtin_needs import BuiltinNeeds, config_folder, data_folder
from graithd.agents.usage import Charge
from protocol.config.defaults import AGENTS, BUILTIN
from protocol.environment import AGENT_CONFIG, AGENT_HOME, AGENT_SANDBOXED, AGENT_SETTINGS

# The built-in agent reports its state itself. These rules only find its input box and its dialog's keys.
_RULES = r"""
[[rules]]
id = "permission"
state = "approval"
screen = '^ y once · Y this session · n deny.*\Z'
allow_keys = "y\r"
deny_keys = "\u001b"

[[rules]]
id = "empty-prompt"
state = "ready"
screen = '^❯\s?‸\n  \S.*\Z'
empty_prompt = true

[[rules]]
id = "prompt"
state = "ready"
screen = '^❯.*\n(?:  .*\n|\n)*  \S.*\Z'
"""


class BuiltinAdapter(Adapter):
    name = BUILTIN
    defaults = AGENTS[BUILTIN]
    rules = _RULES
    # Only third-party CLIs are exported to `protocol/agent_clis.py`, so nothing would read values given here.
    protected_folders = login_files = command_markers = ()
    conversation_options = {
        **dict.fromkeys(["--session-id", "--resume", "-r"], True),
        **dict.fromkeys(["--continue", "-c", "--fork"], False),
    }
    leading_args = ("-P", "-E", "-m", "gr", "agent", "--hosted")
    unattended_args = ("--permission-mode", "bypassPermissions")
    permission_options = {"--permission-mode": True}
    takes_mail = True
    home_variables = {AGENT_HOME: "agent"}
    conversations = "agent/conversations"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        return BuiltinNeeds(context).home()

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        if sys.platform == "darwin" and context.builtin().shell_sandbox.mode != "off":
            # This is no login, but the session's sandbox would give commands more than they have without it.
            reason = "macOS cannot start the shell sandbox inside another"
            return UnreachableLogin(reason, 'set builtin.shell_sandbox.mode = "off"')
        if not BuiltinNeeds(context).uses_aws_sign_in:
            return None
        reason = "Bedrock uses your AWS sign-in, which is kept from every sandbox"
        return UnreachableLogin(reason, "set AWS_BEARER_TOKEN_BEDROCK")

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        env = {AGENT_SETTINGS: integration.settings()}
        if context.outside:
            env |= {AGENT_SANDBOXED: "1", AGENT_CONFIG: str(config_folder(context.outside))}
        return Injection(env=env)

    def begin(self, conversation: str) -> list[str]:
        return ["--session-id", conversation]

    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        return ["--resume", conversation.id]

    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        return ["--resume", source.id, "--fork", "--session-id", new_id], new_id

    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        path = data_folder(context.env) / "conversations" / f"{conversation.id}.jsonl"
        return (
            SavedConversation(conversation.id, str(path)) if path.is_file() and path.stat().st_size else None
        )

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        if entry["type"] != "spent":
            return None
        counts = {key: entry.get(key, 0) for key in ("input", "output", "cache_read", "cache_write")}
        dollars = max(0.0, min(float(entry["dollars"]), 1e9)) if "dollars" in entry else None
        at = datetime.fromisoformat(entry["at"])
        return Charge(
            id=str(entry["id"]), at=at, model=entry["model"], priced=True, dollars=dollars, **counts
        )
