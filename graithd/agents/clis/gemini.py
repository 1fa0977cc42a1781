"""The adapter for Gemini CLI.

Gemini takes no hooks for a single process, so its state is read from its title, screen and chat files.
"""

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
    SharedFile,
    UnreachableLogin,
    object_at,
    read_commented_json,
    read_json,
    read_json_lines,
    write_if_changed,
)
from graithd.agents.usage import Charge
from protocol.config.schema import AgentConfig

_LINKED_FILES = "GEMINI.md", "agents", "commands", "hooks", "policies", "skills"
_COMMAND_SETTINGS = "mcpServers", "hooks"
# Google's refresh tokens can be used again, so no renewal has to come back from a sandbox.
_LOGINS = "oauth_creds.json", "gemini-credentials.json", ".env"

_RULES = r"""
[[rules]]
id = "title-working"
state = "active"
title = '^[✦⏲]'

[[rules]]
id = "permission"
state = "approval"
screen = '^╭─+╮\n(?P<detail>(?:│.*\n)*?)│ [● ] 1\. Allow once.*\n(?:│.*\n)+╰─+╯(?:\n.*){0,3}\Z'
allow_keys = "1"
deny_keys = "\u001b"

[[rules]]
id = "dialog"
state = "question"
screen = '(?:│ +● +\d+\. |Esc to (?:cancel|close)).*\n(?: ?│.*\n)* ?╰─+╯\Z'

[[rules]]
id = "working"
state = "active"
screen = '\(esc to cancel.*(?:\n.*){0,10}\Z'

[[rules]]
id = "empty-prompt"
state = "ready"
screen = '^ [>*] +Type your message or @path/to/file(?:\n.*){0,5}\Z'
empty_prompt = true

[[rules]]
id = "prompt"
state = "ready"
screen = '^ [>*!] .*\n(?:.*\n){0,12} workspace '
"""


