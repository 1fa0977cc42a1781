"""Builds the ssh command lines for one host. All of them share one ssh connection."""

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

from protocol.config.schema import HostConfig
from protocol.paths import Paths

_OPTIONS = (
    *("ControlMaster=auto", "ControlPersist=10m", "ConnectTimeout=10", "RemoteCommand=none"),
    *("ServerAliveInterval=3", "ServerAliveCountMax=3"),
)


class Ssh:
    """The ssh commands for one host. Each must be run with `folder` as its working directory.

    Anyone who can connect to the shared connection's socket gets a shell on the host, and before Linux 7.1 a
    sandbox can connect to any socket whose path it knows. The folder therefore has a random name, is in a
    place that no sandbox can list, and appears in no command line: ssh gets only a relative path.
    """

    def __init__(self, settings: HostConfig, paths: Paths) -> None:
        self._settings = settings
        self._key = hashlib.sha256(repr([settings.ssh, settings.ssh_args]).encode()).hexdigest()[:16]
        paths.make_run_dir()
        paths.hosts.mkdir(0o700, exist_ok=True)
        if not os.listdir(paths.hosts):
            tempfile.mkdtemp(prefix=os.urandom(12).hex(), dir=paths.hosts)
        self.folder = paths.hosts / min(os.listdir(paths.hosts))

    @property
    def silence_marker(self) -> Path:
        """A file that exists from when a wait for the host timed out until the host next answers."""
        return self.folder / f"{self._key}.silent"

    @property
    def is_connected(self) -> bool:
        return (self.folder / self._key).is_socket()

    def program(self, may_ask: bool) -> list[str]:
        """Return ssh and its options, without the destination.

        The config's arguments come first, because ssh uses the first value that it is given for an option.
        """
        options = [*_OPTIONS, f"ControlPath={self._key}"]
        if not may_ask:
            options.append("BatchMode=yes")
        return ["ssh", *self._settings.ssh_args, *(f"-o{option}" for option in options)]

    def gr_argv(self, args: list[str], may_ask: bool, terminal: bool = False, folder: str = "") -> list[str]:
        """Return the command that runs `gr` on the host, in `folder` if that exists there."""
        line = f"exec {_quote_path(self._settings.gr)} {' '.join(map(_quote, args))}"
        return self._login_argv(
            f"cd {_quote_path(folder)} 2>/dev/null; {line}" if folder else line, may_ask, terminal
        )

    def _login_argv(self, line: str, may_ask: bool, terminal: bool = False) -> list[str]:
        """Return the command that runs `line` in a login shell on the host.

        A login shell is used because people set their PATH and API keys in its profile. Whatever the profile
        prints is sent to stderr.
        """
        command = f'exec "$SHELL" -l -c {_quote(f"{line} >&3 3>&-")} 3>&1 >&2'
        # Without the log level, ssh would print that the connection has closed.
        mode = ["-t", "-oLogLevel=ERROR"] if terminal else ["-T"]
        return [*self.program(may_ask), *mode, "--", self._settings.ssh, command]

    def git_variables(self, repo: str, store: str) -> dict[str, str]:
        """Return the environment variables with which a local git can fetch any commit from the host.

        The commit may be in the repository `repo` there, or in `store`, a temporary folder of git objects.
        With these variables, git ignores the URL that it is given.
        """
        # Snapshots are fetched by id and have no ref, so nothing is left to clean up. The JSON quotes allow a
        # colon in the path.
        objects = _quote(f"GIT_ALTERNATE_OBJECT_DIRECTORIES={json.dumps(store, ensure_ascii=False)}")
        line = f"exec env {objects} git -c uploadpack.allowAnySHA1InWant=true upload-pack -- {_quote(repo)}"
        ssh = shlex.join(self._login_argv(line, may_ask=False))
        command = f'reach() {{ cd "$GRAITH_SSH_FOLDER" && exec {ssh}; }}; reach'
        return {
            "GIT_SSH_COMMAND": command,
            "GIT_SSH_VARIANT": "simple",
            "GRAITH_SSH_FOLDER": str(self.folder),
        }

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        """Hold a file lock for the block, unless the shared ssh connection to the host is open already.

        Other commands then wait for this one to connect, and do not open connections of their own.
        """
        with open(self.folder / f"{self._key}.lock", "w") as lock:
            if not self.is_connected:
                fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_connected:
                fcntl.flock(lock, fcntl.LOCK_UN)
            yield


def _quote_path(path: str) -> str:
    """Quote a path for the host's shell, leaving a leading ~ for the shell to expand."""
    return "~/" + _quote(path[2:] or ".") if f"{path}/".startswith("~/") else _quote(path)


def _quote(text: str) -> str:
    """Quote one word for any login shell.

    `shlex.quote` is not enough: fish interprets a backslash within single quotes, and zsh expands a bare
    =name.
    """
    if re.fullmatch(r"[\w./-]+", text, re.ASCII):
        return text
    pieces = filter(None, re.split(r"([\\'])", text))
    return "".join(f"\\{piece}" if piece in ("\\", "'") else f"'{piece}'" for piece in pieces) or "''"
