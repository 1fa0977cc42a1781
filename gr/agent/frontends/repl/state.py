"""What an interactive run has at hand: its conversation and model, which commands can replace."""

import asyncio
import contextlib
import gc
import importlib

from gr.agent.daemon_client import Host
from gr.agent.factory import Assembly
from gr.agent.frontends.repl.dialogs import Dialogs
from gr.agent.history.conversation import Conversation
from gr.agent.loop import Agent
from gr.agent.models.model import Model
from gr.agent.threads import in_thread
from protocol.errors import GraithError


class Sitting:
    def __init__(
        self, assembly: Assembly, conversation: Conversation, dialogs: Dialogs, host: Host | None
    ) -> None:
        self.assembly = assembly
        self.settings = assembly.options.settings
        self.policy = assembly.policy
        self.dialogs = dialogs
        self.view = dialogs.view
        self.conversation = conversation
        self.ready: Agent | None = None  # None until a model has been set up.
        self._host = host
        self._loading: asyncio.Task[None] | None = None

    @property
    def agent(self) -> Agent:
        return self.ensure_agent()

    def ensure_agent(self) -> Agent:
        """Raises if no model is set up."""
        return self.ready or self.use(self.assembly.model_for(self.conversation))

    def save_setup(self) -> None:
        if self.ready:
            self.ready.save_setup()
            self.ready.meter.rearm()

    def use(self, model: Model) -> Agent:
        self.ready = self.ready or self.assembly.agent(self.conversation, model, self.dialogs)
        self.ready.model = model
        self._loading = asyncio.create_task(in_thread(lambda: _preload(model)))
        return self.ready

    def announce(self) -> None:
        if self._host:
            self._host.announce(self.conversation)

    async def switch_to(self, conversation: Conversation) -> None:
        model = self.ready and self.ready.model
        await self.close()
        self.conversation, self.ready = conversation, None
        self.announce()
        with contextlib.suppress(GraithError):  # Its provider may have lost its key.
            model = self.assembly.model(conversation.setup.model) if conversation.setup.model else model
        if model:
            self.use(model)

    async def close(self) -> None:
        self.conversation.close()
        if self.ready:
            await self.ready.bench.jobs.end_all()


def _preload(model: Model) -> None:
    """While the person types. What goes wrong here is raised again when the model is needed."""
    try:
        importlib.import_module("gr.agent.frontends.repl.markdown")
        with contextlib.suppress(GraithError):
            model.load()
    finally:
        gc.freeze()
        gc.enable()
