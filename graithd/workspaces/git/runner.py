"""Runs the `git` program. No command runs a hook unless it asks to, fails unnoticed, or waits for ever."""

import asyncio
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple, Protocol

from graithd.process_groups import signal_group
from graithd.workspaces.git.marked_checkouts import with_marked_last
from protocol.errors import GraithError

SILENCE_TIMEOUT = 600.0
CONFINED_SILENCE_TIMEOUT = 60.0  # The limit is shorter in a sandbox, where an agent could make git hang.
# This author is used for graith's internal commits, which never reach a branch.
GRAITH_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "graith"), ("EMAIL", "graith@localhost"))
}

_POLL_INTERVAL = 0.4
_EXIT_TIMEOUT = 2.0
_MISSING_PROGRAM = re.compile(r"([^\s:]+): (?:command )?not found$|cannot run ([^\s:]+): No such file")
_MOVED = re.compile(
    r"not a git repository: .*/worktrees/|cannot change to .*: No such file"
    r"|(?:unable to normalize alternate object path:|object directory) .*/graith/objects/"
)
# Nobody could see a prompt, let alone answer it.
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


class GitError(GraithError):
    def __init__(self, command: str, cause: str, status: int | None = None, output: str = "") -> None:
        hint = "if the repository has moved, run `gr doctor --fix` in it" if _MOVED.match(cause) else ""
        super().__init__("git", f"git {command} failed: {cause}", hint)
        self.cause = cause
        self.status = status  # Git's exit code, if it ended by itself.
        self.output = output  # The last lines that git and its hooks printed.


class GitStep(NamedTuple):
    """How to report the progress of a git command, and how long it may print nothing before it is stopped.

    `report` is called only if the command turns out to be slow.
    """

    label: str
    report: Callable[[str], None]
    silence_timeout: float = SILENCE_TIMEOUT


class Confine(Protocol):
    def __call__(self, env: dict[str, str], writable: tuple[str, ...] = ()) -> list[str]:
        """Return the argv prefix that runs git in a sandbox, with write access to `writable` as well."""


