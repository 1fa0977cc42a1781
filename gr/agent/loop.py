"""The agent's turn loop: query the model, run its tool calls, and repeat until it answers.

The loop reports what happens through events, and knows nothing of the front end that shows them.
"""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from gr.agent import events
from gr.agent.budget import BudgetMeter
from gr.agent.context.compaction import COMPACT_AT_SHARE, CompactionPlan, request_tokens
from gr.agent.context.instructions import Instructions
from gr.agent.context.system_prompt import ENTERED_PLAN, LEFT_PLAN, system_prompt
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ConversationSetup, ModelReply, Prompt, last_announcement
from gr.agent.models.exchange import ContextOverflowError, ModelAnswer, ModelRequest
from gr.agent.models.model import ModelClient
from gr.agent.options import AgentOptions
from gr.agent.summarize import summarize
from gr.agent.tool_runner import ToolRunner
from gr.agent.tools.base import ToolContext
from gr.agent.tools.extension import Extension
from gr.agent.tools.output_store import PAGE_SIZE
from protocol.errors import GraithError, from_os_error

MAX_REPEATS = 8  # The model is stuck once this many steps in a row have the same calls and the same results.
# A step that takes this many seconds is waiting for something, and does not count as a repeat.
SLOW_STEP_SECONDS = 10.0
OVERFLOW_RETRIES = 3


class TurnOutcome(NamedTuple):
    """How a turn ended, with the model's last answer or the error."""

    status: events.TurnStatus
    text: str = ""
    error: GraithError | None = None


