"""Builds the git config of a copied repository, and of a sandbox, which cannot read the user's config."""

import os
import re
import shutil
from pathlib import Path

from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.git.visible_settings import for_sandbox
from protocol.files import write_atomically

GitSettings = list[tuple[str, str]]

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
    fields = (await git.run(folder, "config", "--list", "--show-scope", "-z")).split("\0")
    entries = (
        entry.partition("\n")
        for each, entry in zip(fields[::2], fields[1::2], strict=False)
        if each in scopes
    )
    settings = [
        (key, value if given else "true") for key, given, value in entries if not _NOT_COPIED.match(key)
    ]
    if secrets:
        return settings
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


async def write_global(git: GitRunner, repo_path: str | None, folder: Path) -> None:
    """Write a sandbox's global git config to `folder`.

    The folder gets a file `config`, copies of the files that the config names, and a link `hooks` if the
    user's hooks are at an absolute path.
    """
    folder.mkdir(parents=True, exist_ok=True)
    settings = await read_settings(git, repo_path or str(folder), "global") if shutil.which("git") else []
    defaults = Path(git.env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    in_force = dict(
        await read_settings(git, repo_path, "system", "global", "local") if repo_path else settings
    )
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
