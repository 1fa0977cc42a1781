"""The adapter for Codex. graith's hooks come as `-c` options, with hashes that skip its review dialog."""

import asyncio
import json
import os
import shlex
import tomllib
from datetime import datetime
from pathlib import Path
from typing import Any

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
    object_at,
    parse_json_line,
    read_json,
)
from graithd.agents.programs import run_agent_program
from graithd.agents.usage import Charge
from protocol.config.schema import AgentConfig

_HOOK_EVENTS = "SessionStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"
_LINKED_FILES = "AGENTS.md", "AGENTS.override.md", "agents", "hooks", "prompts", "rules", "plugins/cache"
_COMMAND_SETTINGS = "mcp_servers", "hooks", "notify", "model_instructions_file", "skills", "agents"
_TOKENS = TokenFormat("access_token", "refresh_token", others=("id_token",), renewed_at="last_refresh")
_HOOK_TIMEOUT = 7 * 86400  # This is a week, since the daemon ends the wait at `approvals.timeout`.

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
        folder = _folder(context)
        config = _read_config(folder)
        # Codex installs its own skills in the skills folder, so the user's are linked one by one.
        linked = [*_LINKED_FILES, *(f"skills/{path.name}" for path in folder.glob("skills/[!.]*"))]
        home = SandboxHome(
            links={f"codex/{name}": folder / name for name in linked},
            copies={
                f"codex/{name}": SharedFile(str(folder / name)) for name in ("config.toml", "hooks.json")
            },
            args=_inner_sandbox_args(config),
            variables=["OPENAI_*", "CODEX_*", *_variables_named(object_at(config, "model_providers"))],
            commands={folder / "config.toml": _commands_in(config)},
            read=[context.folder("", ".agents/skills")],
            # No transcript is handed back, since Codex resumes one with the permissions that it had.
        )
        home.copies["codex/auth.json"] = SharedFile.login(
            folder / "auth.json", _TOKENS, CheckedTokens(self.name, ("tokens",))
        )
        home.copies["codex/.env"] = SharedFile.login(folder / ".env")
        home.commands[folder / "hooks.json"] = read_json(folder / "hooks.json")
        if repo and object_at(config, "projects", repo).get("trust_level") == "trusted":
            home.args += ["-c", f'projects={{{_toml_string(context.worktree)}={{trust_level="trusted"}}}}']
            home.commands[Path(repo, ".codex/config.toml")] = _commands_in(_read_config(Path(repo, ".codex")))
        return home

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        config = _read_config(_folder(context))
        name = str(config.get("model_provider", "openai"))
        provider, store = object_at(config, "model_providers", name), config.get("cli_auth_credentials_store")
        if "auth" in provider:
            reason = f"Codex gets its key for {name} from a command"
            return UnreachableLogin(reason, "give that provider an env_key instead")
        if name == "amazon-bedrock":
            return UnreachableLogin(
                "Codex logs in to Bedrock through ~/.aws", "use a provider with an env_key"
            )
        if name != "openai" and not provider.get("requires_openai_auth"):
            return None
        if store == "keyring" or (store == "auto" and not (_folder(context) / "auth.json").exists()):
            way_on = 'set cli_auth_credentials_store = "file" in its config.toml and run `codex login`'
            return UnreachableLogin("Codex keeps its login in the system's keyring", way_on)
        return None

    def renewal_command(self, context: LaunchContext) -> RenewalCommand:
        dotenv = _folder(context) / ".env"  # This can name a proxy.
        return RenewalCommand(
            # Hooks and MCP servers belong to a conversation, and this begins none.
            ["-c", "features.plugins=false", "-c", "features.apps=false", "app-server"],
            network_variables(context.env),
            input=_server_request("account/read", refreshToken=True),
            last_reply=b'"id":2',
            files={"codex/.env": dotenv.read_bytes()} if dotenv.is_file() else {},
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


def _folder(context: LaunchContext) -> Path:
    return context.folder("CODEX_HOME", ".codex")


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        return tomllib.loads((folder / "config.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _commands_in(config: dict[str, Any]) -> list[object]:
    named = _variables_named(object_at(config, "mcp_servers"))
    return [*map(config.get, _COMMAND_SETTINGS), *(f"${name}" for name in named)]


def _variables_named(tables: dict[str, Any]) -> list[str]:
    """Return the variables that the tables of MCP servers or of model providers ask for by name."""
    names = []
    for table in (object_at(tables, name) for name in tables):
        names += [table.get("env_key"), table.get("bearer_token_env_var")]
        names += listed if isinstance(listed := table.get("env_vars"), list) else []
        names += object_at(table, "env_http_headers").values()
    return [name for name in names if isinstance(name, str)]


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


def _server_request(method: str, **params: object) -> bytes:
    """Return the input that makes `codex app-server` answer one request, whose id is 2."""
    messages = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "graith", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": method, "params": params},
    ]
    return "".join(json.dumps(message) + "\n" for message in messages).encode()


async def _hook_hashes(context: LaunchContext, options: list[str], command: str) -> dict[str, str]:
    """Run Codex to get the hashes by which it trusts graith's hooks. Return none if that fails.

    Codex notes its trust in a hook of the user's under the path of the hook's file, which in a sandbox is
    another. So there the hooks whose hashes the user has trusted are returned too.
    """
    noted = object_at(_read_config(_folder(context.outside)), "hooks", "state") if context.outside else {}
    trusted = {
        object_at(noted, key).get("trusted_hash")
        for key in noted
        if object_at(noted, key).get("enabled", True)
    }
    try:
        async with asyncio.timeout(20), run_agent_program(context, *options, "app-server") as server:
            assert server.stdin and server.stdout
            server.stdin.write(_server_request("hooks/list"))
            async for line in server.stdout:
                if (reply := parse_json_line(line)) and reply.get("id") == 2:
                    hooks = reply["result"]["data"][0]["hooks"]
                    return {
                        hook["key"]: hook["currentHash"]
                        for hook in hooks
                        if hook.get("command") == command or hook["currentHash"] in trusted
                    }
    except (OSError, LookupError, ValueError):
        pass
    return {}


ADAPTER = CodexAdapter()
