"""The adapter for OpenCode. A plugin reports its events as hooks, and records each response's usage."""

import asyncio
import contextlib
import json
import re
import secrets
import sqlite3
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import IO, Any

from graithd.agents.adapter import (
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
    read_commented_json,
    write_if_changed,
)
from graithd.agents.programs import run_agent_program
from graithd.agents.usage import Charge
from protocol.config.schema import AgentConfig
from protocol.errors import GraithError

_CONFIG = "OPENCODE_CONFIG_CONTENT"
_CONFIG_FILES = "config.json", "opencode.json", "opencode.jsonc"
_LINKED_FILES = (
    *("AGENTS.md", "themes", "prompts"),
    *(kind + plural for kind in ("agent", "command", "plugin", "skill", "tool") for plural in ("", "s")),
)
_COMMAND_SETTINGS = "mcp", "plugin", "provider", "instructions", "formatter", "lsp", "agent", "skills"
_PROVIDER_KEYS = """
ANTHROPIC_* OPENAI_* GEMINI_* OPENROUTER_* GOOGLE_GENERATIVE_AI_API_KEY AZURE_API_KEY AZURE_RESOURCE_NAME
AWS_BEARER_TOKEN_BEDROCK AWS_REGION AI_GATEWAY_API_KEY CEREBRAS_API_KEY DEEPSEEK_API_KEY FIREWORKS_API_KEY
GROQ_API_KEY MINIMAX_API_KEY MISTRAL_API_KEY MOONSHOT_API_KEY TOGETHER_API_KEY XAI_API_KEY ZHIPU_API_KEY
"""
_LOGINS = {
    "auth.json": (TokenFormat("access", "refresh", "expires"), CheckedTokens("opencode", ("openai",))),
    "mcp-auth.json": (TokenFormat("accessToken", "refreshToken", "expiresAt", per_second=1), None),
}
# An id is a timestamp, which gives the order, followed by random characters.
_ID = re.compile(r'"((?:ses|msg|prt)_[0-9a-f]{12})(\w{14})"')

_RULES = r"""
[[rules]]
id = "permission"
state = "approval"
screen = 'Permission required\n(?P<detail>(?: *┃.*\n)*?) *┃ +Allow once.*(?:\n.*){0,4}\Z'

[[rules]]
id = "question"
state = "question"
screen = '┃.* enter \w+ +esc (?:dismiss|cancel).*(?:\n.*){0,3}\Z'

[[rules]]
id = "dialog"
state = "question"
screen = '\S {8,}esc(?: {3,}.*)?$'

[[rules]]
id = "working"
state = "active"
screen = '╹▀+.*\n(?:.*\n)?.*esc (?:again to )?interrupt'

[[rules]]
id = "empty-prompt"
state = "ready"
screen = '┃  ‸(?:Ask anything.*| {8,}.*)?\n *┃(?: {8,}.*)?\n *┃  \S.*\n *╹▀'
empty_prompt = true

[[rules]]
id = "prompt"
state = "ready"
screen = '^ *╹▀{20,}'
"""


