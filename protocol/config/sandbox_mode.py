"""Reads from the config whether an agent is to be sandboxed, and what happens if it cannot be."""

from typing import Literal

from protocol.config.defaults import SHELL
from protocol.config.schema import Config
from protocol.errors import GraithError

# required: a session that cannot be sandboxed is refused.
# default: it runs without a sandbox, and says why.
# exempt: it gets a sandbox only where going without would be a way out of another session's.
# off: the person has turned the sandbox off.
SandboxMode = Literal["required", "default", "exempt", "off"]


def sandbox_mode(config: Config, agent: str) -> SandboxMode:
    common, own = config.sandbox, config.agents[agent].sandbox
    if own.disabled:
        return "off"
    if own.enabled or (common.enabled and not common.disabled):
        return "required"
    if False in (own.enabled, common.enabled):
        return "off"
    if limit_on(config, agent):
        return "required"
    if common.disabled:
        return "off"
    return "exempt" if agent == SHELL else "default"


def check_limits_hold(config: Config, agent: str) -> None:
    """Refuse a config that sets a limit on an agent and turns off the sandbox that would enforce it."""
    if sandbox_mode(config, agent) == "off" and (limit := limit_on(config, agent)):
        cause = f"{limit} cannot hold, since sandbox.enabled is false"
        raise GraithError("sandbox", cause, "remove one of the two with `gr config edit`")


def limit_on(config: Config, agent: str) -> str | None:
    """Return the config key of a limit that only a sandbox can enforce on an agent, or None if none is set.

    The agent `shell` is exempt from those in `[sandbox]`.
    """
    own, is_exempt = config.agents[agent].sandbox, config.sandbox.disabled or agent == SHELL
    key = own.limit_key or (None if is_exempt else config.sandbox.limit_key)
    return f"sandbox.{key}" if key and not own.disabled else None
