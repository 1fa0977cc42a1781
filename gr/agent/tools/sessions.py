"""The tools with which an agent in a graith session lists, messages, starts and waits for other sessions.

They run `gr`, and so have exactly the authority of the agent's own session.
"""

import asyncio
import contextlib
import sys
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from gr.agent.permissions.policy import Access
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from protocol.errors import GraithError
from protocol.messages import Error

_SHOWN_FIELDS = (
    "name",
    "agent",
    "status",
    "agent_status",
    "branch",
    "worktree_path",
    "summary_text",
    "cost_usd",
)


class ListSessions(Tool):
    """List the graith sessions, with their state and branch."""

    effect = "none"

    async def run(self, context: ToolContext) -> ToolOutput:
        return _described((await run_gr(context, "list"))["sessions"])


class SendMessage(Tool):
    """Write to another session's agent, or to the person as `human`. An answer will arrive by itself."""

    effect = "none"

    to: str
    message: str

    @property
    def subject(self) -> str:
        return f"to {self.to}: {self.message}"

    @property
    def is_concurrent(self) -> bool:
        return False

    async def run(self, context: ToolContext) -> ToolOutput:
        await run_gr(context, "msg", "send", "--file=-", "--", self.to, input=self.message)
        return ToolOutput("Sent.")


class StartSession(Tool):
    """Start another agent in a git worktree of its own, which lacks your uncommitted work. It sees only the
    prompt, so say there whether it should commit, and message you when it is done."""

    effect = "start"

    name: str
    prompt: str
    agent: Annotated[str, about("Such as claude or codex.")] = "builtin"
    model: str = ""
    base: Annotated[str, about("The branch to start from.")] = ""

    @property
    def subject(self) -> str:
        return f"{self.name} ({' '.join(filter(None, [self.agent, self.model, self.base]))}): {self.prompt}"

    def access(self, context: ToolContext) -> Access:
        return Access("start")

    async def run(self, context: ToolContext) -> ToolOutput:
        own_model = context.conversation.setup.model if self.agent == "builtin" else ""
        given = {"agent": self.agent, "model": self.model or own_model, "base": self.base}
        flags = [f"--{flag}={value}" for flag, value in given.items() if value]
        if not (context.workspace.root / ".git").exists():
            flags.append("--no-repo")
        return _described(
            [await run_gr(context, "new", *flags, "--prompt-file=-", "--", self.name, input=self.prompt)]
        )


class WaitForSessions(Tool):
    """Wait until sessions have finished their turn, and see the end of their output."""

    effect = "none"

    sessions: Annotated[list[str], Meta(min_length=1, max_length=50)]
    timeout: Annotated[float, Meta(gt=0, le=86400), about("Seconds.")] = 600

    @property
    def subject(self) -> str:
        return ", ".join(self.sessions)

    async def run(self, context: ToolContext) -> ToolOutput:
        ready = (await run_gr(context, "wait", f"--timeout={self.timeout:f}", "--", *self.sessions))[
            "sessions"
        ]
        for session in ready:
            with contextlib.suppress(GraithError):  # A sandboxed session may read only its descendants' logs.
                session["output"] = (await run_gr(context, "logs", "--lines=40", "--", session["id"]))[
                    "lines"
                ]
        return _described(ready)


def _described(sessions: list[dict[str, Any]]) -> ToolOutput:
    summaries = [{key: each[key] for key in (*_SHOWN_FIELDS, "output") if each.get(key)} for each in sessions]
    return ToolOutput(
        msgspec.json.encode(summaries).decode(), display=", ".join(each["name"] for each in sessions)
    )


async def run_gr(context: ToolContext, *args: str, input: str = "") -> Any:
    """Run a `gr` command with --json, and return its decoded answer. Raise the error that it reports."""
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-P", "-E", "-m", "gr", "--json", *args
    process = await asyncio.create_subprocess_exec(
        *command, cwd=context.workspace.folder, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, errors = await process.communicate(input.encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if not output:
        raise GraithError("failed", f"gr {args[0]} failed: {errors.decode(errors='replace')[-500:]}")
    answer = msgspec.json.decode(output)
    if process.returncode:
        raise msgspec.convert(answer["error"], Error).exception()
    return answer