@dataclass(frozen=True)
class GitRunner:
    """Runs git commands with a fixed environment and settings, inside a sandbox if `confine` is set."""

    env: dict[str, str]
    confine: Confine | None = None
    writable: tuple[str, ...] = ()
    # A hook may be among the files that an agent has just changed, so none runs by default.
    settings: tuple[tuple[str, str], ...] = (("core.hooksPath", os.devnull),)
    hook_env: Callable[[dict[str, str]], dict[str, str]] = dict  # This adjusts `env` when hooks run.
    # A checkout and its git folder, for a sandbox in which the checkout's `.git` file leads nowhere.
    located: tuple[str, str] | None = None

    @property
    def config_options(self) -> list[str]:
        """The `-c` options that give a git command this runner's settings."""
        return [arg for name, value in self.settings for arg in ("-c", f"{name}={value}")]

    def with_env(self, **variables: str) -> "GitRunner":
        return replace(self, env=self.env | variables)

    def with_config(self, settings: dict[str, str]) -> "GitRunner":
        return replace(self, settings=tuple((dict(self.settings) | settings).items()))

    def with_access(self, folder: Path) -> "GitRunner":
        """Return a runner that may also write to `folder` when it runs git in a sandbox."""
        return replace(self, writable=(*self.writable, os.path.realpath(folder)))

    def with_index(self, file: Path) -> "GitRunner":
        """Return a runner that uses `file` as its index, and leaves no index data in the repository."""
        off = "core.splitIndex", "index.sparse", "core.fsmonitor", "core.untrackedCache", "core.ignoreStat"
        return self.with_env(GIT_INDEX_FILE=str(file)).with_config(dict.fromkeys(off, "false"))

    def with_hooks(self) -> "GitRunner":
        """Return a runner that leaves `core.hooksPath` as the repository has it, so that git runs hooks."""
        settings = tuple(each for each in self.settings if each[0] != "core.hooksPath")
        return replace(self, settings=settings, env=self.hook_env(self.env))

    async def run(
        self, folder: str | Path, *args: str, step: GitStep | None = None, search: bool = False
    ) -> str:
        """Run git and return its output as text, without the last newline.

        `folder` must be the top of its repository, unless `search` is true.
        """
        return os.fsdecode(await self.pipe(folder, *args, step=step, search=search)).removesuffix("\n")

    async def query(self, folder: str | Path, *args: str, search: bool = False) -> str | None:
        """Run git and return its output, or None if it exits with 1, which is how git answers "no"."""
        try:
            return await self.run(folder, *args, search=search)
        except GitError as error:
            if error.status != 1:
                raise
            return None

    async def commit_of(self, folder: str | Path, revision: str, search: bool = False) -> str | None:
        """Return the id of the commit that `revision` names, or None if it names none."""
        options = "--verify", "--quiet", "--end-of-options"
        return await self.query(folder, "rev-parse", *options, f"{revision}^{{commit}}", search=search)

    async def pipe(
        self,
        folder: str | Path,
        *args: str,
        input: bytes = b"",
        step: GitStep | None = None,
        search: bool = False,
        ok_status: int = 0,
        warnings: list[str] | None = None,
    ) -> bytes:
        """Run git with `input` and return its output as bytes. The exit code `ok_status` is not a failure.

        The last lines of standard error are appended to `warnings`, since git names there some files that it
        skips.
        """
        with _memory_file() as stdin, _memory_file() as stdout:
            stdin.write(input)
            last_lines = await self.stream(
                folder, *args, stdin=stdin, stdout=stdout, step=step, search=search, ok_status=ok_status
            )
            if warnings is not None:
                warnings += last_lines
            stdout.seek(0)
            return stdout.read()

    async def stream(
        self,
        folder: str | Path,
        *args: str,
        stdin: IO[bytes],
        stdout: IO[bytes],
        step: GitStep | None = None,
        search: bool = False,
        ok_status: int = 0,
    ) -> list[str]:
        """Run git with files as its standard input and output, and return the last lines of its errors."""
        env = self.env | _NO_PROMPTS | {"GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}
        if "PATH" in env:
            env["PATH"] = with_marked_last(env["PATH"])
        if not search:
            # Otherwise a checkout that has lost its `.git` would be taken for part of a repository above it.
            env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(folder)
        if self.located and self.located[0] == os.path.realpath(folder) and "GIT_DIR" not in env:
            env["GIT_WORK_TREE"], env["GIT_DIR"] = self.located
        command = next(arg for arg in args if arg != "-c" and "=" not in arg)
        step = step or GitStep(
            "", lambda _: None, CONFINED_SILENCE_TIMEOUT if self.confine else SILENCE_TIMEOUT
        )
        stdin.seek(0)
        with _memory_file() as stderr:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(self.confine(env, self.writable) if self.confine else ()),
                    *("git", "-C", folder, *self.config_options, *args),
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=env,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise GraithError(
                    "no_git", "git is not on the PATH", "install it, or use --no-repo"
                ) from None
            try:
                await _wait_with_progress(process, stderr, step, command)
            finally:
                if process.returncode is None:
                    await _terminate(process)
            lines = _lines(stderr)
        if (status := process.returncode) not in (0, ok_status):
            raise GitError(command, _cause(lines) or f"exit code {status}", status, "\n".join(lines))
        return lines


def split_names(listing: bytes) -> list[str]:
    """Split git's NUL-separated output into names that are safe to print."""
    return [name.decode(errors="replace") for name in listing.split(b"\0") if name]


def _memory_file() -> IO[bytes]:
    """Return a temporary file for git's input or output. On Linux it takes no space on a disk.

    A pipe would not do, because a hook's background job could hold it open.
    """
    if sys.platform == "linux":
        return open(os.memfd_create("git"), "w+b")
    return TemporaryFile()


async def _wait_with_progress(
    process: asyncio.subprocess.Process, stderr: IO[bytes], step: GitStep, command: str
) -> None:
    last_lines: list[str] = []
    last_output_at = time.monotonic()
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL):
                await process.wait()
            return
        if (lines := _lines(stderr)) != last_lines:
            last_lines, last_output_at = lines, time.monotonic()
        if time.monotonic() - last_output_at > step.silence_timeout:
            raise GitError(
                command, f"no answer for {step.silence_timeout:.0f} seconds", None, "\n".join(last_lines)
            )
        step.report(f"{step.label}: {last_lines[-1]}" if last_lines else step.label)


async def _terminate(process: asyncio.subprocess.Process) -> None:
    """Stop git, give it time to remove its lock files, and then kill what is left of its process group."""
    signal_group(process.pid, signal.SIGTERM)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_TIMEOUT):
                await process.wait()
    finally:
        signal_group(process.pid, signal.SIGKILL)


def _lines(file: IO[bytes]) -> list[str]:
    tail = os.pread(file.fileno(), 4096, max(0, os.fstat(file.fileno()).st_size - 4096))
    return [line.strip() for line in tail.decode(errors="replace").splitlines() if line.strip()]


def _cause(lines: list[str]) -> str:
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    # If a filter is not installed, git itself says only that "the remote end hung up".
    if missing := next(filter(None, map(_MISSING_PROGRAM.search, lines)), None):
        return f"it needs the program {missing[1] or missing[2]}, which is not on the PATH"
    return errors[0] if errors else " ".join(lines[-2:])
