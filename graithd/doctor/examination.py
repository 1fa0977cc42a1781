"""What a check is given, and what it yields."""

import functools
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from protocol.config.load import load_config, parse_config
from protocol.config.schema import Config
from protocol.errors import GraithError
from protocol.paths import Paths

PATIENCE = 20


class Found(NamedTuple):
    level: Literal["ok", "warning", "failure"]
    message: str
    hint: str = ""
    fix: Callable[[], object] | None = None


@dataclass
class Installation:
    paths: Paths
    config_path: Path

    @functools.cached_property
    def config(self) -> Config:
        """The defaults if the file does not load, which its own check reports."""
        try:
            return load_config(self.config_path)[0]
        except GraithError:
            return parse_config("", self.config_path)[0]


def output_of(*command: str | Path) -> str:
    """Raises `GraithError` unless it succeeds."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise GraithError("failed", f"{name} has not answered in {PATIENCE} s") from None
    except OSError as error:
        raise GraithError("failed", f"{name} cannot be run ({error.strerror})") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:300] or f"exit code {done.returncode}"
        raise GraithError("failed", f"{name} failed ({cause})")
    return done.stdout.strip()
