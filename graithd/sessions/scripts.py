"""Runs a repository's `setup`, `check` and `teardown` in a session's environment, and shows their output."""

import asyncio
import contextlib
import os
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from graithd.keeper.processes import end_processes
from graithd.process_groups import signal_group
from graithd.sandbox.policy import SandboxPolicy
from graithd.state.environment import agent_variables
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.state.tmp_folders import make_tmp_folder, tmp_folder
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.repo_config import RepoConfig
from protocol.durations import exact_duration
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.paths import tilde

MAX_SHOWN_LINES = 2000
MAX_TAIL_LINES = 60
MAX_LINE_LENGTH = 1000
MAX_OUTPUT_BYTES = 256 << 20
POLL_INTERVAL = 0.1

ScriptName = Literal["setup", "check", "teardown"]


class ScriptFailed(GraithError):
    def __init__(self, name: str, cause: str, output: str, log: Path | None) -> None:
        super().__init__("script_failed", f"{name} {cause}", f"the whole log is {tilde(log)}" if log else "")
        self.output = output  # The last lines that the script printed.
        self.log = log


class _OutputFollower:
    """Passes on a script's output as it is written to a file, and keeps the last lines.

    A pipe would not do, since any process that the script leaves running would hold it open.
    """

    def __init__(self, file: IO[bytes], notify: Notify) -> None:
        self.offset = os.fstat(file.fileno()).st_size
        self.tail: deque[str] = deque(maxlen=MAX_TAIL_LINES)
        self._fd, self._notify = file.fileno(), notify
        self._count, self._unfinished = 0, b""

    def follow(self, ended: bool = False) -> None:
        size = os.fstat(self._fd).st_size
        self.offset = max(self.offset, size - (1 << 20))
        data = os.pread(self._fd, max(size - self.offset, 0), self.offset)
        *lines, rest = (self._unfinished + data).split(b"\n")
        self.offset, self._unfinished = self.offset + len(data), rest[-MAX_LINE_LENGTH:]
        for line in [*lines, rest] if ended and rest else lines:
            self.tail.append(
                line.rstrip(b"\r").rpartition(b"\r")[2][:MAX_LINE_LENGTH].decode(errors="replace")
            )
            self._count += 1
            if self._count <= MAX_SHOWN_LINES:
                self._notify(Notice(f"  {self.tail[-1]}", "info"))
        if ended and (unshown := min(self._count - MAX_SHOWN_LINES, MAX_TAIL_LINES)) > 0:
            for text in "…", *list(self.tail)[-unshown:]:
                self._notify(Notice(f"  {text}", "info"))


@dataclass
class ScriptRunner:
    """Runs the scripts of a repository's `.graith.toml`, with a session's variables and sandbox."""

    session: SessionContext  # The scripts run in this session's workspace.
    repo_config: RepoConfig
    notify: Notify
    marker: str  # The scripts' GRAITH_LAUNCH_ID, by which any processes that they leave running are found.
    abandoned: Callable[[], bool] = lambda: False
    log: Path | None = None  # All of the output is appended to this file.
    tmp: Path | None = None  # This replaces the session's temporary folder.

    async def run(self, name: ScriptName) -> None:
        """Run the repository's `setup`, `check` or `teardown`, if any, and raise `ScriptFailed` if it fails.

        Cancelling the call ends the script, and every process whose GRAITH_LAUNCH_ID is `self.marker`.
        """
        if not (script := self._script(name)):
            return
        self.notify(Notice(f"{self.session.name}: {name}", "info"))
        env, policy = _env_and_policy(self.session, self.marker, self.tmp)
        wrapper = self.session.sandbox.command(policy, env) if policy else []
        if self.log:
            self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a+b") if self.log else tempfile.TemporaryFile() as file:
            output = _OutputFollower(file, self.notify)
            process = await asyncio.create_subprocess_exec(
                *wrapper,
                *("/bin/sh", "-e", "-c", script),
                cwd=self.session.record.workspace.path,
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
            try:
                cause = await self._watch(process, output)
            finally:
                if process.returncode is None:
                    signal_group(process.pid, signal.SIGTERM)
                    await end_processes({self.marker})
            output.follow(ended=True)
        if cause:
            raise ScriptFailed(name, cause, "\n".join(output.tail), self.log)

    def _script(self, name: ScriptName) -> str:
        match name:
            case "setup":
                return self.repo_config.setup
            case "check":
                return self.repo_config.check
            case "teardown":
                return self.repo_config.teardown

    async def _watch(self, process: asyncio.subprocess.Process, output: _OutputFollower) -> str:
        """Follow the script until it exits or must be ended. Return why it failed, or "" if it passed."""
        deadline = time.monotonic() + (self.repo_config.timeout or float("inf"))
        while process.returncode is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), POLL_INTERVAL)
            output.follow()
            if process.returncode is None and self.abandoned():
                return "was interrupted"
            if output.offset > MAX_OUTPUT_BYTES:
                return "printed over 256 MiB"
            if process.returncode is None and time.monotonic() > deadline:
                return f"took over {exact_duration(self.repo_config.timeout)}"
        return f"failed with exit code {process.returncode}" if process.returncode else ""


def git_as_session(session: SessionContext, marker: str) -> GitRunner:
    """Return a git runner with the environment and the sandbox that the agent's own git commands have."""
    env, policy = _env_and_policy(session, marker, None)
    return session.sandbox.git_under(policy, env) if policy else GitRunner(env)


def _env_and_policy(
    session: SessionContext, marker: str, tmp: Path | None
) -> tuple[dict[str, str], SandboxPolicy | None]:
    record = session.record
    make_tmp_folder(session.paths, record)
    tmp = tmp or tmp_folder(session.paths, record)
    tmp.mkdir(0o700, parents=True, exist_ok=True)
    env = agent_variables(session.paths, record, session.variables(), marker)
    env |= {"TMPDIR": str(tmp), "GRAITH_TMPDIR": str(tmp)}
    if not record.sandbox:
        return env, None
    sandbox = session.sandbox
    sandbox.home.mkdir(0o700, parents=True, exist_ok=True)
    env = sandbox.variables(env)
    return env, sandbox.policy(env)
