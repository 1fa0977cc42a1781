"""Git's settings for a sandbox, which can read none of the files that they come from."""

import os
import re
import shutil
from pathlib import Path

from graithd.workspaces.git import GitRunner

Settings = list[tuple[str, str]]

# Includes are flattened, headers hold tokens, and the rest describes one repository's files.
_LEFT_OUT = re.compile(
    r"include\.|includeif\.|submodule\.|http\.(.*\.)?extraheader$|extensions\.(?!partialclone)"
    r"|core\.(bare|worktree|repositoryformatversion|fsmonitor|sparsecheckout.*)$"
)
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes", "commit.template": "template"}
_UNSIGNED = [("commit.gpgsign", "false"), ("tag.gpgsign", "false")]  # It has no keys.


async def read_settings(git: GitRunner, folder: str, scope: str) -> Settings:
    """As they are in `folder`, which decides conditional includes."""
    words = (await git.run(folder, "config", "--list", "--show-scope", "-z")).split("\0")
    entries = (
        entry.partition("\n") for each, entry in zip(words[::2], words[1::2], strict=False) if each == scope
    )
    settings = [
        (key, value if given else "true") for key, given, value in entries if not _LEFT_OUT.match(key)
    ]
    return settings + _UNSIGNED


def render(settings: Settings) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    lines = []
    for key, value in settings:
        table, _, name = key.rpartition(".")
        section, dot, subsection = table.partition(".")
        lines.append(f"[{section}{' ' + quoted(subsection) if dot else ''}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))


async def write_global(git: GitRunner, repo_path: str | None, folder: Path) -> None:
    """`folder` gets `config`, and copies of the files that it names."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = await read_settings(git, repo_path or str(folder), "global") if shutil.which("git") else []
    defaults = Path(git.env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    for key, name in _FILES.items():
        source = os.path.expanduser(dict(settings).get(key) or defaults / name)
        if os.path.isabs(source) and os.path.isfile(source):
            settings.append((key, str(shutil.copyfile(source, folder / name))))
        elif name != "template":
            settings.append((key, os.devnull))
    (folder / "draft").write_bytes(render(settings))
    (folder / "draft").replace(folder / "config")
