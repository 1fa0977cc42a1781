"""The adapter for the built-in agent, `gr agent`, which talks to the daemon itself and needs no hooks."""

from datetime import datetime
from pathlib import Path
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
from graithd.agents.usage import Charge
from protocol.config.defaults import AGENTS, BUILTIN
from protocol.config.providers import PROVIDERS
from protocol.environment import AGENT_HOME, AGENT_SANDBOXED, AGENT_SETTINGS

_CUSTOMIZATION_FOLDERS = "skills", "commands", "agents", "output-styles", "hooks"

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
    home_variables = {AGENT_HOME: "agent", "XDG_CONFIG_HOME": "config"}
    conversations = "agent/conversations"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        config = context.folder("XDG_CONFIG_HOME", ".config") / "graith"
        links = {
            f"config/graith/{name}": config / name
            for name in ("AGENTS.md", "hooks.json", "plugins", *_CUSTOMIZATION_FOLDERS)
        }
        # The agent reads these at their real paths. The links only make the sandbox grant those paths.
        shared = (f"{folder}/{name}" for folder in (".agents", ".claude") for name in _CUSTOMIZATION_FOLDERS)
        links |= {f"shared/{name}": context.folder("", name) for name in shared}
        links["config/graith/CLAUDE.md"] = context.folder("", ".claude") / "CLAUDE.md"
        named = (
            f"{each.key_variables} {each.url_variables}" for each in PROVIDERS.values() if not each.ambient
        )
        variables = [*" ".join(named).split(), "OPENAI_API_VERSION", "AWS_*REGION"]
        return SandboxHome(links, variables=variables)

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        return None

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        sandboxed = {AGENT_SANDBOXED: "1"} if context.confine else {}
        return Injection(env={AGENT_SETTINGS: integration.settings()} | sandboxed)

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


def data_folder(env: dict[str, str]) -> Path:
    """Return the data folder of a built-in agent that has these variables."""
    default = LaunchContext("", "", env).folder("XDG_DATA_HOME", ".local/share") / "graith/agent"
    return Path(env.get(AGENT_HOME) or default)
