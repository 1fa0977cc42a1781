"""Puts an agent together, around a new conversation or a saved one."""

import os
from datetime import datetime
from pathlib import Path

from gr.agent.budget import Meter
from gr.agent.calls import Calls
from gr.agent.context.instructions import Instructions
from gr.agent.events import Emit, Notice
from gr.agent.history import transcript
from gr.agent.history.conversation import Conversation
from gr.agent.home import home
from gr.agent.loop import Agent
from gr.agent.models.choice import choose, default_model
from gr.agent.models.model import Model
from gr.agent.options import Options
from gr.agent.permissions.policy import Policy
from gr.agent.permissions.rules import FAMILIES
from gr.agent.tools import catalog
from gr.agent.tools.base import Bench, Person
from gr.agent.workspace import Workspace
from protocol.config.load import nearest
from protocol.errors import GraithError
from protocol.paths import tilde


class Assembly:
    """What lasts for the whole run, however many conversations it holds."""

    def __init__(self, options: Options, emit: Emit) -> None:
        self.options = options
        self.workspace = Workspace(options.folder)
        for folder in options.settings.add_dirs:
            self.workspace.add(folder)
        self.policy = Policy(self.workspace, options.settings)
        self._emit = emit
        self._log: Path | None = None
        if options.debug:
            self._log = home() / "logs" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.jsonl"
            self._warn(f"requests are logged in {tilde(self._log)}")
        known = {*catalog.NAMES, *FAMILIES[1], "WebSearch", "*"}
        for rule in self.policy.grants.allowed + self.policy.grants.denied:
            if rule.tool not in known and not rule.tool.startswith("mcp__"):
                self._warn(f"the rule {rule} names no tool; {nearest(rule.tool.title(), catalog.NAMES, 0)}")

    def first_conversation(self) -> Conversation:
        options, source = self.options, self.options.resume
        if options.resume_latest:
            if not (latest := next(transcript.held_in(self.workspace.folder), None)):
                raise GraithError(
                    "not_found", f"no conversation has been held in {tilde(self.workspace.folder)}"
                )
            source = latest.id
        if source is None:
            return Conversation.begin(options.new_id, options.save)
        if not options.fork:
            return self.resumed(source)
        path = transcript.find(source)
        conversation = Conversation.begin(options.new_id, options.save, forked_from=path.stem)
        conversation.copy_from(path, self.workspace.folder, self._warn)
        return self._taken_up(conversation)

    def resumed(self, id: str) -> Conversation:
        return self._taken_up(Conversation.resume(transcript.find(id), self.options.save, self._warn))

    def model_for(self, conversation: Conversation) -> Model:
        return self.model(
            self.options.model or conversation.setup.model or default_model(self.options.settings)
        )

    def model(self, spec: str) -> Model:
        return Model(choose(spec, self.options.settings), self.options.settings, self._log)

    def agent(self, conversation: Conversation, model: Model, person: Person | None) -> Agent:
        options, emit = self.options, self._emit
        bench = Bench(self.workspace, self.policy, conversation, person)
        instructions = Instructions(self.workspace, self.policy.conceals, options.instructions)
        calls = Calls(bench, catalog.ALWAYS + catalog.IN_A_SESSION * options.hosted, instructions, emit)
        meter = Meter(conversation, options.settings, options.prices, emit)
        return Agent(options, bench, calls, instructions, meter, emit, model)

    def _taken_up(self, conversation: Conversation) -> Conversation:
        if not self.options.effort:
            self.options.settings.effort = conversation.setup.effort or self.options.settings.effort
        if conversation.setup.planning and not self.options.permission_mode:
            self.policy.switch_to("plan")
        return conversation

    def _warn(self, text: str) -> None:
        self._emit(Notice(text))
