"""Finds the language servers to use: those in the config, those of plugins, and known ones on PATH."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec

from gr.agent.customization.plugins import PLUGIN_ROOT_VARIABLE, Plugin, read_json
from protocol.config.load import did_you_mean
from protocol.config.schema import LanguageServer
from protocol.errors import GraithError
from protocol.paths import tilde

# These are the protocol's ids for languages. Any other language's id is its file extension.
_LANGUAGES = {
    "python": ".py .pyi",
    "typescript": ".ts .mts .cts",
    "typescriptreact": ".tsx",
    "javascript": ".js .mjs .cjs",
    "javascriptreact": ".jsx",
    "rust": ".rs",
    "c": ".c .h",
    "cpp": ".cc .cpp .cxx .hh .hpp",
    "csharp": ".cs",
    "ruby": ".rb",
    "kotlin": ".kt .kts",
    "elixir": ".ex .exs",
    "haskell": ".hs",
    "shellscript": ".sh .bash",
}
_LANGUAGE_OF = {extension: name for name, each in _LANGUAGES.items() for extension in each.split()}


@dataclass(frozen=True)
class LspServerSpec:
    """A language server's command, the files that it serves, and its settings."""

    command: list[str]
    languages: dict[str, str]  # This maps a file extension to the language's id.
    options: Any = None
    settings: Any = None
    env: dict[str, str] = field(default_factory=dict)
    start_timeout: float = 30
    is_configured: bool = True  # A server that was only found on PATH needs approval to start.

    @property
    def command_line(self) -> str:
        return f"{tilde(self.command[0])} {shlex.join(self.command[1:])}".strip()


class _PluginServer(msgspec.Struct, rename="camel"):
    command: str
    extension_to_language: dict[str, str]
    args: list[str] = []
    env: dict[str, str] = {}
    initialization_options: Any = None
    settings: Any = None
    startup_timeout: Annotated[float, msgspec.Meta(gt=0, le=3_600_000)] = 30_000


def _languages(extensions: list[str]) -> dict[str, str]:
    dotted = (f".{each.lstrip('*.').lower()}" for each in extensions)
    return {each: _LANGUAGE_OF.get(each, each[1:]) for each in dotted}


def _preset(command: str, extensions: str, options: Any = None) -> LspServerSpec:
    return LspServerSpec(command.split(), _languages(extensions.split()), options, is_configured=False)


PRESETS = {
    "basedpyright": _preset("basedpyright-langserver --stdio", ".py .pyi"),
    "pyright": _preset("pyright-langserver --stdio", ".py .pyi"),
    "ty": _preset("ty server", ".py .pyi"),
    "jedi": _preset("jedi-language-server", ".py .pyi"),
    "pylsp": _preset("pylsp", ".py .pyi"),
    "typescript": _preset(
        "typescript-language-server --stdio",
        ".ts .mts .cts .tsx .js .mjs .cjs .jsx",
        # While a project loads, the syntax server would answer from the one file alone.
        {"tsserver": {"useSyntaxServer": "never"}, "disableAutomaticTypingAcquisition": True},
    ),
    "gopls": _preset("gopls", ".go"),
    "rust-analyzer": _preset("rust-analyzer", ".rs"),
    "clangd": _preset("clangd", ".c .h .cc .cpp .cxx .hh .hpp"),
    "jdtls": _preset("jdtls", ".java"),
    "ruby-lsp": _preset("ruby-lsp", ".rb"),
    "lua": _preset("lua-language-server", ".lua"),
    "zls": _preset("zls", ".zig"),
    "bash": _preset("bash-language-server start", ".sh .bash"),
}


def load_specs(
    configured: dict[str, LanguageServer], plugins: list[Plugin], warn: Callable[[str], None]
) -> dict[str, LspServerSpec]:
    """Return the language servers' specs by name: the config's, then plugins', then known ones on PATH.

    The order matters, since a file goes to the first server that handles its extension.
    """
    found: dict[str, LspServerSpec] = {}
    known = PRESETS | (added := dict(_from_plugins(plugins, warn)))
    for name, entry in configured.items():
        base = known.get(name, LspServerSpec([], {}))
        command, languages = entry.command or base.command, _languages(entry.extensions) or base.languages
        if command and languages:
            program = os.path.expanduser(command[0])
            found[name] = replace(
                base, command=[program, *command[1:]], languages=languages, is_configured=True
            )
        elif not entry.disabled:
            hint = did_you_mean(name, known) or "give it a command and extensions"
            warn(f"the language server {name} is left out: there is no preset of that name; {hint}")
    found |= {name: spec for name, spec in added.items() if name not in found}
    for name, spec in PRESETS.items():
        if name not in found and (path := shutil.which(spec.command[0])):
            found[name] = replace(spec, command=[os.path.abspath(path), *spec.command[1:]])
    return {
        name: spec for name, spec in found.items() if not (name in configured and configured[name].disabled)
    }


def _from_plugins(plugins: list[Plugin], warn: Callable[[str], None]) -> Iterator[tuple[str, LspServerSpec]]:
    for plugin in plugins:
        try:
            servers = read_json(plugin.folder / ".lsp.json", dict[str, _PluginServer]) or {}
        except GraithError as error:
            warn(f"the language servers of {plugin.name} are left out: {error}")
        else:
            yield from ((name, _from_plugin(each, str(plugin.folder))) for name, each in servers.items())


def _from_plugin(server: _PluginServer, root: str) -> LspServerSpec:
    def expand(text: str) -> str:
        return text.replace(f"${{{PLUGIN_ROOT_VARIABLE}}}", root)

    return LspServerSpec(
        [*map(expand, [server.command, *server.args])],
        {extension.lower(): language for extension, language in server.extension_to_language.items()},
        server.initialization_options,
        server.settings,
        {PLUGIN_ROOT_VARIABLE: root} | {name: expand(value) for name, value in server.env.items()},
        server.startup_timeout / 1000,
    )
