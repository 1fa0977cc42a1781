"""The file that lists the hosts to which a session's sandbox has refused a connection.

The process of the sandbox's network proxy writes it, in a folder that the agent cannot write.
"""

import fcntl
import json
import os
import re
import time
from typing import NamedTuple

FILE_NAME = "refused-hosts.json"
MAX_HOSTS = 100

_HOST = re.compile(
    r"[a-z0-9._:-]{1,253}"
)  # The agent chooses the names, and the person's terminal shows them.


class RefusedHost(NamedTuple):
    host: str
    port: int
    times: int
    last_at: float


def read_refused(path: str | os.PathLike[str]) -> list[RefusedHost]:
    """Return the refused hosts, newest first. A missing or damaged file holds none."""
    try:
        with open(path) as file:
            return [RefusedHost(**entry) for entry in json.load(file)]
    except (OSError, ValueError, TypeError):
        return []


def record_refused(path: str, refusals: list[tuple[str, int]]) -> None:
    """Count refused connections, each a host and a port, in a file that keeps the newest `MAX_HOSTS`."""
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Each command of the session has a proxy of its own.
        entries = {(entry.host, entry.port): entry for entry in reversed(read_refused(path))}
        for name, port in refusals:
            if _HOST.fullmatch(host := name.lower().strip("[]")):
                earlier = entries.pop((host, port), None)
                entries[host, port] = RefusedHost(
                    host, port, earlier.times + 1 if earlier else 1, time.time()
                )
        with open(draft := f"{path}.new", "w") as file:
            json.dump([entry._asdict() for entry in reversed(entries.values())][:MAX_HOSTS], file)
        os.replace(draft, path)
    finally:
        os.close(folder)
