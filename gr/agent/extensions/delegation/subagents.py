"""Runs a subagent: a read-only turn loop in this process, with a conversation of its own."""

import contextlib
import copy
import dataclasses
from collections.abc import AsyncIterator

from msgspec.structs import replace

from gr.agent import events
from gr.agent.budget import BudgetMeter
from gr.agent.context.instructions import Instructions
from gr.agent.extensions.delegation.task_pool import DelegatedTask
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt
from gr.agent.loop import BuiltinAgent
from gr.agent.models.choice import ModelChoice
from gr.agent.models.exchange import TokenUsage
from gr.agent.tool_runner import ToolRunner
from gr.agent.tools.base import ToolContext
from gr.agent.tools.catalog import SUBAGENT_TOOLS
from gr.agent.tools.extension import Extension, Extensions
from gr.agent.tools.toolbox import Toolbox
from protocol.errors import GraithError

DEFAULT_MAX_TURNS = 50  # This applies unless the named agent sets a limit of its own.


_SUBAGENT_PROMPT = """\
Another agent has given you this task. You can only read, and nobody is there to ask.
It sees only your last answer, so make that brief and complete."""
_LAST_STEP = "[graith] This is your last step. Call no tool, and answer with what you have found."


class Subagent(DelegatedTask):
    async def work(self) -> None:
        meter = _SubagentMeter(self.context.meter, self.named_agent.max_turns or DEFAULT_MAX_TURNS)
        agent = self._build_agent(meter)

        async def warn_of_last_step() -> None:
            if meter.turns_left == 1:
                agent.conversation.add(Prompt(_LAST_STEP, typed=False))

        agent.between_steps = warn_of_last_step
        try:
            outcome = await agent.turn(Prompt(self.prompt, typed=False))
        finally:
            await agent.context.jobs.end_all()
        self.answer = outcome.text
        if outcome.error:
            raise outcome.error

    def _build_agent(self, meter: BudgetMeter) -> BuiltinAgent:
        runtime, workspace = self.runtime, self.context.workspace
        # The shallow copy shares the parent's rules, also as they change.
        policy = copy.copy(self.context.policy)
        policy.read_only, policy.mode = True, "default" if policy.mode == "plan" else policy.mode
        added = runtime.settings.append_system_prompt, self.named_agent.prompt, _SUBAGENT_PROMPT
        settings = replace(runtime.settings, append_system_prompt="\n\n".join(filter(None, added)))
        options = dataclasses.replace(runtime.options, settings=settings, in_session=False)
        parent_extensions = self.context.extensions.of_type(Extension)
        extensions = Extensions([each for each in parent_extensions if each.follows_subagents])
        context = ToolContext(workspace, policy, Conversation(self.name, None), None, meter, extensions)
        instructions = Instructions(workspace, policy.conceals, options.instructions)
        tool_runner = ToolRunner(
            context, Toolbox(context, SUBAGENT_TOOLS, self._allows_tool), instructions, self._relay
        )
        return BuiltinAgent(
            options, context, tool_runner, instructions, self._relay, runtime.model(self.model)
        )

    def _allows_tool(self, tool: str) -> bool:
        return self.named_agent.has_tool(tool) and self.runtime.named_agent.has_tool(tool)

    def _relay(self, event: events.AgentEvent) -> None:
        """Show the subagent's tool calls and warnings in the parent's front end, under its name."""
        if isinstance(event, events.ToolStart | events.ToolEnd):
            self.activity = f"{event.name} {event.subject}"
            event = replace(event, id=f"{self.name}/{event.id}", name=f"{self.name}/{event.name}")
            is_quiet = isinstance(event, events.ToolEnd) and event.success
            self.runtime.emit(replace(event, display="") if is_quiet else event)
        elif isinstance(event, events.Retry):
            self.runtime.warn(f"{self.name}: {event.error.rstrip('.')}; trying again")
        elif isinstance(event, events.AgentNotice):
            self.runtime.warn(f"{self.name}: {event.text}")


class _SubagentMeter(BudgetMeter):
    """Charges a subagent's requests to its parent's budget, and limits their number.

    It measures no time, since the parent's clock is already running.
    """

    def __init__(self, parent: BudgetMeter, turns: int) -> None:
        self.turns_left = self._turns = turns
        self._parent = parent

    def charge(self, choice: ModelChoice, usage: TokenUsage) -> None:
        self._parent.charge(choice, usage)

    def check(self, next_tokens: int) -> None:
        self._parent.check(next_tokens)
        if not self.turns_left:
            raise GraithError("budget", f"it has used its {self._turns} turns")
        self.turns_left -= 1

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        yield
