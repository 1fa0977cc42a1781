"""Runs git and blocks until it ends. The daemon's event loop uses the asynchronous `GitRunner` instead."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from protocol.errors import GraithError

# A repository can hold a bare repository as plain files, with a config that names programs for git to run.
CAUTIOUS_GIT = {"GIT_CONFIG_PARAMETERS": "'safe.bareRepository=explicit' 'core.fsmonitor=false'"}
MAX_ERROR_LENGTH = 2000


class GitCommandFailed(GraithError):
    """Git exited with an error, or ran out of time. The message is the end of git's own error output."""

    def __init__(self, message: str) -> None:
        super().__init__("git", message)


def run_git(
    folder: str | Path,
    *args: str,
    input: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    cautious: bool = True,
) -> str:
    """Run git in `folder` and return its output, unstripped and decoded as file names are.

    A failure raises `GitCommandFailed`, and a git that cannot be started raises `OSError`. `env` is added
    to this process's environment. Unless `cautious` is false, git takes no optional locks, runs no file
    system monitor, and uses a bare repository only if `--git-dir` names it.
    """
    argv, variables = _command(folder, args, env, cautious)
    try:
        done = subprocess.run(argv, env=variables, input=input, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise GitCommandFailed(f"git has not answered in {timeout} s") from None
    if done.returncode:
        errors = done.stderr.decode(errors="replace").strip()[-MAX_ERROR_LENGTH:]
        raise GitCommandFailed(errors or f"exit code {done.returncode}")
    return os.fsdecode(done.stdout)


def try_git(folder: str | Path, *args: str) -> str | None:
    """Return git's output, or None if git fails, as it does outside a repository."""
    try:
        return run_git(folder, *args)
    except GitCommandFailed:
        return None


def start_git(folder: str | Path, *args: str) -> subprocess.Popen[bytes]:
    """Start a git command that answers on pipes, such as `cat-file --batch`. Its errors are discarded."""
    argv, variables = _command(folder, args, None, cautious=True)
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, env=variables, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)


def _command(
    folder: str | Path, args: tuple[str, ...], env: Mapping[str, str] | None, cautious: bool
) -> tuple[list[str], dict[str, str]]:
    options, settings = (["--no-optional-locks"], CAUTIOUS_GIT) if cautious else ([], {})
    return ["git", *options, "-C", str(folder), *args], {**os.environ, **settings, **(env or {})}
