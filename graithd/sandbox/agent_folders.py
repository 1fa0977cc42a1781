"""The user's folders that agent CLIs obey. What is written there runs later, with no sandbox."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.grants import covering, refusal
from protocol.agent_clis import PROTECTED_FOLDERS
from protocol.paths import tilde


class _Folder(NamedTuple):
    path: str
    records: list[str]  # Its parts that hold no settings, hooks or programs.
    obeyed: list[str]  # Itself, and where its symbolic links lead, such as into a repository of dotfiles.


def _folders(env: dict[str, str]) -> Iterator[_Folder]:
    for variable, default, rest, records in PROTECTED_FOLDERS:
        folder = Path(os.path.realpath(Path(env.get(variable) or Path.home() / default, rest)))
        links = [part for part in folder.glob("*") if part.is_symlink() and part.name not in records]
        yield _Folder(
            str(folder),
            [os.path.realpath(folder / name) for name in records],
            [os.path.realpath(path) for path in (folder, *links)],
        )


def narrowed(grants: list[str], env: dict[str, str], key: str = "sandbox.write_dirs") -> list[str]:
    """A write grant of such a folder stands for its records. Any other that reaches one is refused."""
    folders = list(_folders(env))
    records = {folder.path: [*filter(os.path.isdir, folder.records)] for folder in folders}
    grants = list(dict.fromkeys(part for grant in grants for part in records.get(grant, [grant])))
    for folder, grant in product(folders, grants):
        reached = [path for path in folder.obeyed if covering([grant], path) or covering([path], grant)]
        if reached and not covering(folder.records, grant):
            cause = f"{key} opens {tilde(grant)}, where an agent could plant hooks or programs"
            raise refusal(f"{cause} for {tilde(folder.path)}", "a sandbox has a private one, so leave it out")
    return grants
