"""Runs git and other programs for the checks, with a time limit."""

import contextlib
import os
import subprocess
from pathlib import Path

from protocol.errors import GraithError
from protocol.paths import Paths

COMMAND_TIMEOUT = 20


def output_of(*command: str | Path) -> str:
    """Raises `GraithError` unless it succeeds."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=COMMAND_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise GraithError("failed", f"{name} has not answered in {COMMAND_TIMEOUT} s") from None
    except OSError as error:
        raise GraithError("failed", f"{name} cannot be run ({error.strerror})") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:300] or f"exit code {done.returncode}"
        raise GraithError("failed", f"{name} failed ({cause})")
    return done.stdout.strip()


def git_output(git_dir: Path, *args: str) -> str:
    return output_of("git", f"--git-dir={git_dir}", "-c", f"core.hooksPath={os.devnull}", *args)


def current_git_dir(paths: Paths) -> Path | None:
    """The git folder of the repository that the doctor is run in, unless a sandbox could have written it."""
    with contextlib.suppress(GraithError, OSError):
        if not is_in_graith_folders(paths, Path.cwd()):
            return Path(output_of("git", "rev-parse", "--path-format=absolute", "--git-common-dir")).resolve()
    return None


def is_in_graith_folders(paths: Paths, folder: Path) -> bool:
    return any(folder.is_relative_to(own.resolve()) for own in (paths.data, paths.worktrees, paths.tmp))
