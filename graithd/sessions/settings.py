"""The config in force."""

import getpass
import os
from pathlib import Path

from protocol.config.load import load_config


class Settings:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.reload()

    def reload(self) -> None:
        """If the file is bad this raises, and the old config stays."""
        stamp = self._stamp()
        self.config, self.warnings = load_config(self.path)
        self._loaded = stamp

    @property
    def stale(self) -> bool:
        return self._stamp() != self._loaded

    @property
    def username(self) -> str:
        try:
            return self.config.github_username or getpass.getuser()
        except (KeyError, OSError):  # A container's uid may have no name.
            return str(os.getuid())

    def _stamp(self) -> int | None:
        return self.path.stat().st_mtime_ns if self.path.exists() else None
