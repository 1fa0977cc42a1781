"""Keeps sandboxes from writing to the folders from which agent CLIs take settings, hooks and programs.

Whatever is written there later runs with no sandbox. Each adapter declares its CLI's `protected_folders`.
"""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.obeyed_paths import check_not_on_path, narrow_bare_repository
from protocol.agent_clis import PROTECTED_FOLDERS
from protocol.paths import tilde


class _AgentFolder(NamedTuple):
    path: str
    writable: list[str]  # These subfolders hold no settings, hooks or programs.
    # These are the folder and the targets of its symlinks, such as a repository of dotfiles.
    protected: list[str]


def _folders(env: dict[str, str]) -> Iterator[_AgentFolder]:
    for variable, default, rest, writable in PROTECTED_FOLDERS:
        folder = Path(os.path.realpath(Path(env.get(variable) or Path.home() / default, rest)))
        links = [part for part in folder.glob("*") if part.is_symlink() and part.name not in writable]
        yield _AgentFolder(
            str(folder),
            [os.path.realpath(folder / name) for name in writable],
            [os.path.realpath(path) for path in (folder, *links)],
        )


def narrow_write_grants(grants: list[str], env: dict[str, str], key: str = "sandbox.write_dirs") -> list[str]:
    """Return the paths that a sandbox may write, given the paths that were asked for in `grants`.

    An agent CLI's folder or a bare repository is replaced with its subfolders that hold no settings or hooks.
    Any other grant that reaches a CLI's folder is refused, as is one that reaches a folder on the PATH. `key`
    names the config key in the error.
    """
    folders = list(_folders(env))
    writable = {folder.path: [*filter(os.path.isdir, folder.writable)] for folder in folders}
    grants = list(dict.fromkeys(part for grant in grants for part in writable.get(grant, [grant])))
    grants = [part for grant in grants for part in narrow_bare_repository(grant)]
    for folder, grant in product(folders, grants):
        reached = [
            path
            for path in folder.protected
            if covering_grant([grant], path) or covering_grant([path], grant)
        ]
        if reached and not covering_grant(folder.writable, grant):
            cause = f"{key} opens {tilde(grant)}, where an agent could plant hooks or programs"
            raise sandbox_error(
                f"{cause} for {tilde(folder.path)}", "remove it: the sandbox has its own such folder"
            )
    check_not_on_path(grants, env, key)
    return grants
