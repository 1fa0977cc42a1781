"""Builds an agent around a new conversation or a saved one."""

import functools

from gr.agent.budget import BudgetMeter
from gr.agent.context.instructions import Instructions
from gr.agent.data_dir import write_private
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.loop import BuiltinAgent
from gr.agent.models.choice import default_model
from gr.agent.models.model import ModelClient
from gr.agent.permissions.tool_traits import MCP_PREFIX, is_declared
from gr.agent.runtime import Runtime
from gr.agent.tool_runner import ToolRunner
from gr.agent.tools import catalog
from gr.agent.tools.base import Person, ToolContext
from gr.agent.tools.extension import Extensions
from gr.agent.tools.toolbox import Toolbox
from protocol.config.load import did_you_mean
from protocol.errors import GraithError
from protocol.paths import tilde


class AgentFactory(Runtime):
    """Builds a `BuiltinAgent` for each conversation of one `gr agent` run, and owns their extensions."""

    @functools.cached_property
    def extensions(self) -> Extensions:
        """The run's extensions. They are imported on first use, so that the prompt can appear sooner."""
        from gr.agent.extensions.catalog import create_extensions

        self._check_rules(extensions := create_extensions(self))
        return extensions

    def import_tools(self) -> None:
        import gr.agent.extensions.catalog  # noqa: F401

    def start(self) -> None:
        """Start the extensions' background work, on the event loop. `extensions.close` ends it."""
        for extension in self.extensions:
            extension.start()

    def first_conversation(self) -> Conversation:
        """Begin, resume or fork a conversation, as the command line asks."""
        options, source = self.options, self.options.resume
        if options.resume_latest:
            if not (latest := next(transcript.conversations_in(self.workspace.folder), None)):
                cause = f"no conversation has been held in {tilde(self.workspace.folder)}"
                if latest := next(transcript.conversations_in(self.workspace.folder, sandboxed=True), None):
                    hint = f"`gr agent --resume {latest.id}` goes on with it, with no sandbox"
                    raise GraithError("not_found", f"{cause}, except in a sandbox", hint)
                raise GraithError("not_found", cause)
            source = latest.id
        if source is None:
            return Conversation.begin(options.new_id, options.save)
        if not options.fork:
            return self.resume(source)
        path = transcript.find(source)
        conversation = Conversation.begin(options.new_id, options.save, forked_from=path.stem)
        conversation.copy_from(path, self.workspace.folder, self.warn)
        return self._restore_settings(conversation)

    def resume(self, id: str) -> Conversation:
        path = transcript.find(id)
        if self.options.save and path != (own := transcript.path_of(path.stem)):
            self.warn("a sandboxed session held this conversation; it goes on in a copy, with no sandbox")
            write_private(own, path.read_bytes())
            path = own
        return self._restore_settings(Conversation.resume(path, self.options.save, self.warn))

    def model_for(self, conversation: Conversation) -> ModelClient:
        named = self.options.model or conversation.setup.model or self.named_agent.model
        return self.model(named or default_model(self.settings))

    def build_agent(
        self, conversation: Conversation, model: ModelClient, person: Person | None
    ) -> BuiltinAgent:
        options, emit = self.options, self.emit
        meter = BudgetMeter(conversation, self.settings, options.prices, emit)
        context = ToolContext(self.workspace, self.policy, conversation, person, meter, self.extensions)
        tools = catalog.CORE_TOOLS + catalog.SESSION_TOOLS if options.in_session else catalog.CORE_TOOLS
        toolbox = Toolbox(context, tools, lambda name: self.named_agent.has_tool(name))
        instructions = Instructions(self.workspace, self.policy.conceals, options.instructions)
        tool_runner = ToolRunner(context, toolbox, instructions, emit)
        return BuiltinAgent(options, context, tool_runner, instructions, emit, model, self._side_model())

    def _side_model(self) -> ModelClient | None:
        try:
            return self.model(self.settings.side_model) if self.settings.side_model else None
        except GraithError as error:
            self.warn(f"the side model is not used: {error}")
            return None

    def _restore_settings(self, conversation: Conversation) -> Conversation:
        """Apply a saved conversation's reasoning effort and plan mode to this run, unless flags set them."""
        if not self.options.effort:
            self.settings.effort = conversation.setup.effort or self.settings.effort
        if conversation.setup.planning and not self.options.permission_mode:
            self.policy.switch_to("plan")
        return conversation

    def _check_rules(self, extensions: Extensions) -> None:
        """Warn of each permission rule that names no known tool."""
        tools = (
            catalog.CORE_TOOLS + catalog.SESSION_TOOLS + [tool for each in extensions for tool in each.tools]
        )
        names = [tool.tool_name() for tool in tools]
        for rule in self.policy.grants.allowed + self.policy.grants.denied:
            if not (is_declared(rule.tool) or rule.tool == "*" or rule.tool.startswith(MCP_PREFIX)):
                self.warn(f"the rule {rule} names no tool; {did_you_mean(rule.tool.title(), names, 0)}")
