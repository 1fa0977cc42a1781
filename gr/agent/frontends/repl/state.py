"""The state of the interactive agent that slash commands read and change."""

import asyncio
import contextlib
import gc
import importlib

from gr.agent.daemon_client import DaemonClient
from gr.agent.factory import AgentFactory
from gr.agent.frontends.repl.dialogs import TerminalDialogs
from gr.agent.history.conversation import Conversation
from gr.agent.loop import BuiltinAgent
from gr.agent.models.model import ModelClient
from gr.agent.threads import in_thread
from protocol.errors import GraithError


class ReplState:
    """Holds the current conversation and its agent. Every slash command is given this object."""

    def __init__(
        self,
        factory: AgentFactory,
        conversation: Conversation,
        dialogs: TerminalDialogs,
        daemon: DaemonClient | None,
    ) -> None:
        self.factory = factory
        self.settings = factory.options.settings
        self.policy = factory.policy
        self.dialogs = dialogs
        self.view = dialogs.view
        self.conversation = conversation
        self.agent_if_ready: BuiltinAgent | None = None  # This is None until a model has been set up.
        self._daemon = daemon
        self._loading: asyncio.Task[None] | None = None

    @property
    def agent(self) -> BuiltinAgent:
        return self.ensure_agent()

    def ensure_agent(self) -> BuiltinAgent:
        """Return the agent, and create it if need be. Raise an error if no model is set up."""
        return self.agent_if_ready or self.use_model(self.factory.model_for(self.conversation))

    def save_setup(self) -> None:
        if self.agent_if_ready:
            self.agent_if_ready.save_setup()
            self.agent_if_ready.meter.update_deadline()

    def use_model(self, model: ModelClient) -> BuiltinAgent:
        self.agent_if_ready = self.agent_if_ready or self.factory.build_agent(
            self.conversation, model, self.dialogs
        )
        self.agent_if_ready.model = model
        self._loading = asyncio.create_task(in_thread(lambda: _preload(model)))
        return self.agent_if_ready

    def announce(self) -> None:
        """Tell the daemon, if this is a session, which conversation to resume after a restart."""
        if self._daemon:
            self._daemon.report_conversation(self.conversation)

    async def switch_to(self, conversation: Conversation) -> None:
        """Close the current conversation and end its shell jobs, and go on with `conversation`.

        The model becomes the one that `conversation` last used, if that is available. In a session, the
        daemon is told to resume `conversation` after a restart.
        """
        model = self.agent_if_ready and self.agent_if_ready.model
        await self.close()
        self.conversation, self.agent_if_ready = conversation, None
        self.announce()
        with contextlib.suppress(GraithError):  # The key for that model's provider may be gone.
            model = self.factory.model(conversation.setup.model) if conversation.setup.model else model
        if model:
            self.use_model(model)

    async def close(self) -> None:
        self.conversation.close()
        if self.agent_if_ready:
            await self.agent_if_ready.context.jobs.end_all()


def _preload(model: ModelClient) -> None:
    """Load the Markdown renderer and the model's SDK while the person types, then turn garbage collection on.

    A failure to load the SDK is ignored here, and raised again when the model is needed.
    """
    try:
        importlib.import_module("gr.agent.frontends.repl.markdown")
        with contextlib.suppress(GraithError):
            model.load()
    finally:
        gc.freeze()
        gc.enable()