class OpenCodeAdapter(Adapter):
    name = "opencode"
    defaults = AgentConfig(
        command="opencode",
        resume_args=["--session", "{agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--prompt={prompt}"],
    )
    protected_folders = (
        ProtectedFolder("XDG_CONFIG_HOME", ".config", "opencode"),
        ProtectedFolder("XDG_DATA_HOME", ".local/share", "opencode", writable=("log",)),
        ProtectedFolder("XDG_CACHE_HOME", ".cache", "opencode"),
    )
    login_files = (".local/share/opencode/auth.json",)
    command_markers = ("OPENCODE",)
    other_markers = "OPENCODE_PID", "GRAITH_USAGE", "GRAITH_OPENCODE"
    rules = _RULES
    conversation_options = {"--session": True, "--continue": False, "--fork": False, "-s": True, "-c": False}
    unattended_args = ("--auto",)
    drops_prompt_on_resume = True
    interrupt_keys = (b"\x1b", b"\x1b")
    home_variables = {"XDG_DATA_HOME": "data", "XDG_STATE_HOME": "state", "XDG_CONFIG_HOME": "config"}
    conversations = "data/opencode"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        config, data = _config_folder(context), context.folder("XDG_DATA_HOME", ".local/share") / "opencode"
        settings = [*_CONFIG_FILES, "tui.json", "package.json"]
        copies = {f"config/opencode/{name}": SharedFile(str(config / name)) for name in settings}
        copies |= {f"data/opencode/{name}": SharedFile.login(data / name, *_LOGINS[name]) for name in _LOGINS}
        # OpenCode never asks whether the user trusts a repository, so the repository's config grants nothing.
        files = _config_files(context)
        return SandboxHome(
            links={f"config/opencode/{name}": config / name for name in _LINKED_FILES},
            copies=copies,
            # OpenCode installs its plugin library into each new config folder, so it needs npm's settings.
            variables=["OPENCODE_*", *_PROVIDER_KEYS.split(), "npm_config_offline", "npm_config_registry"],
            commands={path: [*map(read_commented_json(path).get, _COMMAND_SETTINGS)] for path in files},
            read=[
                *(
                    context.folder("", name)
                    for name in (".agents/skills", ".claude/skills", ".claude/CLAUDE.md")
                ),
                *files,
            ],
        )

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        models = [*(read_commented_json(path).get("model") for path in _config_files(context)), context.model]
        provider = str(next(filter(None, reversed(models)), "")).partition("/")[0]
        if provider == "amazon-bedrock" and not context.env.get("AWS_BEARER_TOKEN_BEDROCK"):
            return UnreachableLogin(
                "OpenCode logs in to Bedrock through ~/.aws", "set AWS_BEARER_TOKEN_BEDROCK"
            )
        if provider.startswith("google-vertex"):
            reason = "OpenCode logs in to Vertex through gcloud's files"
            return UnreachableLogin(reason, "use a provider that takes a key")
        return None

    def renewal_command(self, context: LaunchContext) -> RenewalCommand:
        # OpenCode renews a login only on its way to a model, so it gets a model whose address leads nowhere.
        provider = {"options": {"baseURL": "none://model"}, "models": {"gpt-5.5": {}}}
        config = {"enabled_providers": ["openai"], "provider": {"openai": provider}, "snapshot": False}
        off = "AUTOUPDATE", "CLAUDE_CODE", "EXTERNAL_SKILLS", "LSP_DOWNLOAD", "MODELS_FETCH", "PROJECT_CONFIG"
        variables = {f"OPENCODE_DISABLE_{what}": "1" for what in off} | {
            _CONFIG: json.dumps(config),
            "OPENCODE_TEST_HOME": context.cwd,  # Otherwise it would start the MCP servers in ~/.opencode.
            "npm_config_offline": "true",
        }
        args = ["run", "--pure", "--title=login", "--model=openai/gpt-5.5", "login"]
        return RenewalCommand(args, network_variables(context.env) | variables)

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        source = resources.files(__package__).joinpath("opencode_plugin.js").read_bytes()
        plugin = write_if_changed(integration.folder / "opencode/plugin.js", source).as_uri()
        try:
            config = json.loads(context.env.get(_CONFIG) or "{}")
            config["plugin"] = list(dict.fromkeys([*config.get("plugin", []), plugin]))
        except (ValueError, TypeError, AttributeError):
            raise GraithError("config", f"{_CONFIG} is not a JSON object that graith can add to") from None
        if integration.instruction:
            path = str(
                write_if_changed(
                    integration.folder / "opencode/instruction.md", integration.instruction.encode()
                )
            )
            config["instructions"] = list(dict.fromkeys([*config.get("instructions", []), path]))
        return Injection(
            env={_CONFIG: json.dumps(config), "GRAITH_USAGE": str(integration.session_folder / "usage.jsonl")}
        )

    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        return ["--session", conversation.id]

    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        """Copy a conversation by exporting it, changing its ids and importing it.

        OpenCode's own fork would go on running tools in the source's folder.
        """
        suffix = secrets.token_hex(4)
        folder = context.env["TMPDIR"] if context.confine else None
        with tempfile.TemporaryDirectory() as state, tempfile.NamedTemporaryFile(dir=folder) as file:
            # These commands can leave a lock behind, which would stall OpenCode's next start for a minute.
            variables = {"XDG_STATE_HOME": f"{folder}/state-{suffix}" if folder else state}
            context = replace(context, env=context.env | variables)
            await _run(context, file, "export", source.id)
            file.seek(0)
            copy = _ID.sub(lambda old: f'"{old[1]}{old[2][-6:]}{suffix}"', file.read().decode())
            file.seek(0)
            file.truncate()
            file.write(copy.encode())
            file.flush()
            await _run(context, asyncio.subprocess.DEVNULL, "import", file.name)
        new_id = json.loads(copy)["info"]["id"]
        return ["--session", new_id], new_id

    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        if not conversation.id.startswith("ses_"):
            return None
        path = context.folder("XDG_DATA_HOME", ".local/share") / "opencode/opencode.db"
        if not path.is_file():
            return conversation if any(path.parent.glob("*.db")) else None
        try:
            with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
                saved = database.execute("SELECT 1 FROM session WHERE id = ?", [conversation.id]).fetchone()
        except sqlite3.Error:
            saved = any(path.parent.glob("*.db"))  # The database is in a form that only OpenCode can read.
        return conversation if saved else None

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        tokens, cache = entry["tokens"], entry["tokens"]["cache"]
        return Charge(
            id=entry["id"],
            at=datetime.fromtimestamp(entry["time"]["created"] / 1000, UTC),
            model=entry["modelID"],
            input=tokens["input"] + cache["read"] + cache["write"],
            output=tokens["output"] + tokens["reasoning"],
            cache_read=cache["read"],
            cache_write=cache["write"],
        )


def _config_folder(context: LaunchContext) -> Path:
    return context.folder("XDG_CONFIG_HOME", ".config") / "opencode"


def _config_files(context: LaunchContext) -> list[Path]:
    """Return the user's config files, of which a later one overrides an earlier."""
    named = [Path(path)] if (path := context.env.get("OPENCODE_CONFIG")) else []
    return [*(_config_folder(context) / name for name in _CONFIG_FILES), *named]


async def _run(context: LaunchContext, stdout: int | IO[bytes], *args: str) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(90), run_agent_program(context, *args, "--pure", stdout=stdout) as process:
            if await process.wait() == 0:
                return
    raise GraithError("agent_failed", f"`opencode {args[0]}` failed")


ADAPTER = OpenCodeAdapter()