class GeminiAdapter(Adapter):
    name = "gemini"
    defaults = AgentConfig(
        command="gemini",
        args=["--session-id", "{agent_session_id}"],
        resume_args=["--resume", "{agent_session_id}"],
        model_args=["-m", "{model}"],
        prompt_args=["--prompt-interactive={prompt}"],
    )
    protected_folders = (ProtectedFolder("GEMINI_CLI_HOME", "", ".gemini"),)
    login_files = ".gemini/oauth_creds.json", ".gemini/gemini-credentials.json"
    command_markers = ("GEMINI_CLI",)
    rules = _RULES
    conversation_options = {"--session-id": True, "--resume": True, "-r": True, "--session-file": True}
    unattended_args = ("--approval-mode=yolo",)
    permission_options = {"--approval-mode": True, "--yolo": False, "-y": False}
    clear_keys = b"\x03"
    drops_prompt_on_resume = True
    # Gemini draws a prompt before it has loaded the conversation, and loses what is typed there.
    warm_up = 2.0
    home_variables = {"GEMINI_CLI_HOME": "gemini"}
    conversations = "gemini/.gemini/tmp"

    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        folder, own = _home(context), "gemini/.gemini"
        trusted = any(_is_trusted(context, Path(path)) for path in filter(None, [context.cwd, repo]))
        # The extensions are linked one by one, so that graith can add its own.
        linked = [*_LINKED_FILES, *(f"extensions/{path.name}" for path in folder.glob("extensions/*"))]
        copies = {name: SharedFile(str(folder / name)) for name in ("settings.json", "google_accounts.json")}
        copies |= {name: SharedFile.login(folder / name) for name in _LOGINS}
        files = [
            folder / "settings.json",
            *([Path(repo, ".gemini/settings.json")] if repo and trusted else []),
        ]
        return SandboxHome(
            links={f"{own}/{name}": folder / name for name in linked},
            copies={f"{own}/{name}": file for name, file in copies.items()},
            state={f"{own}/trustedFolders.json": {context.worktree: "TRUST_FOLDER"} if trusted else {}},
            variables=["GEMINI_*", "GOOGLE_*"],
            commands={path: [*map(read_commented_json(path).get, _COMMAND_SETTINGS)] for path in files},
        )

    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        folder = _home(context)
        kind = object_at(read_commented_json(folder / "settings.json"), "security", "auth").get(
            "selectedType"
        )
        if kind == "vertex-ai" and not context.env.get("GOOGLE_API_KEY"):
            return UnreachableLogin(
                "Gemini CLI logs in to Vertex through gcloud's files", "set GOOGLE_API_KEY"
            )
        has_file = any((folder / name).exists() for name in ("gemini-credentials.json", ".env"))
        if kind == "gemini-api-key" and not (context.env.get("GEMINI_API_KEY") or has_file):
            return UnreachableLogin("Gemini CLI keeps its key in the system's keyring", "set GEMINI_API_KEY")
        return None

    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        if context.confine:
            extension = {
                "gemini-extension.json": b'{"name": "graith", "version": "1"}',
                "GEMINI.md": integration.instruction.encode(),
            }
            return Injection(
                # By default each command would need a terminal, which a partial sandbox cannot open.
                env={"GEMINI_PTY_INFO": "child_process"},
                files={f"gemini/.gemini/extensions/graith/{name}": text for name, text in extension.items()},
            )
        # Gemini reads the GEMINI.md of any folder that it is given, but asks about an untrusted folder.
        folder = Path(context.worktree).with_name("graith")
        if not (integration.instruction and context.graith_made_cwd and _is_trusted(context, folder)):
            return Injection()
        write_if_changed(folder / "GEMINI.md", integration.instruction.encode())
        return Injection([f"--include-directories={folder}"])

    def begin(self, conversation: str) -> list[str]:
        return ["--session-id", conversation]

    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        return ["--resume", conversation.id]

    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        chat = Path(str(source.transcript))
        if context.confine:  # The sandbox has a copy of tmp/PROJECT/chats/FILE.
            chat = _home(context).joinpath(*chat.parts[-4:])
        return ["--session-file", str(chat)], new_id

    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        chats = self.transcripts(context, conversation)
        for chat in chats if context.graith_made_cwd else chats[:1]:
            entries = read_json_lines(chat)
            session_id = next(entries, {}).get("sessionId")
            if session_id and any(entry.get("type") == "gemini" for entry in entries):
                return SavedConversation(session_id, str(chat))
        return None

    def transcripts(self, context: LaunchContext, conversation: SavedConversation) -> list[Path]:
        """Return the session's chat files, the latest first.

        There can be several, since `/clear` and a fork each begin a chat whose id graith is not told.
        """
        home = _home(context)
        project = read_json(home / "projects.json").get("projects", {}).get(context.cwd)
        ending = "" if context.graith_made_cwd else conversation.id[:8]
        chats = home.glob(f"tmp/{project}/chats/session-*{ending}.jsonl") if project else ()
        return sorted(chats, key=lambda chat: -chat.stat().st_mtime)

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        if not (tokens := entry.get("tokens")):
            return None
        return Charge(
            id=entry["id"],
            at=datetime.fromisoformat(entry["timestamp"]),
            model=entry["model"],
            input=tokens["input"] + tokens["tool"],
            output=tokens["output"] + tokens["thoughts"],
            cache_read=tokens["cached"],
        )

    def pending_call(
        self, context: LaunchContext, conversation: SavedConversation
    ) -> tuple[str, object] | None:
        calls: list[dict[str, Any]] = []
        for chat in self.transcripts(context, conversation)[:1]:
            for entry in read_json_lines(chat):
                calls = entry.get("toolCalls", []) if entry.get("type") == "gemini" else calls
        waiting = [call for call in calls if call.get("status") == "scheduled"]
        return (waiting[0]["name"], waiting[0]["args"]) if len(waiting) == 1 else None


def _home(context: LaunchContext) -> Path:
    return context.folder("GEMINI_CLI_HOME", "") / ".gemini"


def _is_trusted(context: LaunchContext, folder: Path) -> bool:
    trusted = [
        Path(path).parent if level == "TRUST_PARENT" else Path(path)
        for path, level in read_json(_home(context) / "trustedFolders.json").items()
        if level != "DO_NOT_TRUST"
    ]
    return any(map(folder.is_relative_to, trusted))


ADAPTER = GeminiAdapter()
