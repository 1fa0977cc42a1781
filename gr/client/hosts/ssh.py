"""The ssh commands for one host. They all share one connection."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from protocol.config.schema import Host
from protocol.paths import Paths

_OPTIONS = (
    *("ControlMaster=auto", "ControlPersist=10m", "ConnectTimeout=10", "RemoteCommand=none"),
    *("ServerAliveInterval=3", "ServerAliveCountMax=3"),
)


class Ssh:
    def __init__(self, settings: Host, paths: Paths) -> None:
        """Commands must run in `folder`.

        Whoever can connect to the shared connection's socket has a shell on the host, and before Linux 7.1 a
        sandbox can connect to any socket that it can name. So the folder's name is random, in a place that no
        sandbox can list, and is in no command line: ssh is given only a relative path.
        """
        self._settings = settings
        self._key = hashlib.sha256(repr([settings.ssh, settings.ssh_args]).encode()).hexdigest()[:16]
        paths.make_run_dir()
        paths.hosts.mkdir(0o700, exist_ok=True)
        if not os.listdir(paths.hosts):
            tempfile.mkdtemp(prefix=os.urandom(12).hex(), dir=paths.hosts)
        self.folder = paths.hosts / min(os.listdir(paths.hosts))

    @property
    def silence(self) -> Path:
        """It exists from when the host has kept somebody waiting in vain, until it answers."""
        return self.folder / f"{self._key}.silent"

    @property
    def is_connected(self) -> bool:
        return (self.folder / self._key).is_socket()

    def program(self, may_ask: bool) -> list[str]:
        """Up to the destination. Of two values for an option, ssh takes the first."""
        options = [*_OPTIONS, f"ControlPath={self._key}", *["BatchMode=yes"] * (not may_ask)]
        return ["ssh", *self._settings.ssh_args, *(f"-o{option}" for option in options)]

    def gr(self, args: list[str], may_ask: bool, terminal: bool = False, folder: str = "") -> list[str]:
        line = f"exec {_path(self._settings.gr)} {' '.join(map(_word, args))}"
        return self._login(f"cd {_path(folder)} 2>/dev/null; {line}" if folder else line, may_ask, terminal)

    def _login(self, line: str, may_ask: bool, terminal: bool = False) -> list[str]:
        """Through a login shell, since that is where people set their PATH and their keys.

        What its profile prints goes to stderr.
        """
        command = f'exec "$SHELL" -l -c {_word(f"{line} >&3 3>&-")} 3>&1 >&2'
        mode = ["-t", "-oLogLevel=ERROR"] if terminal else ["-T"]  # Or it says that the link has closed.
        return [*self.program(may_ask), *mode, "--", self._settings.ssh, command]

    def for_git(self, repo: str, store: str) -> dict[str, str]:
        """The variables with which git fetches any commit of that repository or store, from whichever URL."""
        # No ref holds a snapshot, so none is left to tidy up. The quotes allow a colon in the path.
        objects = _word(f"GIT_ALTERNATE_OBJECT_DIRECTORIES={json.dumps(store, ensure_ascii=False)}")
        line = f"exec env {objects} git -c uploadpack.allowAnySHA1InWant=true upload-pack -- {_word(repo)}"
        ssh = shlex.join(self._login(line, may_ask=False))
        command = f'reach() {{ cd "$GRAITH_SSH_FOLDER" && exec {ssh}; }}; reach'
        return {
            "GIT_SSH_COMMAND": command,
            "GIT_SSH_VARIANT": "simple",
            "GRAITH_SSH_FOLDER": str(self.folder),
        }

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """Until there is a connection to share, or each would make its own."""
        with open(self.folder / f"{self._key}.lock", "w") as lock:
            if not self.is_connected:
                fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_connected:
                fcntl.flock(lock, fcntl.LOCK_UN)
            yield


def _path(path: str) -> str:
    return "~/" + _word(path[2:] or ".") if f"{path}/".startswith("~/") else _word(path)


def _word(text: str) -> str:
    """Not `shlex.quote`: fish reads a backslash within single quotes, and zsh expands a bare =name."""
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return text
    pieces = filter(None, re.split(r"([\\'])", text))
    return "".join(f"\\{piece}" if piece in ("\\", "'") else f"'{piece}'" for piece in pieces) or "''"
