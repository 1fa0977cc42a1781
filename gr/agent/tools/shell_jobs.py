"""Runs shell commands as jobs, limits the output that is kept, and ends every process that they started."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gr.agent.threads import in_thread
from protocol.errors import GraithError

MAX_KEPT_BYTES = (
    2 << 20
)  # This many bytes are kept from the start of unread output, and as many from its end.
MAX_JOBS = 8

# This variable identifies a job's processes even after they leave their parent and group.
_MARKER = "GRAITH_AGENT_JOB"
_UNATTENDED = {
    "AI_AGENT": "graith",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


class ShellJob:
    """A shell command that has been started, and the output of it that has not been read yet."""

    def __init__(self, command: str, folder: Path, env: dict[str, str], wrapper: Sequence[str] = ()) -> None:
        self.command = command
        self.is_confined = bool(wrapper)
        self.mark = os.urandom(8).hex()
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self._process = subprocess.Popen(
            [*wrapper, shutil.which("bash") or "/bin/sh", "-c", "--", command],
            cwd=folder,
            env=os.environ | _UNATTENDED | env | {_MARKER: self.mark},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.pid = self._process.pid
        assert self._process.stdout
        self._pipe = self._process.stdout
        fcntl.fcntl(self._pipe, fcntl.F_SETFL, os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._drain)
        # asyncio's own wait would also wait for every process that has inherited the pipe.
        self._ended = asyncio.create_task(in_thread(self._process.wait))

    @property
    def exit_code(self) -> int | None:
        code = self._process.returncode
        return 128 - code if code and code < 0 else code

    async def wait(self, timeout: float | None) -> None:
        await asyncio.wait([self._ended], timeout=timeout)

    def take_output(self) -> str:
        """Return the output since the last call, without escape sequences or overwritten progress lines."""
        self._drain()
        gap = f"\n[{self._dropped} bytes were dropped.]\n".encode() if self._dropped else b""
        text = _ESCAPES.sub("", (self._head + gap + self._tail).decode(errors="replace"))
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")).strip("\n")

    def _drain(self) -> None:
        if self._pipe.closed:
            return
        try:
            data = os.read(self._pipe.fileno(), 1 << 20)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
            self._pipe.close()
        room = MAX_KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._dropped += len(self._tail[:-MAX_KEPT_BYTES])
        del self._tail[:-MAX_KEPT_BYTES]


class ShellJobs:
    """All the shell commands that the agent has started. Those in the background have ids such as `job1`."""

    def __init__(self) -> None:
        self.background: dict[str, ShellJob] = {}
        self._all: list[ShellJob] = []

    @property
    def running(self) -> list[str]:
        return [id for id, job in self.background.items() if job.exit_code is None]

    def start(self, command: str, folder: Path, env: dict[str, str], wrapper: Sequence[str] = ()) -> ShellJob:
        self._all.append(job := ShellJob(command, folder, env, wrapper))
        return job

    def start_in_background(
        self, command: str, folder: Path, env: dict[str, str], wrapper: Sequence[str] = ()
    ) -> str:
        if len(self.running) >= MAX_JOBS:
            raise GraithError(
                "limit", f"{MAX_JOBS} jobs are running", f"stop one of {', '.join(self.running)}"
            )
        self.background[id := f"job{len(self.background) + 1}"] = self.start(command, folder, env, wrapper)
        return id

    async def end_all(self) -> None:
        """End every job, and any process that a finished command has left behind."""
        if self._all:
            await end_jobs(*self._all)


async def end_jobs(*jobs: ShellJob) -> None:
    """End the jobs and all that they started. This finishes even if the caller is cancelled, as by Esc."""
    from psutil import pid_exists

    from protocol.process_trees import end_trees

    # A shell's pid is given to another process only once the whole of its session has gone.
    sessions = {job.pid for job in jobs if job.exit_code is None or not pid_exists(job.pid)}
    await asyncio.shield(in_thread(lambda: end_trees(_MARKER, {job.mark for job in jobs}, sessions)))
