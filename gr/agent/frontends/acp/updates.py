"""Turns the turn loop's events, or a saved conversation, into updates for an editor."""

import base64
import os

from acp import schema

from gr.agent import events
from gr.agent.budget import total_by_unit
from gr.agent.context.compaction import request_tokens
from gr.agent.frontends.acp import config_options, tool_calls
from gr.agent.frontends.acp.channel import EditorChannel, text_block
from gr.agent.history.conversation import UNFINISHED
from gr.agent.history.entries import ModelReply, Prompt, TodoItem, ToolCall, ToolResult, storable
from gr.agent.loop import BuiltinAgent
from gr.agent.permissions.tool_traits import traits_of


class UpdateSender:
    def __init__(self, channel: EditorChannel) -> None:
        self._channel = channel
        # This maps the model's call ids to unique ones, since some servers reuse ids in each response.
        self._running: dict[str, str] = {}
        self._latest = ToolCall("", "", "")
        self._tasks: list[TodoItem] = []

    def set_agent(self, agent: BuiltinAgent) -> None:
        self.agent, self._mode = agent, agent.context.policy.mode

    def running(self, tool: str) -> str | None:
        """Return the editor's id for the latest tool call, if that is to `tool` and is still running."""
        return self._running.get(self._latest.id) if self._latest.tool == tool else None

    def on_event(self, event: events.AgentEvent) -> None:
        match event:
            case events.MessageUpdate():
                self._channel.send(
                    schema.AgentMessageChunk(content=text_block(event.text), message_id=event.id)
                )
            case events.Thinking():
                self._channel.send(schema.AgentThoughtChunk(content=text_block(event.text)))
            case events.ToolStart():
                self._start(self._find_call(event), event.subject)
            case events.ToolEnd():
                is_edit = event.success and traits_of(event.name).effect == "edit"
                self._end(event.id, event.success, event.output, event.display or "" if is_edit else "")
                self.send_changes()
            case events.Retry():
                self._channel.warn(
                    f"{event.error.rstrip('.')}; trying again in {event.delay_ms / 1000:.0f} s"
                )
            case events.CompactionEnd():
                self._channel.warn(f"the conversation was compacted to about {event.tokens:,} tokens")
                self._send_usage()
            case events.AgentNotice():
                self._channel.warn(storable(event.text))
            case events.TurnEnd():
                self._end_unfinished()
                self._send_usage()

    def replay(self) -> None:
        for message in self.agent.conversation.all_messages:
            match message:
                case Prompt(typed=True):
                    self._replay_prompt(message)
                case ModelReply():
                    self._end_unfinished()
                    if message.text:
                        self.on_event(events.MessageUpdate(os.urandom(4).hex(), message.text))
                    for call in message.calls:
                        self._start(call)
                case ToolResult():
                    self._end(message.call, not message.failed, message.text)
        self._end_unfinished()
        self.send_changes()

    def send_changes(self) -> None:
        """Send the editor the model's task list and the permission mode, each only if it has changed."""
        if self._tasks != (tasks := self.agent.conversation.tasks):
            self._tasks = tasks
            plan = [schema.PlanEntry(content=x.content, status=x.status, priority="medium") for x in tasks]
            self._channel.send(schema.AgentPlanUpdate(entries=plan))
        if self._mode != (mode := self.agent.context.policy.mode):
            self._mode = mode
            self._channel.send(schema.CurrentModeUpdate(current_mode_id=mode))
            self._channel.send(schema.ConfigOptionUpdate(config_options=[*config_options.menus(self.agent)]))

    def _replay_prompt(self, prompt: Prompt) -> None:
        id = os.urandom(4).hex()
        self._channel.send(schema.UserMessageChunk(content=text_block(prompt.text), message_id=id))
        for image in prompt.images:
            block = schema.ImageContentBlock(
                data=base64.b64encode(image.data).decode(), mime_type=image.media_type
            )
            self._channel.send(schema.UserMessageChunk(content=block, message_id=id))

    def _find_call(self, event: events.ToolStart) -> ToolCall:
        """Return the tool call, from the model's latest reply, that a `ToolStart` event is about.

        A subagent's call is not in this conversation, so a stand-in without its arguments is returned.
        """
        replies = (
            each for each in reversed(self.agent.conversation.messages) if isinstance(each, ModelReply)
        )
        calls = (call for call in next(replies, ModelReply()).calls if call.id == event.id)
        return next(calls, ToolCall(event.id, event.name, "?"))

    def _start(self, call: ToolCall, subject: str = "") -> None:
        self._latest = call
        self._running[call.id] = id = os.urandom(6).hex()
        self._channel.send(tool_calls.start_update(id, call, self.agent, subject))

    def _end(self, call: str, success: bool, output: str, diff: str = "") -> None:
        if id := self._running.pop(call, None):
            diffs = [*tool_calls.diffs(diff, self.agent.context.workspace)]
            self._channel.send(tool_calls.end_update(id, success, output, diffs))

    def _end_unfinished(self) -> None:
        for call in [*self._running]:
            self._end(call, False, UNFINISHED)

    def _send_usage(self) -> None:
        dollars = total_by_unit(self.agent.conversation.spent)["dollars"]
        cost = schema.Cost(amount=dollars, currency="USD") if dollars else None
        used, size = request_tokens(self.agent.request()), self.agent.model.context_window
        self._channel.send(schema.UsageUpdate(used=used, size=size, cost=cost))
