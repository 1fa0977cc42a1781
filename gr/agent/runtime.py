"""The state that lasts for a whole run of the agent, however many conversations the run holds."""

import os
from datetime import datetime
from pathlib import Path

from gr.agent.customization.named_agents import BUILD, Persona
from gr.agent.customization.search_path import Library, named
from gr.agent.data_dir import home
from gr.agent.events import Emit, Notice
from gr.agent.models.choice import choose
from gr.agent.models.model import Model
from gr.agent.options import Options
from gr.agent.permissions.policy import Policy
from gr.agent.workspace import Workspace
from protocol.paths import tilde


class Run:
    """The settings, workspace, policy and customizations of one run. Every extension is built from it."""

    def __init__(self, options: Options, emit: Emit) -> None:
        self.options = options
        self.settings = options.settings
        self.emit = emit
        self.workspace = Workspace(options.folder)
        for folder in self.settings.add_dirs:
            self.workspace.add(folder)
        self.policy = Policy(self.workspace, self.settings, options.config_path)
        self.library = Library(options, self.workspace, self.policy.conceals, self.warn, self.import_tools)
        self.persona = BUILD
        if options.persona:
            self.become(options.persona)
        self._log: Path | None = None
        if options.debug:
            self._log = home() / "logs" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.jsonl"
            self.warn(f"requests are logged in {tilde(self._log)}")

    def import_tools(self) -> None:
        """Import every tool class, so that its traits are known. The factory, a layer above, does this."""
        raise NotImplementedError

    def become(self, name: str) -> Persona:
        """Switch to the named agent `name`, and apply its read-only setting to the policy."""
        self.persona = named("named agent", name, self.library.personas)
        self.policy.read_only = self.persona.read_only
        return self.persona

    def model(self, spec: str) -> Model:
        return Model(choose(spec, self.settings), self.settings, self._log)

    def warn(self, text: str) -> None:
        self.emit(Notice(text))
