"""The user's folders that agent CLIs obey. What is written there runs later, with no sandbox."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.grants import covering, refusal
from protocol.agent_clis import PROTECTED_FOLDERS
from protocol.paths import tilde


class _AgentFolder(NamedTuple):
    path: str
    writable: list[str]  # Its parts that hold no settings, hooks or programs.
    protected: list[str]  # Itself, and where its symbolic links lead, such as into a repository of dotfiles.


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
    """A write grant of such a folder stands for its writable. Any other that reaches one is refused."""
    folders = list(_folders(env))
    writable = {folder.path: [*filter(os.path.isdir, folder.writable)] for folder in folders}
    grants = list(dict.fromkeys(part for grant in grants for part in writable.get(grant, [grant])))
    for folder, grant in product(folders, grants):
        reached = [path for path in folder.protected if covering([grant], path) or covering([path], grant)]
        if reached and not covering(folder.writable, grant):
            cause = f"{key} opens {tilde(grant)}, where an agent could plant hooks or programs"
            raise refusal(f"{cause} for {tilde(folder.path)}", "a sandbox has a private one, so leave it out")
    return grants
