"""Runs the tool calls of one model response: parses each, checks its permission, asks the person, runs it."""

import asyncio
import time

from msgspec.structs import replace

from gr.agent.context.instructions import Instructions
from gr.agent.events import Emit, ToolEnd, ToolStart
from gr.agent.history.entries import ToolCall, ToolResult
from gr.agent.permissions.policy import Access
from gr.agent.tools.base import ApprovalRequest, Tool, ToolContext, ToolOutput
from gr.agent.tools.extension import CallReview, Extension
from gr.agent.tools.toolbox import Toolbox
from gr.agent.workspace import real_path
from protocol.errors import GraithError, from_os_error

MAX_CONCURRENT_CALLS = 10

UNATTENDED = "This needs permission, and nobody is there to give it. It was not run."
SKIPPED = "Not run, since the person denied an earlier call. Read why, and then decide again."
READ_FIRST = "Nothing was changed, since there are new instructions. Read them, and call again."

# Bad arguments, such as a path with a NUL in it, can make a call raise any of these.
_CALL_ERRORS = GraithError, OSError, ValueError, RecursionError


class CallDenied(GraithError):
    """The policy, a hook or the person has refused a tool call."""

    def __init__(self, reason: str) -> None:
        super().__init__("denied", reason)


class ToolRunner:
    """Runs tool calls, and adds their results to the conversation."""

    def __init__(
        self, context: ToolContext, toolbox: Toolbox, instructions: Instructions, emit: Emit
    ) -> None:
        self.toolbox = toolbox
        self._context = context
        self._extensions = context.extensions.of_type(Extension)
        self._instructions = instructions
        self._emit = emit
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        # A hook can require approval for concurrent calls, but only one dialog may be open.
        self._dialog_lock = asyncio.Lock()
        # These record whether, in the current response, the person has denied a call, and whether a call has
        # turned up instructions that the model has not read.
        self._person_denied = self._has_new_instructions = False

    async def run(self, calls: list[ToolCall]) -> None:
        """Run the tool calls of one model response in order, and add their results to the conversation.

        Consecutive calls that only read, and need no approval, run concurrently. Any other call runs alone.
        """
        self._context.policy.grants.refresh()
        self._person_denied = self._has_new_instructions = False
        together: list[ToolCall] = []
        for call in [*calls, None]:
            if call and self._only_reads(call):
                together.append(call)
                continue
            await asyncio.gather(*map(self._run, together))
            together = []
            if call:
                await self._run(call)

    def _only_reads(self, call: ToolCall) -> bool:
        try:
            tool, policy = self.toolbox.parse_call(call), self._context.policy
            access = tool.access(self._context)
            fetches = access.kind == "fetch" and policy.judge(call.tool, access).action == "allow"
            return tool.is_concurrent and (fetches or policy.is_harmless(access))
        except _CALL_ERRORS:
            return False

    async def _run(self, call: ToolCall) -> None:
        async with self._slots:
            subject, began, denied, started = "", time.monotonic(), False, False
            try:
                tool = self.toolbox.parse_call(call)
                subject, started = tool.subject, True
                self._emit(ToolStart(call.id, call.tool, subject))
                output = await self._judge_and_run(call, tool)
            except _CALL_ERRORS as error:
                if not started:
                    self._emit(ToolStart(call.id, call.tool, subject))
                denied = isinstance(error, CallDenied)
                output = _failure(error)
            result = ToolResult(
                call.id,
                call.tool,
                output.text,
                output.failed,
                output.images,
                output.seen,
                output.loaded_tools,
            )
            self._context.conversation.add(result)
            took = round((time.monotonic() - began) * 1000)
            self._emit(
                ToolEnd(
                    call.id, call.tool, not output.failed, took, denied, subject, result.text, output.display
                )
            )

    async def _judge_and_run(self, call: ToolCall, tool: Tool) -> ToolOutput:
        """Put a tool call to the extensions, the permission policy and if need be the person, and run it.

        A refusal raises `CallDenied`. An edit is not made if there are instruction files that the model has
        yet to read: it fails, and its output shows them.
        """
        if self._person_denied:
            raise CallDenied(SKIPPED)
        context = self._context
        review = CallReview(call, tool.access(context))
        for extension in self._extensions:
            review = await extension.before_call(context, review)
        if review.call != call:
            call, tool = review.call, self.toolbox.parse_call(review.call)
        access = tool.access(context)
        verdict = context.policy.judge(call.tool, access)
        if verdict.action != "deny":
            verdict = review.verdict or verdict
        if verdict.action == "deny":
            raise CallDenied(verdict.reason)
        if access.kind == "edit" and (
            (guidance := self._new_instructions(access)) or self._has_new_instructions
        ):
            return ToolOutput(
                f"{READ_FIRST}\n\n{guidance}".strip(), True, "Reads the folder's instructions first"
            )
        if verdict.action == "ask":
            async with self._dialog_lock:
                await self._ask_person(call.tool, tool, access, verdict.reason)
        if (resolved := await tool.resolved(context)) is not tool:
            return await self._judge_and_run(replace(call, tool=resolved.tool_name()), resolved)
        _check_effect(tool, access)
        output = await self._execute(call, tool)
        guidance = self._new_instructions(access) if access.kind == "read" and not output.failed else ""
        output.text = "\n\n".join(filter(None, [context.outputs.shorten(output.text), guidance]))
        return output

    async def _execute(self, call: ToolCall, tool: Tool) -> ToolOutput:
        """Run a call that is allowed, and let the extensions add to its output."""
        try:
            output = await tool.run(self._context)
        except CallDenied:
            raise
        except _CALL_ERRORS as error:
            output = _failure(error)
        for extension in self._extensions:
            await extension.after_call(self._context, call, output)
        return output

    def _new_instructions(self, access: Access) -> str:
        """Return the text of the instruction files for a tool call's paths that the model has not seen.

        They count as seen from now on. If there are any, the remaining edits of the same model response are
        not made.
        """
        guidance = self._instructions.new_for(access.paths)
        self._has_new_instructions |= bool(guidance)
        return guidance

    async def _ask_person(self, name: str, tool: Tool, access: Access, why_asked: str) -> None:
        """Ask the person to approve a call, and remember the approval. A refusal raises `CallDenied`."""
        context = self._context
        if self._person_denied:
            raise CallDenied(SKIPPED)
        if not context.person:
            raise CallDenied(UNATTENDED)
        links = (path for path in access.paths if real_path(path) != path)
        subject = tool.subject + "".join(f"\n({path.name} leads to {real_path(path)})" for path in links)
        if why_asked:
            subject += f"\n({why_asked})"
        request = ApprovalRequest(
            name, subject, tool.preview(context), context.policy.rules_to_save(name, access)
        )
        for extension in self._extensions:
            await extension.before_asking(context, request)
        scope, reason = await context.person.approve(request)
        if not scope:
            self._person_denied = True
            raise CallDenied(f"The person denied this. {reason}".strip())
        # A symbolic link may have been changed while the dialog was open.
        if refusal := context.policy.refusal(name, access):
            raise CallDenied(refusal)
        context.policy.grant(scope, name, access)


def _check_effect(tool: Tool, access: Access) -> None:
    """Raise `CallDenied` if the kind of access that the policy judged is not the tool's declared `effect`."""
    # A tool that starts an agent or calls out may know that this particular call needs no permission.
    is_waived = tool.effect in ("start", "call") and access.kind == "none"
    if access.kind != tool.effect and not is_waived:
        name = tool.tool_name()
        raise CallDenied(f"{name} is faulty: its effect is {tool.effect}, but its access is {access.kind}.")


def _failure(error: Exception) -> ToolOutput:
    return ToolOutput(str(from_os_error(error) if isinstance(error, OSError) else error), failed=True)
