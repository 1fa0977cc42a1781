"""The agents that ship with graith. A user's `[agents.NAME]` table overrides these key by key."""

import msgspec

from protocol import agent_clis
from protocol.config.schema import AgentConfig, decode_duration

SHELL = "shell"
BUILTIN = "builtin"  # As an agent's `command`, this name stands for `gr agent`.

# The first of these CLIs that is installed is the default agent.
AGENTS = {
    # A CLI that has an adapter declares its defaults there, in `graithd/agents/clis`.
    **msgspec.convert(agent_clis.DEFAULTS, dict[str, AgentConfig], dec_hook=decode_duration),
    "cursor": AgentConfig(command="agent", resume_args=["resume"]),
    "agy": AgentConfig(command="agy", resume_args=["--conversation", "{agent_session_id}"]),
    BUILTIN: AgentConfig(command=BUILTIN, model_args=["--model", "{model}"], prompt_args=["--", "{prompt}"]),
    SHELL: AgentConfig(command="$SHELL"),
}
