"""Finds plugins, which are folders in Claude Code's layout.

A plugin can run programs, so only the person can install one, and never a repository.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from gr.agent.data_dir import config_folder
from protocol.errors import GraithError
from protocol.paths import tilde

PLUGIN_ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"  # A plugin's commands find its files through this variable.
MANIFEST = ".claude-plugin/plugin.json"

_Content = TypeVar("_Content")


class Plugin(NamedTuple):
    name: str
    folder: Path
    manifest: dict[str, Any]

    def paths_for(self, key: str, usual: str) -> list[Path]:
        """Return the paths at which the plugin may keep one kind of content, such as skills or hooks.

        These are the default path `usual`, and any that the manifest lists under `key`. If the manifest has
        the content itself under `key`, the manifest's own path is among them.
        """
        given = self.manifest.get(key, [])
        given = [MANIFEST] if isinstance(given, dict) else given if isinstance(given, list) else [given]
        return [*dict.fromkeys(self.folder / name for name in [usual, *given] if isinstance(name, str))]


def find_plugins(named: list[str], warn: Callable[[str], None]) -> list[Plugin]:
    """Return the plugins that the config names, and those in `plugins/` of graith's config folder."""
    own = config_folder()
    folders = [own / os.path.expanduser(name) for name in named]
    for folder in folders:
        if not os.path.isdir(folder):
            warn(f"the plugin {tilde(folder)} is left out: it is not a folder that can be read")
    if os.access(own / "plugins", os.R_OK):
        folders += sorted(own.glob("plugins/[!.]*"))
    return [_plugin(folder, warn) for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _plugin(folder: Path, warn: Callable[[str], None]) -> Plugin:
    try:
        manifest = read_json(folder / MANIFEST, dict[str, Any]) or {}
    except GraithError as error:
        warn(f"a plugin's manifest is left out: {error}")
        manifest = {}
    return Plugin(folder.name, folder, manifest)


def read_json(path: Path, kind: type[_Content]) -> _Content | None:
    """Decode a JSON file, or return None if there is no such file."""
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind) if os.path.isfile(path) else None
    except PermissionError:
        hint = "in a sandbox, add its folder to sandbox.read_dirs"
        raise GraithError("config", f"{tilde(path)} may not be read", hint) from None
    except (OSError, ValueError, RecursionError) as error:
        raise GraithError("config", f"{tilde(path)}: {error}") from None
