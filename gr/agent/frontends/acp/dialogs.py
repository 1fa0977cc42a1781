"""Asks the person for approvals and answers through the editor's dialogs."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import acp
from acp import schema

from gr.agent.frontends.acp import tool_calls
from gr.agent.frontends.acp.channel import EditorChannel, text_block
from gr.agent.frontends.acp.updates import UpdateSender
from gr.agent.permissions.policy import ApprovalScope
from gr.agent.tools.base import ApprovalDecision, ApprovalRequest
from protocol.errors import GraithError

_SCOPES: dict[str, ApprovalScope] = {
    "once": "once",
    "session": "session",
    "project": "project",
    "all": "everywhere",
}
_Reply = TypeVar("_Reply")


@dataclass
class EditorDialogs:
    channel: EditorChannel
    updates: UpdateSender
    interrupt: Callable[[], None]

    async def approve(self, request: ApprovalRequest) -> ApprovalDecision:
        options = [_option("once", "Allow once"), _option("session", "Allow in this session", "allow_always")]
        if rules := ", ".join(map(str, request.rules)):
            options.append(_option("project", f"Always allow {rules} in this project", "allow_always"))
            options.append(_option("all", f"Always allow {rules} everywhere", "allow_always"))
        diffs = [*tool_calls.diffs(request.diff, self.updates.agent.context.workspace)]
        title = f"{request.tool} {request.subject}".strip()
        # Repeat the subject verbatim, since an editor may cut a title short or draw it as Markdown. A preview
        # that is not a diff is shown verbatim too.
        texts = [request.subject] if not diffs or "\n" in title else []
        if not diffs:
            texts.append(request.diff)
        content = [*map(tool_calls.code_block, filter(None, texts))]
        # A call that was resolved to another tool, as TakeWork is, has not been shown under this name.
        running = self.updates.running(request.tool)
        with contextlib.nullcontext(running) if running else self._placeholder_call(title) as id:
            call = schema.ToolCallUpdate(tool_call_id=id, title=title, content=[*content, *diffs])
            chosen = await self._pick(call, [*options, _option("deny", "Deny", "reject_once")])
        return ApprovalDecision(_SCOPES.get(chosen))

    async def answer(self, question: str, options: list[str], about: str = "") -> str:
        if about:
            self.channel.send(schema.AgentMessageChunk(content=text_block(f"\n\n{about}\n\n")))
        if self.channel.capabilities.elicitation and self.channel.capabilities.elicitation.form:
            return await self._ask_with_form(question, options)
        if not options:
            raise GraithError("unattended", "this editor cannot show a question", "ask it in your answer")
        # Without forms, ask as a permission request, whose options every editor shows by name.
        rows = [_option(f"option {name}", name) for name in dict.fromkeys(options) if name != "No"]
        rows.append(_option("none", "No" if "No" in options else "Skip", "reject_once"))
        title, _, rest = question.partition("\n")
        with self._placeholder_call(title) as id:
            call = schema.ToolCallUpdate(tool_call_id=id, title=title)
            call.content = [tool_calls.code_block(rest)] if rest else None
            chosen = await self._pick(call, rows)
        if chosen == "none":
            return "No" if "No" in options else ""
        return chosen.removeprefix("option ")

    @contextlib.contextmanager
    def _placeholder_call(self, title: str) -> Iterator[str]:
        """Show a dummy tool call and yield its id, since a permission request has to be about a tool call."""
        self.channel.send(schema.ToolCallStart(tool_call_id=(id := os.urandom(6).hex()), title=title))
        try:
            yield id
        finally:
            self.channel.send(schema.ToolCallProgress(tool_call_id=id, status="completed"))

    async def _ask_with_form(self, question: str, options: list[str]) -> str:
        fields = (
            {"choice": schema.ElicitationStringPropertySchema(title="Answer", enum=options)}
            if options
            else {}
        )
        fields["words"] = schema.ElicitationStringPropertySchema(title="In your own words")
        form = schema.ElicitationSchema(type="object", properties={**fields})
        mode = schema.ElicitationFormSessionMode(session_id=self.channel.id, requested_schema=form)
        reply = await self._wait_for_editor(lambda: self.channel.client.create_elicitation(question, mode))
        filled = reply.content or {} if isinstance(reply, schema.AcceptElicitationResponse) else {}
        return ". ".join(str(filled[name]) for name in ("choice", "words") if filled.get(name))

    async def _pick(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        """Show a permission request in the editor, and return the chosen option's id, or an empty string.

        If the person cancels the request, this also interrupts the turn.
        """
        reply = await self._wait_for_editor(
            lambda: self.channel.client.request_permission(self.channel.id, call, options)
        )
        if isinstance(reply.outcome, schema.DeniedOutcome):
            self.interrupt()
            await asyncio.sleep(0)
            return ""
        return next((each.option_id for each in options if each.option_id == reply.outcome.option_id), "")

    async def _wait_for_editor(self, send_request: Callable[[], Awaitable[_Reply]]) -> _Reply:
        await self.channel.flush()
        try:
            with self.updates.agent.meter.paused():
                return await send_request()
        except acp.RequestError as error:
            raise GraithError("unattended", f"the editor could not ask the person ({error})") from None


def _option(id: str, name: str, kind: schema.PermissionOptionKind = "allow_once") -> schema.PermissionOption:
    return schema.PermissionOption(option_id=id, name=name, kind=kind)
