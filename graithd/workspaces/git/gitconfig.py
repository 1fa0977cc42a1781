"""Builds the git config of a copied repository, and of a sandbox, which cannot read the user's config."""

import os
import re
import shutil
from pathlib import Path

from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.git.visible_settings import for_sandbox
from protocol.files import write_atomically

GitSettings = list[tuple[str, str]]
ScopedSettings = list[tuple[str, str, str]]

# Includes are already flattened, and the other keys describe the files of one particular repository.
_NOT_COPIED = re.compile(
    r"include\.|includeif\.|submodule\..+\.|lfs\.storage$|extensions\.(?!partialclone)"
    r"|core\.(bare|worktree|repositoryformatversion|fsmonitor|sparsecheckout.*)$|index\.sparse$"
)
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes", "commit.template": "template"}
_UNSIGNED = [("commit.gpgsign", "false"), ("tag.gpgsign", "false")]  # A sandbox has no signing keys.


async def read_settings(git: GitRunner, folder: str, *scopes: str, secrets: bool = False) -> GitSettings:
    """Return the git settings of `scopes`, such as "global", that are fit to copy to another repository.

    They are read in `folder`, which decides the conditional includes. Unless `secrets` is true, only what a
    sandbox may see is returned, and signing is turned off.
    """
    settings = in_scopes(await read_scopes(git, folder), *scopes)
    return settings if secrets else _visible(settings)


async def read_scopes(git: GitRunner, folder: str) -> ScopedSettings:
    """Return the git settings that are in force in `folder` and fit to copy, each with its scope."""
    fields = (await git.run(folder, "config", "--list", "--show-scope", "-z")).split("\0")
    entries = (
        (scope, *entry.partition("\n")) for scope, entry in zip(fields[::2], fields[1::2], strict=False)
    )
    return [
        (scope, key, value if given else "true")
        for scope, key, given, value in entries
        if not _NOT_COPIED.match(key)
    ]


def in_scopes(config: ScopedSettings, *scopes: str) -> GitSettings:
    return [(key, value) for scope, key, value in config if scope in scopes]


def _visible(settings: GitSettings) -> GitSettings:
    return [visible for key, value in settings if (visible := for_sandbox(key, value))] + _UNSIGNED


async def read_local(git: GitRunner, repo_path: str, sandboxed: bool) -> GitSettings:
    """Return a repository's own git settings, for a copy of the repository.

    For a sandbox, secrets are left out. So are the settings that name an ignore, attributes or template file
    outside the repository, since `write_global` copies such files.
    """
    settings = await read_settings(git, repo_path, "local", "worktree", secrets=not sandboxed)
    if not sandboxed:
        return settings
    return [(key, value) for key, value in settings if not (key in _FILES and value.startswith(("/", "~")))]


async def read_for_fetching(git: GitRunner, repo_path: str) -> GitSettings:
    """Return the settings with which a repository reaches its remotes and logs in to them."""
    settings = await read_settings(git, repo_path, "local", secrets=True)
    return [each for each in settings if each[0].startswith(("url.", "http.", "credential.", "core.ssh"))]


def for_new_submodule(url: str) -> GitSettings:
    """Return the settings that `git submodule` would give to a repository that it had cloned."""
    fetch = "+refs/heads/*:refs/remotes/origin/*"
    return [("core.bare", "false"), ("remote.origin.url", url), ("remote.origin.fetch", fetch)]


def render(settings: GitSettings) -> bytes:
    """Format settings as the content of a git config file."""

    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    lines = []
    for key, value in settings:
        table, _, name = key.rpartition(".")
        section, dot, subsection = table.partition(".")
        lines.append(f"[{section}{' ' + quoted(subsection) if dot else ''}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


def write_global(env: dict[str, str], config: ScopedSettings, folder: Path) -> GitSettings:
    """Write a sandbox's global git config to `folder`, and return its settings. `config` is the user's.

    The folder gets a file `config`, copies of the files that the config names, and a link `hooks` if the
    user's hooks are at an absolute path.
    """
    settings = _visible(in_scopes(config, "global"))
    defaults = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    in_force = dict(_visible(in_scopes(config, "system", "global", "local")))
    (folder / "hooks").unlink(missing_ok=True)
    if os.path.isabs(hooks := os.path.expanduser(in_force.get("core.hookspath", ""))):
        (folder / "hooks").symlink_to(hooks)
    for key, name in _FILES.items():
        source = os.path.expanduser(in_force.get(key) or defaults / name)
        if os.path.isabs(source) and os.path.isfile(source):
            settings.append((key, str(shutil.copyfile(source, folder / name))))
        elif name != "template":
            settings.append((key, os.devnull))
    write_atomically(folder / "config", render(settings), sync=False, sole_writer=True)
    return settings


def named_paths(settings: GitSettings) -> list[str]:
    """Return the certificates that git's settings name."""
    return [
        os.path.expanduser(value) for key, value in settings if key.endswith((".sslcainfo", ".sslcapath"))
    ]
