"""Fires hooks at each point of the turn loop, and acts on their replies."""

import asyncio
import contextlib
import functools
import json
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gr.agent.extensions.formatters import report_external_change
from gr.agent.extensions.hooks.definitions import HookDefinition, load_hooks
from gr.agent.extensions.hooks.runner import HookResponse, run_hook
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt, ToolCall
from gr.agent.permissions.policy import PermissionVerdict
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ApprovalRequest, ToolContext, ToolOutput
from gr.agent.tools.extension import CallReview, Extension
from protocol.errors import GraithError

MAX_STOP_BLOCKS = 8  # Stop hooks may send the agent back this many times in one turn.
EXIT_TIMEOUT = 5.0  # At exit, SessionEnd hooks get this many seconds, and background hooks as many again.

HookInput = dict[str, Any]


class Hooks(Extension):
    follows_subagents = True

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._conversation: Conversation | None = None
        # This is the `source` field for SessionStart hooks that have yet to finish, as when Esc interrupted
        # them.
        self._pending_start = ""
        self._stop_blocks = 0
        self._stop_reason = ""
        self._background: set[asyncio.Task[object]] = set()

    @functools.cached_property
    def definitions(self) -> list[HookDefinition]:
        return load_hooks(self._runtime)

    async def before_turn(self, context: ToolContext) -> None:
        if not (self.definitions and self._is_main(context)):
            return
        self._stop_blocks, self._stop_reason = 0, ""
        if (last := self._conversation) is not context.conversation:
            source = "resume" if context.conversation.all_messages else "clear" if last else "startup"
            if last:
                await self._fire_session_end(source)
            self._conversation, self._pending_start = context.conversation, source
        if self._pending_start:
            await self._fire_session_start(context, self._pending_start)
            self._pending_start = ""

    async def on_prompt(self, context: ToolContext, prompt: Prompt) -> str:
        replies = (
            await self._fire("UserPromptSubmit", None, prompt=prompt.text) if self._is_main(context) else []
        )
        if blocked_by := _block_reason(replies):
            raise GraithError("hook", f"a hook refused the prompt: {blocked_by}")
        await self.before_step(context)
        return _added_context(replies)

    async def before_step(self, context: ToolContext) -> None:
        if self._stop_reason:
            raise GraithError("hook", f"a hook stopped the agent: {self._stop_reason}")

    async def before_call(self, context: ToolContext, review: CallReview) -> CallReview:
        edited = review.access.paths if review.access.kind == "edit" else []
        replies, others = await self._fire_for_call("PreToolUse", review.call, edited)
        if blocked_by := _block_reason(replies + others) or self._stop_reason:
            return review._replace(verdict=PermissionVerdict("deny", f"A hook denies this: {blocked_by}"))
        for reply in replies:
            if reply.specific.updated_input is not None:
                review = review._replace(
                    call=replace(review.call, arguments=json.dumps(reply.specific.updated_input))
                )
        for reply in replies + others:
            if reply.specific.permission_decision == "ask":
                reason = f"A hook asks. {reply.specific.permission_decision_reason}".strip()
                return review._replace(verdict=PermissionVerdict("ask", reason))
        if any(reply.allows for reply in replies):
            return review._replace(verdict=PermissionVerdict("allow"))
        return review

    async def before_asking(self, context: ToolContext, request: ApprovalRequest) -> None:
        """Fire the Notification hooks in the background, so that the dialog does not wait for them."""
        kind, message = "permission_prompt", f"graith needs your permission to use {request.tool}"
        self._run_in_background(self._fire("Notification", kind, notification_type=kind, message=message))

    async def after_call(self, context: ToolContext, call: ToolCall, output: ToolOutput) -> None:
        response = {"success": True, "stdout": output.text, "stderr": ""}
        if output.written:
            response["filePath"] = str(output.written[0])
        result: HookInput = {"error": output.text} if output.failed else {"tool_response": response}
        event = "PostToolUseFailure" if output.failed else "PostToolUse"
        replies, others = await self._fire_for_call(event, call, output.written, **result)
        for path in output.written if replies or others else []:
            report_external_change(output, path, "A hook then changed", context.workspace)
        if blocked_by := _block_reason(replies + others):
            output.text += f"\n[graith] A hook objects: {blocked_by}"
        if added := _added_context(replies + others):
            output.text += f"\n{added}"

    async def before_compaction(self, context: ToolContext, asked: bool) -> None:
        if self._is_main(context):
            await self._fire("PreCompact", trigger := "manual" if asked else "auto", trigger=trigger)

    async def after_compaction(self, context: ToolContext) -> None:
        if context.conversation is self._conversation:
            await self._fire_session_start(context, "compact")

    async def before_stop(self, context: ToolContext, answer: str) -> str:
        if not self._is_main(context):
            return ""
        again = self._stop_blocks > 0
        replies = await self._fire("Stop", None, stop_hook_active=again, last_assistant_message=answer)
        if self._stop_reason or not (blocked_by := _block_reason(replies)):
            return ""
        if (blocks := self._stop_blocks + 1) > MAX_STOP_BLOCKS:
            raise GraithError("hook", f"a Stop hook has objected {blocks} times: {blocked_by[:300]}")
        self._stop_blocks = blocks
        self._runtime.warn(f"a Stop hook sends the agent back: {blocked_by[:300]}")
        return f"[graith] A hook says that you cannot stop yet: {blocked_by}"

    async def close(self) -> None:
        if self._conversation:
            await self._fire_session_end("other")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._background), EXIT_TIMEOUT)

    async def _fire_session_start(self, context: ToolContext, source: str) -> None:
        if note := _added_context(await self._fire("SessionStart", source, source=source)):
            context.conversation.add(Prompt(note, typed=False))

    async def _fire_session_end(self, reason: str) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._fire("SessionEnd", reason, reason=reason), EXIT_TIMEOUT)

    def _run_in_background(self, work: Coroutine[Any, Any, object]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _is_main(self, context: ToolContext) -> bool:
        """Whether the context is the main agent's. A subagent's has its own copy of the permission policy."""
        return context.policy is self._runtime.policy

    async def _fire_for_call(
        self, event: str, call: ToolCall, edited: list[Path], **fields: Any
    ) -> tuple[list[HookResponse], list[HookResponse]]:
        """Run the hooks of `event` for a tool call, and return two lists of replies.

        The first is from the hooks that match the tool. The second is from hooks for Edit or Write, which
        also run for each file that any other tool edits, so that another tool cannot get past a hook that
        blocks edits.
        """
        hooks = [hook for hook in self.definitions if hook.event == event]
        tool_input: HookInput = json.loads(call.arguments or "{}") if hooks else {}
        if isinstance(tool_input.get("file_path"), str) and not call.tool.startswith("mcp__"):
            tool_input["file_path"] = str(self._runtime.workspace.path(tool_input["file_path"]))
        fields |= {"tool_name": call.tool, "tool_input": tool_input, "tool_use_id": call.id}
        replies = await self._fire(event, call.tool, **fields)
        others = []
        for hook in hooks if call.tool not in ("Edit", "Write") else []:
            for path in [] if hook.lists_by_name(call.tool) else dict.fromkeys(edited):
                candidates = ("Edit", "Write") if os.path.exists(path) else ("Write", "Edit")
                if alias := next(filter(hook.matches, candidates), None):
                    as_alias = {"tool_name": alias, "tool_input": tool_input | {"file_path": str(path)}}
                    others.append(await self._run_one(hook, fields | as_alias))
        return replies, others

    async def _fire(self, event: str, subject: str | None, **fields: Any) -> list[HookResponse]:
        hooks = [hook for hook in self.definitions if hook.event == event and hook.matches(subject)]
        return await asyncio.gather(*(self._run_one(hook, fields) for hook in hooks))

    async def _run_one(self, hook: HookDefinition, fields: HookInput) -> HookResponse:
        runtime, conversation = self._runtime, self._conversation
        if not hook.condition_holds(
            fields.get("tool_name", ""), fields.get("tool_input", {}), runtime.workspace.folder
        ):
            return HookResponse()
        common = {
            "hook_event_name": hook.event,
            "session_id": conversation and conversation.id,
            "transcript_path": conversation and conversation.file and str(conversation.file.path),
            "cwd": str(runtime.workspace.folder),
            "permission_mode": runtime.policy.mode,
        }
        running = run_hook(hook, common | fields, runtime)
        if hook.in_background:
            self._run_in_background(running)
            return HookResponse()
        reply = await running
        if not reply.should_continue:
            self._stop_reason = reply.stop_reason or "it gave no reason"
        return reply


def _block_reason(replies: list[HookResponse]) -> str:
    return "\n".join(filter(None, (reply.block_reason for reply in replies)))


def _added_context(replies: list[HookResponse]) -> str:
    text = "\n".join(filter(None, (reply.specific.additional_context for reply in replies)))
    return f"[graith] From a hook: {text}" if text else ""
