"""The Bash tool, and ReadOutput and StopJob for its background jobs and long output."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from gr.agent.permissions.policy import Access
from gr.agent.permissions.shell_parser import parse_shell
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from gr.agent.tools.shell_jobs import ShellJob, end_jobs
from protocol.errors import GraithError
from protocol.git import CAUTIOUS_GIT


class CommandSandbox:
    """The interface of an extension that runs commands in a sandbox. This base class confines nothing."""

    async def wrapper(self, command: str) -> list[str]:
        """Return the argv prefix that sandboxes the command, if any. Raise if the command must not run."""
        return []

    async def may_retry_outside(self, context: ToolContext, command: str, output: ToolOutput) -> bool:
        """Whether to run a command that failed in the sandbox again outside it. This may add to `output`."""
        return False


def _sandbox_of(context: ToolContext) -> CommandSandbox:
    return next(iter(context.extensions.of_type(CommandSandbox)), CommandSandbox())


class Bash(Tool):
    """Run a bash command. Each starts in the working folder, with no terminal and no input. Simple commands
    and pipelines that only read need no approval; $(...), heredocs, loops and redirects to files do."""

    effect = "shell"

    command: Annotated[str, Meta(min_length=1, max_length=100_000)]
    timeout: Annotated[float, Meta(gt=0, le=3_600_000), about("Seconds, up to 3600.")] = 120
    run_in_background: Annotated[bool, about("For servers and watchers. Gives an id for ReadOutput.")] = False
    description: str = ""

    def __post_init__(self) -> None:
        if self.timeout > 3600:  # Other agents take milliseconds, and models have learnt that.
            self.timeout /= 1000

    @property
    def subject(self) -> str:
        return self.command

    def access(self, context: ToolContext) -> Access:
        return Access("shell", line=parse_shell(self.command))

    async def run(self, context: ToolContext) -> ToolOutput:
        wrapper = await _sandbox_of(context).wrapper(self.command)
        output = await self.run_under(wrapper, context)
        if (
            wrapper
            and output.failed
            and await _sandbox_of(context).may_retry_outside(context, self.command, output)
        ):
            return await self.run_under([], context)
        return output

    async def run_under(self, wrapper: Sequence[str], context: ToolContext) -> ToolOutput:
        """Run the command with `wrapper` before it in the argv. An empty wrapper means no sandbox."""
        folder = context.workspace.folder
        env = CAUTIOUS_GIT if context.policy.runs_git_unasked(parse_shell(self.command)) else {}
        if self.run_in_background:
            return ToolOutput(
                f"Started as {context.jobs.start_in_background(self.command, folder, env, wrapper)}."
            )
        job = context.jobs.start(self.command, folder, env, wrapper)
        try:
            await job.wait(self.timeout)
        except asyncio.CancelledError:
            await end_jobs(job)
            raise
        if job.exit_code is None:
            await end_jobs(job)
            return _output(job, f"Timed out after {self.timeout:g} s, and was ended.", failed=True)
        return _output(job, f"Exit code {job.exit_code}" if job.exit_code else "", failed=bool(job.exit_code))


class ReadOutput(Tool):
    """Read a page of long output that was cut, or what a background job has printed since you last looked."""

    effect = "none"
    shown_as = "read"
    comes_with = "Bash"
    aliases = ("BashOutput",)

    id: str
    offset: Annotated[int, Meta(ge=0), about("In characters.")] = 0
    wait: Annotated[float, Meta(ge=0, le=3600), about("Seconds to wait for the job to end.")] = 0

    @property
    def subject(self) -> str:
        return self.id

    async def run(self, context: ToolContext) -> ToolOutput:
        if (page := context.outputs.read(self.id, self.offset)) is not None:
            return ToolOutput(page or "(Nothing at that offset.)")
        job = _job(context, self.id)
        await job.wait(self.wait)
        output = _output(job, "Still running." if job.exit_code is None else f"Exit code {job.exit_code}")
        if (
            job.is_confined
            and job.exit_code
            and await _sandbox_of(context).may_retry_outside(context, job.command, output)
        ):
            again = await Bash(job.command, run_in_background=True).run_under([], context)
            output.text += f"\n[sandbox] The person let it run again outside the sandbox. {again.text}"
        return output


class StopJob(Tool):
    """End a background job and all that it started."""

    effect = "none"
    shown_as = "execute"
    comes_with = "Bash"
    aliases = "KillBash", "KillShell"

    id: str

    @property
    def subject(self) -> str:
        return self.id

    @property
    def is_concurrent(self) -> bool:
        return False

    async def run(self, context: ToolContext) -> ToolOutput:
        await end_jobs(job := _job(context, self.id))
        return _output(job, "Ended.")


def _job(context: ToolContext, id: str) -> ShellJob:
    if id not in context.jobs.background:
        raise GraithError(
            "not_found", f"there is no output or job {id}", "they last only while this agent runs"
        )
    return context.jobs.background[id]


def _output(job: ShellJob, last_line: str, failed: bool = False) -> ToolOutput:
    return ToolOutput("\n".join(filter(None, [job.take_output(), last_line])) or "(No output.)", failed)
