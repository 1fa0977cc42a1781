"""The download and build caches of sandboxes.

An agent can put anything in a cache, which the next user of that cache then runs. So a cache is shared only
by those sessions of one repository that have the same access, and never with the person or a merge's check.
"""

import asyncio
import hashlib
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from graithd.sandbox.untrusted_folder import UntrustedFolder
from graithd.state.records import Record
from graithd.workspaces.workspace import remove_tree
from protocol.paths import Paths

MAX_UNUSED_SECONDS = 7 * 24 * 3600

_VARIABLES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "xdg/pip",
    "GOCACHE": "xdg/go-build",
    "GOMODCACHE": "go",
    "npm_config_cache": "npm",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "YARN_GLOBAL_FOLDER": "yarn",
    "UV_PYTHON_CACHE_DIR": "uv-python",
}
# No variable moves these without moving the tool's settings too, so the home has links to them.
_LINKED_FOLDERS = ".cargo/registry", ".cargo/git", ".m2/repository", ".gradle/caches", ".gradle/wrapper"
_LINKED_LOCKS = ".cargo/.package-cache", ".cargo/.package-cache-mutate"
_PLAYWRIGHT = "ms-playwright"


def cache_folder(paths: Paths, record: Record) -> Path:
    """Return the folder of a sandboxed session's caches."""
    workspace, settings = record.workspace, record.sandbox
    assert settings
    is_trial = Path(workspace.path).is_relative_to(paths.trials)
    if is_trial or not workspace.repo or workspace.kind == "shared":
        return paths.sandboxes / record.id / "home/cache"
    lists = settings.features, settings.read, settings.write, settings.allow_env, settings.domains
    access = workspace.repo.git_dir, workspace.kind, record.agent, settings.block, *map(sorted, lists)
    return _shared_root(paths) / hashlib.sha256(ascii(access).encode()).hexdigest()[:16]


def cache_variables(folder: Path) -> dict[str, str]:
    variables = {name: str(folder / place) for name, place in _VARIABLES.items()}
    # A hard link cannot cross from one mount to another, and would let an edit in one tree reach the rest.
    return variables | ({"UV_LINK_MODE": "copy"} if sys.platform == "linux" else {})


def installed_browsers(env: dict[str, str]) -> list[str]:
    """Return the browsers that Playwright and Puppeteer have downloaded. The profiles beside them are not."""
    home = Path.home()
    cache = (
        home / "Library/Caches" if sys.platform == "darwin" else env.get("XDG_CACHE_HOME") or home / ".cache"
    )
    playwright = (marker.parent for marker in Path(cache, _PLAYWRIGHT).glob("*/INSTALLATION_COMPLETE"))
    return [*map(str, playwright), *map(str, home.glob(".cache/puppeteer/*/*"))]


def link_caches(cache: UntrustedFolder, home: UntrustedFolder, readable: Iterable[str]) -> None:
    """Lead a sandbox's home to its caches, and those to Playwright's browsers among the `readable` paths."""
    for name in "xdg", *_LINKED_FOLDERS:
        cache.ensure_folder(name)
    for name in _LINKED_FOLDERS + _LINKED_LOCKS:
        home.relink(name, cache.path / name)
    for browser in map(Path, readable):
        if browser.parent.name == _PLAYWRIGHT:
            cache.relink(f"xdg/{_PLAYWRIGHT}/{browser.name}", browser)


async def remove_unused_caches(paths: Paths, undeleted: Iterable[Record]) -> None:
    """Remove each shared cache that no session has had for `MAX_UNUSED_SECONDS`."""
    used = {cache_folder(paths, record) for record in undeleted if record.sandbox}
    expired = []
    for folder in _shared_root(paths).glob("*"):
        if folder in used:
            os.utime(folder)
        elif folder.suffix or abs(time.time() - folder.stat().st_mtime) > MAX_UNUSED_SECONDS:
            # It is renamed before the first wait, so that a session that starts meanwhile gets a new one.
            expired.append(folder.rename(folder.with_suffix(f".{os.urandom(4).hex()}")))
    for folder in expired:
        await asyncio.to_thread(remove_tree, folder)


def _shared_root(paths: Paths) -> Path:
    return paths.data / "sandbox-caches"
