"""Runs git and other programs for `gr doctor`, with a time limit."""

import contextlib
import os
import subprocess
from pathlib import Path

from protocol.errors import GraithError
from protocol.git import GitCommandFailed, run_git
from protocol.paths import Paths

COMMAND_TIMEOUT = 20


def output_of(*command: str | Path) -> str:
    """Run a program and return its output. Any failure is raised as a `GraithError`."""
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
        cause = _last_line(done.stderr) or f"exit code {done.returncode}"
        raise GraithError("failed", f"{name} failed ({cause})")
    return done.stdout.strip()


def git_output(git_dir: Path | None, *args: str) -> str:
    """Run git with no hooks, on `git_dir` or else in the current folder. Any failure is a `GraithError`."""
    location = [f"--git-dir={git_dir}"] if git_dir else []
    options = *location, "-c", f"core.hooksPath={os.devnull}"
    try:
        return run_git(".", *options, *args, timeout=COMMAND_TIMEOUT, cautious=False).strip()
    except GitCommandFailed as error:
        raise GraithError("failed", f"git failed ({_last_line(error.message)})") from None
    except OSError as error:
        raise GraithError("failed", f"git cannot be run ({error.strerror})") from None


def _last_line(errors: str) -> str:
    return errors.strip().rpartition("\n")[2][:300]


def current_git_dir(paths: Paths) -> Path | None:
    """Return the git folder of the current directory's repository, unless a sandbox could have written it."""
    with contextlib.suppress(GraithError, OSError):
        if not is_in_graith_folders(paths, Path.cwd()):
            return Path(git_output(None, "rev-parse", "--path-format=absolute", "--git-common-dir")).resolve()
    return None


def is_in_graith_folders(paths: Paths, folder: Path) -> bool:
    return any(folder.is_relative_to(own.resolve()) for own in (paths.data, paths.worktrees, paths.tmp))
