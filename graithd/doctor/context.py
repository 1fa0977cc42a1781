"""The argument that each check of `gr doctor` receives, and the results that it yields."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from protocol.config.load import load_config, parse_config
from protocol.config.schema import Config
from protocol.errors import GraithError
from protocol.paths import Paths


class DoctorResult(NamedTuple):
    """One thing that `gr doctor` has found. `fix` is the repair that `--fix` runs, if there is one."""

    level: Literal["ok", "warning", "failure"]
    message: str
    hint: str = ""
    fix: Callable[[], object] | None = None


@dataclass
class DoctorContext:
    """The paths and the config of the installation that is being checked."""

    paths: Paths
    config_path: Path

    @functools.cached_property
    def config(self) -> Config:
        """The loaded config, or the defaults if the file does not load. The `config` check reports that."""
        try:
            return load_config(self.config_path)[0]
        except GraithError:
            return parse_config("", self.config_path)[0]
