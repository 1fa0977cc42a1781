"""The state that lasts for a whole run of the agent, however many conversations the run holds."""

import os
from datetime import datetime
from pathlib import Path

from gr.agent.customization.named_agents import DEFAULT_AGENT, NamedAgent
from gr.agent.customization.search_path import Customizations, look_up
from gr.agent.data_dir import agent_home
from gr.agent.events import AgentNotice, Emit
from gr.agent.models.choice import choose_model
from gr.agent.models.model import ModelClient
from gr.agent.options import AgentOptions
from gr.agent.outside import is_sandboxed
from gr.agent.permissions.policy import PermissionPolicy
from gr.agent.workspace import AgentWorkspace
from protocol.paths import tilde


class Runtime:
    """The settings, folders, permission policy and customizations of one run of `gr agent`.

    The run's extensions are built from it.
    """

    def __init__(self, options: AgentOptions, emit: Emit) -> None:
        self.options = options
        self.settings = options.settings
        self.emit = emit
        self.workspace = AgentWorkspace(options.folder)
        for folder in self.settings.add_dirs:
            if is_sandboxed() and not self.workspace.path(folder).is_dir():
                self.warn(f"{folder} is left out of the workspace, since the sandbox has no such folder")
            else:
                self.workspace.add(folder)
        self.policy = PermissionPolicy(self.workspace, self.settings, options.config_path)
        self.customizations = Customizations(
            options, self.workspace, self.policy.conceals, self.warn, self.import_tools
        )
        self.named_agent = DEFAULT_AGENT
        if options.named_agent:
            self.switch_agent(options.named_agent)
        self._log: Path | None = None
        if options.debug:
            self._log = agent_home() / "logs" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.jsonl"
            self.warn(f"requests are logged in {tilde(self._log)}")

    def import_tools(self) -> None:
        """Import every tool class, so that `traits_of` knows them all. `AgentFactory` implements this."""
        raise NotImplementedError

    def switch_agent(self, name: str) -> NamedAgent:
        """Switch to the named agent `name`, and apply its read-only setting to the policy."""
        self.named_agent = look_up("named agent", name, self.customizations.named_agents)
        self.policy.read_only = self.named_agent.read_only
        return self.named_agent

    def model(self, spec: str) -> ModelClient:
        return ModelClient(choose_model(spec, self.settings), self.settings, self._log)

    def warn(self, text: str) -> None:
        self.emit(AgentNotice(text))
