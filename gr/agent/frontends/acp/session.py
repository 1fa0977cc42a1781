"""Runs a conversation that an editor has open, with an agent of its own."""

import asyncio
import contextlib
import gc

from acp import schema

from gr.agent.factory import AgentFactory
from gr.agent.frontends.acp import config_options, prompts
from gr.agent.frontends.acp.channel import EditorChannel
from gr.agent.frontends.acp.dialogs import EditorDialogs
from gr.agent.frontends.acp.updates import UpdateSender
from gr.agent.options import AgentOptions
from protocol.errors import GraithError

_STOP_REASONS: dict[str, schema.StopReason] = {"output_limit": "max_tokens", "budget": "max_turn_requests"}


class AcpSession:
    def __init__(self, options: AgentOptions, channel: EditorChannel) -> None:
        self.channel, self.updates = channel, UpdateSender(channel)
        self._factory = factory = AgentFactory(options, self.updates.on_event)
        self._turns: set[asyncio.Task[schema.StopReason]] = set()
        self._turn_lock = asyncio.Lock()
        conversation = factory.first_conversation()
        try:
            person = EditorDialogs(channel, self.updates, self.cancel)
            self.agent = factory.build_agent(conversation, factory.model_for(conversation), person)
        except BaseException:
            conversation.close()
            raise
        self.updates.set_agent(self.agent)
        channel.send(prompts.available_commands(factory.customizations))
        factory.start()
        self._loading = asyncio.create_task(self._preload())

    async def prompt(self, blocks: list[prompts.PromptBlock]) -> schema.StopReason:
        """Run a turn and return why it stopped. A prompt that arrives during a turn waits for that turn."""
        self._turns.add(turn := asyncio.create_task(self._turn(blocks)))
        turn.add_done_callback(self._turns.discard)
        try:
            await asyncio.wait([turn])
        finally:
            turn.cancel()
        await self.channel.flush()
        return "cancelled" if turn.cancelled() else turn.result()

    def cancel(self) -> None:
        for turn in self._turns:
            if not turn.cancelling():
                turn.cancel()

    def set_option(self, option: str, value: str) -> None:
        config_options.set_option(self._factory, self.agent, option, value)
        self.updates.send_changes()

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)
        self.channel.close()
        self.agent.conversation.close()
        await self.agent.context.jobs.end_all()
        await self._factory.extensions.close()

    async def _turn(self, blocks: list[prompts.PromptBlock]) -> schema.StopReason:
        async with self._turn_lock:
            prompt = prompts.to_prompt(blocks, self.agent)
            if (focus := prompts.compact_focus(prompt)) is not None:
                if not await self.agent.compact(focus, everything=True):
                    self.channel.warn("there is nothing to compact yet")
                return "end_turn"
            prompts.refuse_terminal_commands(prompt, self._factory.customizations)
            if not (error := (await self.agent.turn(prompt)).error):
                return "end_turn"
            if error.code not in _STOP_REASONS:
                raise error
            self.channel.warn(str(error))
            return _STOP_REASONS[error.code]

    async def _preload(self) -> None:
        """Load the model's SDK while the person types, and then turn garbage collection on.

        A failure to load the SDK is ignored here, and raised again when the model is needed.
        """
        with contextlib.suppress(GraithError):
            await self.agent.model.connect()
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
