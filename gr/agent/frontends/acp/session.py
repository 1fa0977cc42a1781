"""One conversation that an editor has open, with an agent of its own."""

import asyncio
import contextlib
import gc

from acp import schema

from gr.agent.factory import Assembly
from gr.agent.frontends.acp import config_options, prompts
from gr.agent.frontends.acp.channel import Line
from gr.agent.frontends.acp.dialogs import Asking
from gr.agent.frontends.acp.updates import Updates
from gr.agent.options import Options
from protocol.errors import GraithError

_LIMITS: dict[str, schema.StopReason] = {"output_limit": "max_tokens", "budget": "max_turn_requests"}


class Session:
    def __init__(self, options: Options, line: Line) -> None:
        self.line, self.updates = line, Updates(line)
        self._assembly = assembly = Assembly(options, self.updates.on_event)
        self._turns: set[asyncio.Task[schema.StopReason]] = set()
        self._one_at_a_time = asyncio.Lock()
        conversation = assembly.first_conversation()
        try:
            person = Asking(line, self.updates, self.cancel)
            self.agent = assembly.agent(conversation, assembly.model_for(conversation), person)
        except BaseException:
            conversation.close()
            raise
        self.updates.follow(self.agent)
        line.send(prompts.available_commands(assembly.library))
        assembly.start()
        self._loading = asyncio.create_task(self._preload())

    async def prompt(self, blocks: list[prompts.Block]) -> schema.StopReason:
        """One that comes during a turn waits for it."""
        self._turns.add(turn := asyncio.create_task(self._turn(blocks)))
        turn.add_done_callback(self._turns.discard)
        try:
            await asyncio.wait([turn])
        finally:
            turn.cancel()
        await self.line.flush()
        return "cancelled" if turn.cancelled() else turn.result()

    def cancel(self) -> None:
        for turn in self._turns:
            if not turn.cancelling():
                turn.cancel()

    def choose(self, option: str, value: str) -> None:
        config_options.choose(self._assembly, self.agent, option, value)
        self.updates.tell_changes()

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*self._turns, return_exceptions=True)
        self.line.close()
        self.agent.conversation.close()
        await self.agent.bench.jobs.end_all()
        await self._assembly.extensions.close()

    async def _turn(self, blocks: list[prompts.Block]) -> schema.StopReason:
        async with self._one_at_a_time:
            prompt = prompts.read(blocks, self.agent)
            if (focus := prompts.focus_of_compaction(prompt)) is not None:
                if not await self.agent.compact(focus, everything=True):
                    self.line.warn("there is nothing to compact yet")
                return "end_turn"
            prompts.refuse_terminal_commands(prompt, self._assembly.library)
            if not (error := (await self.agent.turn(prompt)).error):
                return "end_turn"
            if error.code not in _LIMITS:
                raise error
            self.line.warn(str(error))
            return _LIMITS[error.code]

    async def _preload(self) -> None:
        """While the person types. What goes wrong here is raised again when the model is needed."""
        with contextlib.suppress(GraithError):
            await self.agent.model.connect()
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
