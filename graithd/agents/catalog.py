"""Which adapter an agent has."""

import os

from graithd.agents.adapter import Adapter
from graithd.agents.builtin import Builtin
from graithd.agents.clis.claude import Claude
from graithd.agents.clis.codex import Codex
from graithd.agents.clis.gemini import Gemini
from graithd.agents.clis.opencode import OpenCode
from protocol.config.defaults import BUILTIN
from protocol.config.schema import Agent

_ADAPTERS = {adapter.name: adapter for adapter in (Claude(), Codex(), OpenCode(), Gemini())}
_BUILTIN = Builtin()


def adapter_for(name: str, agent: Agent) -> Adapter | None:
    """By its `adapter` key, else by its program's name, else by its own."""
    if agent.command == BUILTIN:
        return _BUILTIN
    if agent.adapter:
        return _ADAPTERS.get(agent.adapter)
    return _ADAPTERS.get(os.path.basename(agent.command)) or _ADAPTERS.get(name)
