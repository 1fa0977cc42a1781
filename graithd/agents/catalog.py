"""Finds the adapter for a configured agent."""

import os

from graithd.agents.adapter import Adapter
from graithd.agents.builtin import BuiltinAdapter
from graithd.agents.clis import load_adapters
from graithd.agents.export import check_exported
from protocol.config.defaults import BUILTIN
from protocol.config.schema import AgentConfig

_CLI_ADAPTERS = load_adapters()
check_exported(_CLI_ADAPTERS)
ADAPTERS = _CLI_ADAPTERS | {BUILTIN: BuiltinAdapter()}


def adapter_for(name: str, agent: AgentConfig) -> Adapter | None:
    """Return an agent's adapter, chosen by its `adapter` key, else its program's name, else its own name."""
    if agent.command == BUILTIN:
        return ADAPTERS[BUILTIN]
    if agent.adapter:
        return _CLI_ADAPTERS.get(agent.adapter)
    return _CLI_ADAPTERS.get(os.path.basename(agent.command)) or _CLI_ADAPTERS.get(name)
