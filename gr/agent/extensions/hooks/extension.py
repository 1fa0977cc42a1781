"""Runs the hooks at each point of the loop, and does what they say."""

import asyncio
import contextlib
import functools
import json
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gr.agent.extensions.formatters import tell_of_change
from gr.agent.extensions.hooks.definitions import Hook, hooks_of
from gr.agent.extensions.hooks.runner import Reply, ask
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Call, Prompt
from gr.agent.permissions.policy import Verdict
from gr.agent.runtime import Run
from gr.agent.tools.base import Bench, Output, Proposal
from gr.agent.tools.extension import Extension, Review
from protocol.errors import GraithError

MOST_OBJECTIONS = 8  # To the end of one turn.
LAST_WORDS = 5.0  # The seconds for SessionEnd, and then for those that run in the background.

Fields = dict[str, Any]


class Hooks(Extension):
    follows_subagents = True

    def __init__(self, run: Run) -> None:
        self._run = run
        self._conversation: Conversation | None = None
        self._beginning = ""  # The source of a SessionStart that is still due, as after Esc.
        self._objections = 0
        self._halt = ""
        self._background: set[asyncio.Task[object]] = set()

    @functools.cached_property
    def table(self) -> list[Hook]:
        return hooks_of(self._run)

    async def before_turn(self, bench: Bench) -> None:
        if not (self.table and self._is_main(bench)):
            return
        self._objections, self._halt = 0, ""
        if (last := self._conversation) is not bench.conversation:
            source = "resume" if bench.conversation.record else "clear" if last else "startup"
            if last:
                await self._end(source)
            self._conversation, self._beginning = bench.conversation, source
        if self._beginning:
            await self._begin(bench, self._beginning)
            self._beginning = ""

    async def on_prompt(self, bench: Bench, prompt: Prompt) -> str:
        replies = (
            await self._fire("UserPromptSubmit", None, prompt=prompt.text) if self._is_main(bench) else []
        )
        if objection := _objection(replies):
            raise GraithError("hook", f"a hook refused the prompt: {objection}")
        await self.before_step(bench)
        return _context(replies)

    async def before_step(self, bench: Bench) -> None:
        if self._halt:
            raise GraithError("hook", f"a hook stopped the agent: {self._halt}")

    async def before_call(self, bench: Bench, review: Review) -> Review:
        edited = review.access.paths if review.access.kind == "edit" else []
        replies, others = await self._fire_for("PreToolUse", review.call, edited)
        if objection := _objection(replies + others) or self._halt:
            return review._replace(verdict=Verdict("deny", f"A hook denies this: {objection}"))
        for reply in replies:
            if reply.specific.updated_input is not None:
                review = review._replace(
                    call=replace(review.call, arguments=json.dumps(reply.specific.updated_input))
                )
        for reply in replies + others:
            if reply.specific.permission_decision == "ask":
                reason = f"A hook asks. {reply.specific.permission_decision_reason}".strip()
                return review._replace(verdict=Verdict("ask", reason))
        if any(reply.allows for reply in replies):
            return review._replace(verdict=Verdict("allow"))
        return review

    async def before_asking(self, bench: Bench, proposal: Proposal) -> None:
        """The dialog does not wait for it."""
        kind, message = "permission_prompt", f"graith needs your permission to use {proposal.tool}"
        self._detach(self._fire("Notification", kind, notification_type=kind, message=message))

    async def after_call(self, bench: Bench, call: Call, output: Output) -> None:
        response = {"success": True, "stdout": output.text, "stderr": ""}
        if output.written:
            response["filePath"] = str(output.written[0])
        said: Fields = {"error": output.text} if output.failed else {"tool_response": response}
        event = "PostToolUseFailure" if output.failed else "PostToolUse"
        replies, others = await self._fire_for(event, call, output.written, **said)
        for path in output.written if replies or others else []:
            tell_of_change(output, path, "A hook then changed", bench.workspace)
        objection = _objection(replies + others)
        notes = [objection and f"[graith] A hook objects: {objection}", _context(replies + others)]
        output.text = "\n".join([output.text, *filter(None, notes)])

    async def before_compaction(self, bench: Bench, asked: bool) -> None:
        if self._is_main(bench):
            await self._fire("PreCompact", trigger := "manual" if asked else "auto", trigger=trigger)

    async def after_compaction(self, bench: Bench) -> None:
        if bench.conversation is self._conversation:
            await self._begin(bench, "compact")

    async def before_stop(self, bench: Bench, answer: str) -> str:
        if not self._is_main(bench):
            return ""
        again = self._objections > 0
        replies = await self._fire("Stop", None, stop_hook_active=again, last_assistant_message=answer)
        if self._halt or not (objection := _objection(replies)):
            return ""
        if (objections := self._objections + 1) > MOST_OBJECTIONS:
            raise GraithError("hook", f"a Stop hook has objected {objections} times: {objection[:300]}")
        self._objections = objections
        self._run.warn(f"a Stop hook sends the agent back: {objection[:300]}")
        return f"[graith] A hook says that you cannot stop yet: {objection}"

    async def close(self) -> None:
        if self._conversation:
            await self._end("other")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._background), LAST_WORDS)

    async def _begin(self, bench: Bench, source: str) -> None:
        if note := _context(await self._fire("SessionStart", source, source=source)):
            bench.conversation.add(Prompt(note, typed=False))

    async def _end(self, reason: str) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._fire("SessionEnd", reason, reason=reason), LAST_WORDS)

    def _detach(self, work: Coroutine[Any, Any, object]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _is_main(self, bench: Bench) -> bool:
        """A subagent has a policy of its own."""
        return bench.policy is self._run.policy

    async def _fire_for(
        self, event: str, call: Call, edited: list[Path], **fields: Any
    ) -> tuple[list[Reply], list[Reply]]:
        """The second are of hooks for Edit or Write, which hear of each file that any other tool edits."""
        hooks = [hook for hook in self.table if hook.event == event]
        given: Fields = json.loads(call.arguments or "{}") if hooks else {}
        if isinstance(given.get("file_path"), str) and not call.tool.startswith("mcp__"):
            given["file_path"] = str(self._run.workspace.path(given["file_path"]))
        fields |= {"tool_name": call.tool, "tool_input": given, "tool_use_id": call.id}
        replies = await self._fire(event, call.tool, **fields)
        others = []
        for hook in hooks if call.tool not in ("Edit", "Write") else []:
            for path in [] if hook.names(call.tool) else dict.fromkeys(edited):
                likest = ("Edit", "Write") if os.path.exists(path) else ("Write", "Edit")
                if posed := next(filter(hook.matches, likest), None):
                    posing = {"tool_name": posed, "tool_input": given | {"file_path": str(path)}}
                    others.append(await self._reply(hook, fields | posing))
        return replies, others

    async def _fire(self, event: str, subject: str | None, **fields: Any) -> list[Reply]:
        hooks = [hook for hook in self.table if hook.event == event and hook.matches(subject)]
        return await asyncio.gather(*(self._reply(hook, fields) for hook in hooks))

    async def _reply(self, hook: Hook, fields: Fields) -> Reply:
        run, conversation = self._run, self._conversation
        if not hook.concerns(fields.get("tool_name", ""), fields.get("tool_input", {}), run.workspace.folder):
            return Reply()
        common = {
            "hook_event_name": hook.event,
            "session_id": conversation and conversation.id,
            "transcript_path": conversation and conversation.file and str(conversation.file.path),
            "cwd": str(run.workspace.folder),
            "permission_mode": run.policy.mode,
        }
        asking = ask(hook, common | fields, run)
        if hook.in_background:
            self._detach(asking)
            return Reply()
        reply = await asking
        if not reply.goes_on:
            self._halt = reply.stop_reason or "it gave no reason"
        return reply


def _objection(replies: list[Reply]) -> str:
    return "\n".join(filter(None, (reply.objection for reply in replies)))


def _context(replies: list[Reply]) -> str:
    text = "\n".join(filter(None, (reply.specific.additional_context for reply in replies)))
    return text and f"[graith] From a hook: {text}"
