"""Holds the config that the daemon has loaded, and reads the few settings that apply without a reload."""

import contextlib
import getpass
import os
import re
from pathlib import Path

from graithd.structs import replace
from protocol.config.load import builtin_to_json, load_config
from protocol.config.schema import Config
from protocol.errors import GraithError

_UNKNOWN_SANDBOX_KEY = re.compile(r"unknown key (agents\..+\.)?sandbox\.")


def username(config: Config) -> str:
    try:
        return config.github_username or getpass.getuser()
    except (KeyError, OSError):  # A container's uid may have no name.
        return str(os.getuid())


class Settings:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.reload()

    def reload(self) -> None:
        """Load the config file again. If it is invalid, raise and keep the old config."""
        stamp = self.stamp()
        self.config, self.warnings = load_config(self.path)
        self._loaded_stamp, self._hosts = stamp, (stamp, [*self.config.hosts])

    def for_sandbox(self) -> Config:
        """Return the config from which to choose a sandbox, reading the config file again if it has changed.

        An unknown key in a sandbox table is an error here, since a typo must not leave a sandbox open.
        """
        config, warnings = self.config, self.warnings
        if self.stale:
            try:
                config, warnings = load_config(self.path)
            except GraithError:
                if b"sandbox" in self.path.read_bytes():
                    raise
            config = replace(config, agents=self.config.agents | config.agents)
        if unknown_key := next(filter(_UNKNOWN_SANDBOX_KEY.search, warnings), None):
            raise GraithError("sandbox", unknown_key)
        return config

    def for_builtin(self) -> str:
        """Return the built-in agent's settings as JSON, as the config file has them now.

        A `gr agent` that runs outside any session reads the file too, so both see the same settings.
        """
        return builtin_to_json(load_config(self.path)[0] if self.stale else self.config)

    def hosts(self) -> list[str]:
        """Return the host names that the config file has now, which are those that `gr --host` sees."""
        with contextlib.suppress(GraithError, OSError):
            if (stamp := self.stamp()) != self._hosts[0]:
                self._hosts = stamp, [*load_config(self.path)[0].hosts]
        return self._hosts[1]

    @property
    def stale(self) -> bool:
        """Whether the config file has changed since it was loaded."""
        return self.stamp() != self._loaded_stamp

    @property
    def username(self) -> str:
        return username(self.config)

    def stamp(self) -> int | None:
        """Return the config file's modification time, or None if there is no such file."""
        return self.path.stat().st_mtime_ns if self.path.exists() else None
