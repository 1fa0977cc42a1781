"""Names and creates the parts of the built-in agent's data folder that the daemon uses too."""

import hashlib
import os
import re
from pathlib import Path
from typing import BinaryIO

# Sandboxed sessions wrote all that is below these two folders, so no unsandboxed run obeys any of it.
SHARED_BY_SANDBOXES = "sandboxed/repositories"  # This has a `project_folder` for each repository.
PURGED_SANDBOXES = "sandboxed/sessions"  # This has what is kept of each purged session, by its id.


def slug(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower()))[:48].rstrip("-") or "note"


def project_folder(project: str) -> str:
    """Return the name of the folder for a repository's memories or shared files, given its path."""
    return f"{slug(Path(project).name)}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:12]}"


def open_to_append(path: Path) -> BinaryIO:
    """Open a file for appending and reading. If it or its folders are missing, create them owner-only."""
    make_private_folder(path.parent)
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
