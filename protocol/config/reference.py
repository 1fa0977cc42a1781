"""What each config key means. The manual's reference and a new config file are both made from this."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec import structs

from protocol.config import schema
from protocol.durations import exact_duration

MEANINGS: dict[type[msgspec.Struct], dict[str, str]] = {
    schema.Config: {
        "default_agent": "Else the first agent CLI that is installed, else the built-in agent",
        "github_username": "The value of {username}. Else your login name",
        "branch_prefix": "What sessions' branches begin with",
        "fetch_on_create": "Fetch the base's remote before a worktree is made",
        "allowed_repo_paths": "Folders that repositories must be in. Empty allows any",
    },
    schema.StatusBar: {"enabled": "Show it, from the next attach", "position": "Where it is"},
    schema.Status: {"ttl": "How long a summary is fresh"},
    schema.Notifications: {
        "enabled": "Tell you when an agent needs you",
        "on_approval": "When one waits to be allowed something",
        "on_ready": "When an unattached one finishes a turn",
        "on_question": "When an unattached one asks something",
        "on_error": "When an unattached one fails",
        "on_stopped": "When one exits",
        "command": "A shell command to run, in place of the desktop's notification",
    },
    schema.Approvals: {
        "mode": "Whether graith can answer, or only lists and notifies",
        "timeout": "Then the question is left to the agent's own dialog",
    },
    schema.Messages: {
        "max_age": "Older messages are removed",
        "max_per_stream": "The most that a topic or inbox keeps. 0 keeps all",
        "max_wakes": "How often agents may wake one another with no word from you",
    },
    schema.Nats: {
        "url": "The server that carries messages between machines: `nats://` or `tls://`",
        "host": "This machine's name there. Else its host name, up to the first dot",
        "fleet": "Only machines with the same one hear each other",
        "credentials": "A .creds file",
        "token_file": "A file that holds a token",
        "tls_ca": "The authority that signed the server's certificate. Else the system's",
        "tls_cert": "This machine's certificate",
        "tls_key": "Its key",
        "retention": "How long a sent message waits for a machine that is away",
    },
    schema.Host: {
        "ssh": "A destination, as for ssh",
        "ssh_args": "More arguments for ssh. They outrank graith's",
        "gr": "Its path there. Else it is on your login shell's PATH",
        "repos": "Folders here, and where each is there. Else ~ here is ~ there",
    },
    schema.Delete: {"retention": "How long a deleted session can be restored"},
    schema.Conflicts: {
        "watch": "Look for conflicts as sessions work. Otherwise only `gr conflicts` does",
        "tell_agents": "Message the agents, once for each conflict",
    },
    schema.Terminal: {
        "screen": "The screen model, for new sessions and after a restart of the daemon",
        "scrollback": "About this many rows of history for each session",
        "log_megabytes": "Raw output on disk for each session. At least half of it is kept",
    },
    schema.Keybindings: {
        "prefix": "The key before each of the others. Twice, it goes to the agent",
        "new_session": "Create a session",
        "fork_session": "Fork this one",
        "delete_session": "Delete this one",
        "detach": "Detach",
        "session_list": "Open the picker",
        "next_session": "Switch to the next",
        "prev_session": "Switch to the one before",
        "last_session": "Switch back",
        "restart_session": "Restart this one, if it has stopped",
        "resume_session": "The same",
        "rename_session": "Rename this one",
        "search": "Open the picker at its filter",
        "scroll_mode": "Page and search the history",
        "shell": "Open your shell in the worktree",
        "approvals": "Show the approvals",
        "review": "Read this one's diff, and comment on it",
        "longest_waiting": "Switch to the one that has waited longest",
        "help": "List the keys",
    },
    schema.Sandbox: {
        "enabled": "Confine new sessions",
        "disabled": "Outranks enabled",
        "backend": "It must be set if the sandbox is on",
        "command": "The backend's CLI. nono is embedded without one",
        "features": "Any of ssh, pty, shm and process-control; or those of safehouse",
        "read_dirs": "More paths to read. They can hold ~ and globs",
        "write_dirs": "More paths to write",
        "allow_env": "More variables to pass on. They can hold globs",
        "signal_mode": "Which processes it can signal",
    },
    schema.SandboxNetwork: {
        "block": "Allow no network",
        "allow_domains": "Allow only these. Empty is no limit",
    },
    schema.Builtin: {
        "model": "As provider/model",
        "effort": "How hard it reasons. Else the model's default",
        "permission_mode": "What runs unasked",
        "allowed_tools": "Rules for what else does",
        "disallowed_tools": "Rules for what never runs",
        "add_dirs": "More folders of the workspace",
        "system_prompt": "In place of graith's. Instruction files still follow it",
        "append_system_prompt": "Added to it",
        "auto_compact": "Summarise a conversation that fills its window",
        "max_retries": "For each request",
        "stall_timeout": "A model that is silent for this long is asked again",
        "side_model": "A cheaper model, for summaries. Else the conversation's own",
        "worker_model": "For subagents and workers. Else the conversation's own",
        "max_workers": "The most subagents and workers at once",
        "checkpoints": "Save the files before each turn, for /rewind",
        "theme": "The terminal's own colours, or fixed ones for that background",
        "output_style": "How it writes: concise, explanatory, or one of your own",
        "skill_dirs": "More folders of skills",
        "plugins": "More plugins, each a folder",
        "hooks": "Commands to run at each event, in Claude Code's format",
    },
    schema.StatusLine: {
        "command": "A shell command whose output is shown below the prompt",
        "interval": "How often it is run, and how long it may take",
    },
    schema.ShellSandbox: {
        "mode": "What its shell commands can write",
        "network": "Whether they have a network",
        "write_dirs": "More folders that they can write, such as a cache",
    },
    schema.WebSearch: {
        "api": "Who searches",
        "url": "Its address. searxng needs one",
        "api_key_env": "The variable that holds its key. Else BRAVE_API_KEY or TAVILY_API_KEY",
    },
    schema.McpServer: {
        "type": "Else stdio for a command, and http for a url",
        "command": "Its program",
        "args": "Its arguments",
        "env": "More variables",
        "url": "Its address",
        "headers": "To send with each request",
        "client_id": "For OAuth, if the server does not register clients by itself",
        "timeout": "For each call",
        "disabled": "Leave it out",
    },
    schema.LanguageServer: {
        "command": "Its program and arguments",
        "extensions": "Of the files that it is for, such as .py",
        "disabled": "Leave it out",
    },
    schema.Formatter: {
        "command": "Its program and arguments. The file takes the place of {file}, or else comes last",
        "extensions": "Of the files that it is for, such as .py",
    },
    schema.Budget: {
        "tokens": "Input and output, cached ones too. 0 is no limit",
        "dollars": "At list prices, or your own",
        "turns": "Requests to the model",
        "time": "Spent working, and not waiting for you",
    },
    schema.ProviderSettings: {
        "base_url": "Its address",
        "api_key_env": "The variable that holds its key",
        "api": "Else the preset's, or chat",
    },
    schema.ModelSettings: {
        "context_window": "Else the listed one, or 128,000; for a local server 32,000",
        "max_output_tokens": "For one response",
        "images": "Whether it takes them",
    },
    schema.Price: {
        "input": "Dollars for a million tokens",
        "output": "The same, for output",
        "cache_read": "Else as input",
        "cache_write": "Else as input",
    },
    schema.Agent: {
        "command": "Its program, found on your PATH. Else the agent's name",
        "args": "Its arguments. No shell reads them",
        "resume_args": "In place of args on a restart",
        "fork_args": "In place of args for a fork's first launch",
        "model_args": "Added for -m, unless the args have {model}",
        "prompt_args": "Added for -p, unless the args have {prompt}. Else the prompt comes last",
        "env": "More variables",
        "idle_timeout": "One that can resume is stopped after this long at its prompt. Else an hour",
        "sandbox": "Its own sandbox table, which is merged into the common one",
        "adapter": "Whose hooks, resume and fork it has. Else by its command or name",
        "instructions": "Tell it of gr msg and gr status. That needs an adapter or hooks",
        "ready_pattern": "A regular expression for the cursor's line while it is ready",
        "rules": "Tables that tell its state from its screen",
    },
}


class Key(NamedTuple):
    name: str
    default: str  # As TOML. Empty if it has none.
    meaning: str
    choices: list[str]


def sections(kind: type[msgspec.Struct] = schema.Config, table: str = "") -> Iterator[tuple[str, list[Key]]]:
    """Each table's name, with NAME where that is the user's to choose, and its keys."""
    fields = structs.fields(kind)
    nested = {
        field.name: (inner, ".NAME" * (get_origin(field.type) is dict))
        for field in fields
        for inner in get_args(field.type) or [field.type]
        if inner in MEANINGS and field.name not in MEANINGS[kind]
    }
    yield table, [_key(field, MEANINGS[kind][field.name]) for field in fields if field.name not in nested]
    for name, (inner, suffix) in nested.items():
        yield from sections(inner, f"{table}.{name}{suffix}".lstrip("."))


def template() -> str:
    """A config that changes nothing."""
    lines = ["# graith's config, with its defaults. To change one, uncomment it and its table's name."]
    for table, keys in sections():
        if "NAME" not in table:
            lines += ["", f"# [{table}]"] if table else [""]
            lines += [f"{f'# {key.name} = {key.default}':38} # {key.meaning}" for key in keys]
    return "\n".join(lines) + "\n"


def _key(field: structs.FieldInfo, meaning: str) -> Key:
    default: Any = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if default in (None, msgspec.NODEFAULT) or isinstance(default, msgspec.Struct):
        written = ""
    else:
        written = json.dumps(exact_duration(default) if isinstance(default, schema.Duration) else default)
    return Key(
        field.name,
        written,
        meaning,
        [*filter(None, get_args(field.type))] * (get_origin(field.type) is Literal),
    )
