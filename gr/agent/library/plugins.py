"""A plugin is a folder in Claude Code's layout. It can run programs, so only the person can name one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from protocol.errors import GraithError
from protocol.paths import default_config, tilde

ROOT = "CLAUDE_PLUGIN_ROOT"  # The variable by which its commands find its files.

_Content = TypeVar("_Content")


class Plugin(NamedTuple):
    name: str
    folder: Path


def plugins(named: list[str], warn: Callable[[str], None]) -> list[Plugin]:
    own = default_config().parent
    folders = [own / os.path.expanduser(name) for name in named]
    for folder in folders:
        if not os.path.isdir(folder):
            warn(f"the plugin {tilde(folder)} is left out: it is not a folder that can be read")
    folders += sorted(own.glob("plugins/[!.]*")) if os.access(own / "plugins", os.R_OK) else []
    return [Plugin(folder.name, folder) for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def read_json(path: Path, kind: type[_Content]) -> _Content | None:
    """None if there is no such file."""
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind) if os.path.isfile(path) else None
    except (OSError, ValueError, RecursionError) as error:
        raise GraithError("config", f"{tilde(path)}: {error}") from None
