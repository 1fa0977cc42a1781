"""Runs the `git` program."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from graithd.process_groups import signal_group
from protocol.errors import GraithError

CONFINED_SILENCE_LIMIT = 60.0  # An agent can make git wait for ever.

_TICK = 0.4
# Nobody could see a prompt, let alone answer it.
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


class GitError(GraithError):
    def __init__(self, command: str, cause: str) -> None:
        super().__init__("git", f"git {command} failed: {cause}")
        self.cause = cause


class Step(NamedTuple):
    """A command that may be slow. `report` hears of it only if it is."""

    label: str
    report: Callable[[str], None]
    silence_limit: float = float("inf")


@dataclass(frozen=True)
class GitRunner:
    env: dict[str, str]
    confine: Callable[[dict[str, str]], list[str]] | None = None  # The words that put git in a sandbox.

    def with_env(self, **variables: str) -> "GitRunner":
        return replace(self, env=self.env | variables)

    async def run(
        self, folder: str | Path, *args: str, step: Step | None = None, search: bool = False
    ) -> str:
        """Standard output. Only with `search` may `folder` be below the top of its repository."""
        return os.fsdecode(await self.pipe(folder, *args, step=step, search=search)).removesuffix("\n")

    async def pipe(
        self,
        folder: str | Path,
        *args: str,
        input: bytes = b"",
        step: Step | None = None,
        search: bool = False,
        also: int = 0,
    ) -> bytes:
        """`also` is an exit code that is no failure."""
        env = self.env | _NO_PROMPTS | {"GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}
        if not search:
            # Or a tree that has lost its `.git` would be taken for a part of some repository above it.
            env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(folder)
        command = next(arg for arg in args if arg != "-c" and "=" not in arg)
        if self.confine and not step:
            step = Step("", lambda _: None, CONFINED_SILENCE_LIMIT)
        # Files, since a hook's background job would hold a pipe open for as long as it lives.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(input)
            stdin.seek(0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *(self.confine(env) if self.confine else ()),
                    *("git", "-C", folder, *args),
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
                await (_follow(process, stderr, step, command) if step else process.wait())
            finally:
                if process.returncode is None:
                    signal_group(process.pid, signal.SIGKILL if self.confine else signal.SIGTERM)
            if process.returncode not in (0, also):
                raise GitError(command, _cause(_lines(stderr)) or f"exit code {process.returncode}")
            stdout.seek(0)
            return stdout.read()

    async def ask(self, folder: str | Path, *args: str, search: bool = False) -> str | None:
        """Like `run`, where failing is an answer."""
        try:
            return await self.run(folder, *args, search=search)
        except GitError:
            return None

    async def commit_of(self, folder: str | Path, revision: str, search: bool = False) -> str | None:
        return await self.ask(
            folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", search=search
        )


async def _follow(process: asyncio.subprocess.Process, stderr: IO[bytes], step: Step, command: str) -> None:
    said: list[str] = []
    last_heard = time.monotonic()
    while True:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _TICK)
            return
        if (lines := _lines(stderr)) != said:
            said, last_heard = lines, time.monotonic()
        if time.monotonic() - last_heard > step.silence_limit:
            raise GitError(command, f"no answer for {step.silence_limit:.0f} seconds")
        step.report(f"{step.label}: {said[-1]}" if said else step.label)


def _lines(file: IO[bytes]) -> list[str]:
    tail = os.pread(file.fileno(), 4096, max(0, os.fstat(file.fileno()).st_size - 4096))
    return [line.strip() for line in tail.decode(errors="replace").splitlines() if line.strip()]


def _cause(lines: list[str]) -> str:
    errors = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return errors[0] if errors else " ".join(lines[-2:])