@dataclass
class BuiltinAgent:
    """Runs the turns of one conversation, with its model, tools and instructions."""

    options: AgentOptions
    context: ToolContext
    tool_runner: ToolRunner
    instructions: Instructions
    emit: events.Emit
    model: ModelClient
    side_model: ModelClient | None = None
    # A front end sets this to add prompts that arrive during a turn.
    between_steps: Callable[[], Awaitable[None]] | None = None

    @property
    def conversation(self) -> Conversation:
        return self.context.conversation

    @property
    def meter(self) -> BudgetMeter:
        return self.context.meter

    @property
    def _extensions(self) -> list[Extension]:
        return self.context.extensions.of_type(Extension)

    def request(self) -> ModelRequest:
        """Build the next request to the model: the system prompt, the messages and the tools."""
        settings, tools = self.options.settings, self.tool_runner.toolbox.schemas
        added = [
            *(each.system_prompt_text() for each in self._extensions),
            self.instructions.for_system_prompt,
        ]
        system = system_prompt(settings, self.context.workspace, added, self.options.in_session)
        return ModelRequest(system, self.conversation.paired_messages(), tools, settings.effort)

    async def turn(self, *prompts: Prompt) -> TurnOutcome:
        """Add the prompts, and work until the model has answered. Cancel the task to interrupt the turn."""
        request, outcome = prompts[0].text if prompts else "", TurnOutcome("aborted")
        self.emit(events.TurnStart(request))
        try:
            for extension in self._extensions:
                await extension.before_turn(self.context)
            self._announce_plan_mode()
            for prompt in prompts:
                await self.add_prompt(prompt)
            async with self.meter.running():
                outcome = await self._run_steps()
        except (GraithError, OSError) as error:
            outcome = TurnOutcome(
                "failed", error=from_os_error(error) if isinstance(error, OSError) else error
            )
        finally:
            self.emit(events.TurnEnd(request, outcome.status))
        return outcome

    async def add_prompt(self, prompt: Prompt) -> None:
        """Add a prompt to the conversation, followed by any text that the extensions' `on_prompt` returns."""
        notes = [await each.on_prompt(self.context, prompt) for each in self._extensions]
        self.conversation.add(prompt, *(Prompt(note, typed=False) for note in notes if note))

    async def _run_steps(self) -> TurnOutcome:
        last, repeats = None, 0
        while repeats < MAX_REPEATS:
            if self.between_steps:
                await self.between_steps()
            for extension in self._extensions:
                await extension.before_step(self.context)
            self._announce_plan_mode()
            reply, at_limit = await self._query_model()
            if reply.text or reply.calls:
                self.conversation.add(reply)
            if at_limit and not reply.calls:
                hint = "ask it to go on, or raise its max_output_tokens"
                error = GraithError("output_limit", "the model has written as much as it may at once", hint)
                return TurnOutcome("failed", reply.text, error)
            if not reply.calls:
                if await self._may_stop(reply.text):
                    return TurnOutcome("complete", reply.text)
                continue
            began = time.monotonic()
            await self.tool_runner.run(reply.calls)
            results = {each.text for each in self.conversation.messages[-len(reply.calls) :]}
            step = [(call.tool, call.arguments) for call in reply.calls], results
            is_repeat = step == last and time.monotonic() - began < SLOW_STEP_SECONDS
            last, repeats = step, repeats + 1 if is_repeat else 1
        raise GraithError("stuck", f"the model has made the same call {repeats} times, with the same result")

    async def _may_stop(self, answer: str) -> bool:
        """Ask the extensions whether the turn may end with the model's `answer`.

        If an extension wants more work, its reason is added to the conversation for the model to read.
        """
        for extension in self._extensions:
            if reason_to_continue := await extension.before_stop(self.context, answer):
                self.conversation.add(Prompt(reason_to_continue, typed=False))
                return False
        return True

    async def _query_model(self) -> ModelAnswer:
        """Get the model's next answer, and summarise older messages if they leave it too little room.

        With `auto_compact`, the conversation is compacted first if the context window is nearly full, and
        again if the provider says that the request is too large.
        """
        await self.model.connect()
        window = self.model.context_window
        self.context.outputs.page_size = min(PAGE_SIZE, max(window // 2, 2000))
        if self.options.settings.auto_compact and request_tokens(self.request()) > COMPACT_AT_SHARE * window:
            await self.compact()
        for attempt in range(OVERFLOW_RETRIES + 1):
            request = self.request()
            try:
                return await self._send_request(request)
            except ContextOverflowError as error:
                self.emit(events.ContextOverflow(error.message))
                # The real context window is smaller than was assumed.
                window = min(window, request_tokens(request)) // (2 if attempt else 1)
                may_compact = self.options.settings.auto_compact and attempt < OVERFLOW_RETRIES
                if not (may_compact and await self.compact(window=window)):
                    raise ContextOverflowError(
                        error.message, "/compact, /clear, or use a model with more room"
                    ) from None
        raise AssertionError

    async def _send_request(self, request: ModelRequest) -> ModelAnswer:
        """Send one request to the model if the budgets allow it, and record its cost.

        If the person interrupts it, the reply so far is added to the conversation.
        """
        request.tokens = request_tokens(request)
        self.meter.check(request.tokens)
        partial_reply: list[str] = []

        def relay(event: events.AgentEvent) -> None:
            if isinstance(event, events.Retry):
                partial_reply.clear()
            elif isinstance(event, events.MessageUpdate):
                partial_reply.append(event.text)
            self.emit(event)

        try:
            return await self.model.answer(
                request, relay, functools.partial(self.meter.charge, self.model.choice)
            )
        except asyncio.CancelledError:
            if "".join(partial_reply).strip():  # The person has read the partial reply, and may refer to it.
                self.conversation.add(ModelReply("".join(partial_reply) + "\n\n(Interrupted.)"))
            raise

    async def compact(self, focus: str = "", window: int | None = None, everything: bool = False) -> bool:
        """Replace the older messages with a summary. Return whether there was anything to compact."""
        await self.model.connect()
        request = self.request()
        plan = CompactionPlan.of(request.messages, window or self.model.context_window, everything)
        if not plan.older:
            return False
        for extension in self._extensions:
            await extension.before_compaction(self.context, everything)
        self.emit(events.CompactionStart(request_tokens(request)))
        models = [self.side_model, self.model] if self.side_model else [self.model]
        text = await summarize(plan, focus, models, self.meter, self.emit)
        self.conversation.add(plan.summary(text, self.conversation.tasks))
        self.instructions.forget_nested()
        for extension in self._extensions:
            await extension.after_compaction(self.context)
        self.emit(events.CompactionEnd(request_tokens(self.request())))
        return True

    def save_setup(self) -> None:
        """Record in the conversation any change of working folder, model, reasoning effort or plan mode.

        If the folder has changed, a message that tells the model so is added too.
        """
        before, folder = self.conversation.setup, str(self.context.workspace.folder)
        now = ConversationSetup(
            folder, str(self.model.choice), self.options.settings.effort, self.context.policy.mode == "plan"
        )
        if now != before:
            self.conversation.add(now)
        if before.folder not in ("", folder):
            note = f"[graith] You now work in {folder}. Leave the files in {before.folder} alone."
            self.conversation.add(Prompt(note, typed=False))

    def _announce_plan_mode(self) -> None:
        """Call `save_setup`, and tell the model if plan mode has gone on or off since it was last told.

        This is sent as a message, since a change to the system prompt would invalidate the provider's cache.
        """
        self.save_setup()
        last = last_announcement(self.conversation.messages, "plan_on", "plan_off")
        was_planning = last is not None and last.announces == "plan_on"
        if self.conversation.setup.planning and not was_planning:
            self.conversation.add(Prompt(ENTERED_PLAN, typed=False, announces="plan_on"))
        elif was_planning and not self.conversation.setup.planning:
            self.conversation.add(Prompt(LEFT_PLAN, typed=False, announces="plan_off"))
