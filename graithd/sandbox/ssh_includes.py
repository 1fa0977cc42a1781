"""Gives a sandbox copies of the files that the system's ssh config includes.

ssh refuses an included file that belongs to neither root nor the user, and in a user namespace root's files
appear to belong to nobody.
"""

import glob
import os
import re
from pathlib import Path

from graithd.sandbox.policy import Bind
from protocol.files import write_atomically

SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")

_INCLUDE = re.compile(r"^[ \t]*Include[ \t=]+(.+)", re.IGNORECASE | re.MULTILINE)


def copy_includes(folder: Path, config: Path = SYSTEM_CONFIG) -> None:
    """Copy the files that the system's ssh config includes into `folder`, which no sandbox may write."""
    for path, content in included_files(config).items():
        (copy := Path(f"{folder}{path}")).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(copy, content, sync=False)


def include_binds(folder: Path, config: Path = SYSTEM_CONFIG) -> list[Bind]:
    """Return the bind mounts that put `copy_includes`'s copies over the files that ssh's config includes."""
    binds = (Bind(f"{folder.resolve()}{path}", path) for path in included_files(config))
    return [bind for bind in binds if os.path.isfile(bind.source)]


def included_files(config: Path) -> dict[str, bytes]:
    """Return the content of each readable file that an ssh config includes, at any depth, by real path."""
    found: dict[str, bytes] = {}
    pending = [str(config)]
    while pending:
        if (path := os.path.realpath(pending.pop())) in found:
            continue
        try:
            found[path] = Path(path).read_bytes()
        except OSError:
            continue
        for pattern in " ".join(_INCLUDE.findall(os.fsdecode(found[path]))).split():
            pending += glob.glob(os.path.join(config.parent, os.path.expanduser(pattern.strip('"'))))
    found.pop(os.path.realpath(config), None)
    return found
