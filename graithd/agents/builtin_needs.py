"""Works out which of the person's files and variables the built-in agent needs in a sandbox."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec

from graithd.agents.adapter import LaunchContext, SandboxHome, read_json
from protocol.config.providers import ALIASES, PROVIDERS
from protocol.environment import AGENT_HOME

_CUSTOMIZATIONS = "skills", "commands", "agents", "output-styles", "hooks"
_INSTRUCTIONS = "AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"
_PLUGIN_COMMANDS = "hooks/hooks.json", ".mcp.json", ".lsp.json", ".claude-plugin/plugin.json"
_INCLUDE = re.compile(r"^@include +([^\n\0]+?) *$", re.M)
_SDK_VARIABLES = "OPENAI_API_VERSION", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "AWS_*REGION"
_AWS_KEY_VARIABLES = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"


def data_folder(env: dict[str, str]) -> Path:
    """Return the data folder of a built-in agent that has these variables."""
    default = LaunchContext("", "", env).folder("XDG_DATA_HOME", ".local/share") / "graith/agent"
    return Path(env.get(AGENT_HOME) or default)


def config_folder(context: LaunchContext) -> Path:
    return context.folder("XDG_CONFIG_HOME", ".config") / "graith"


class BuiltinNeeds:
    """What the person's config, arguments and saved model call for. `context` has their own variables."""

    def __init__(self, context: LaunchContext) -> None:
        self._context = context
        self._settings = context.builtin()
        self._accounts_file = data_folder(context.env) / "providers.json"
        self._accounts = read_json(self._accounts_file)

    def home(self) -> SandboxHome:
        context, settings, config = self._context, self._settings, config_folder(self._context)
        claude = context.folder("", ".claude")
        named_plugins = [*settings.plugins, *self._values_of("--plugin-dir")]
        plugins = [*(config / os.path.expanduser(name) for name in named_plugins), *config.glob("plugins/*")]
        folders = [*settings.skill_dirs, *settings.add_dirs, *self._values_of("--add-dir")]
        read = [
            *(
                top / name
                for top in (config, context.folder("", ".agents"), claude)
                for name in _CUSTOMIZATIONS
            ),
            *(path for top in (config, claude) for path in _instruction_files(top)),
            *(Path(path) for path in map(os.path.expanduser, folders) if os.path.isabs(path)),
            *(config / "hooks.json", config / "plugins", *plugins),
        ]
        files = [config / "hooks.json", *(plugin / name for plugin in plugins for name in _PLUGIN_COMMANDS)]
        commands: dict[Path, object] = {path: read_json(path) for path in files}
        commands[config / "config.toml"] = [
            *(msgspec.to_builtins(each.hooks) for groups in settings.hooks.values() for each in groups),
            *(
                [each.command, each.args, each.env, each.url, each.headers, each.client_id]
                for each in settings.mcp_servers.values()
                if not each.disabled
            ),
            *(each.command for each in settings.language_servers.values() if not each.disabled),
            *(each.command for each in settings.formatters.values()),
            settings.status_line.command,
        ]
        return SandboxHome(
            read=read, commands=commands, variables=[*self._variables()], served_logins=[self._accounts_file]
        )

    @property
    def uses_aws_sign_in(self) -> bool:
        """Whether a model is on Bedrock with no key, so that boto3 would use ~/.aws or ask the machine."""
        own = self._settings.providers.get("bedrock")
        names = own and own.api_key_env, PROVIDERS["bedrock"].key_variables, "AWS_ACCESS_KEY_ID"
        keys = self._accounts.get("keys")
        has_key = any(self._context.env.get(name or "") for name in names) or (
            isinstance(keys, dict) and keys.get("bedrock")
        )
        return "bedrock" in self._providers_in_use() and not has_key

    def _variables(self) -> Iterator[str]:
        """Yield the variables of the providers and the web search.

        One that is often set for other purposes, such as GITHUB_TOKEN, passes only if its provider is used.
        """
        settings, in_use = self._settings, self._providers_in_use()
        yield from _SDK_VARIABLES
        for name, provider in PROVIDERS.items():
            if not provider.ambient or name in in_use or name in settings.providers:
                yield from f"{provider.key_variables} {provider.url_variables}".split()
        yield from _AWS_KEY_VARIABLES if "bedrock" in in_use else ()
        yield from (each.api_key_env for each in settings.providers.values() if each.api_key_env)
        yield settings.web_search.api_key_env or f"{settings.web_search.api.upper()}_API_KEY"

    def _providers_in_use(self) -> set[str]:
        settings = self._settings
        chosen = [self._context.model, *self._values_of("-m", "--model"), settings.model]
        model = next(filter(None, chosen), str(self._accounts.get("model") or ""))
        names = (each.partition("/")[0] for each in (model, settings.side_model, settings.worker_model))
        return {ALIASES.get(name, name) for name in names}

    def _values_of(self, *options: str) -> Sequence[str]:
        """Return the values that the agent's arguments in the config give to an option."""
        words = [
            part for arg in self._context.args for part in (arg.split("=", 1) if arg[:2] == "--" else [arg])
        ]
        return [value for option, value in pairwise(words) if option in options]


def _instruction_files(folder: Path) -> list[Path]:
    """Return the person's instruction files in a folder, and the files in it that they include."""
    found = [folder / name for name in _INSTRUCTIONS]
    for path in found:  # The list grows as includes are found.
        with contextlib.suppress(OSError):
            for name in _INCLUDE.findall(path.read_text("utf-8-sig", "replace")):
                target = Path(os.path.normpath(path.parent / os.path.expanduser(name)))
                is_inside = Path(os.path.realpath(target)).is_relative_to(os.path.realpath(folder))
                found += [target] if is_inside and target.is_file() and target not in found else []
    return found
