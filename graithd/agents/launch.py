"""From an agent's config to its command line."""

import os
import pwd
import shutil
from typing import NamedTuple

from protocol.config.defaults import AGENTS, SHELL
from protocol.config.load import nearest
from protocol.config.schema import Agent, Config, expand
from protocol.errors import GraithError
from protocol.messages.sessions import MAX_PROMPT

_SHELLS = {"sh", "bash", "zsh", "fish", "dash", "ksh", "csh", "tcsh", "nu", "$SHELL"}


class LaunchSpec(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def default_agent(config: Config, env: dict[str, str]) -> tuple[str, str]:
    """The agent to use when none is named, and a line to say so if graith made the choice."""
    if config.default_agent:
        return config.default_agent, ""
    for name in AGENTS:
        if name != SHELL and _locate(config.agents[name], env):
            return name, f"Using {name}, the first agent CLI found. Set default_agent to choose another."
    return SHELL, "No agent CLI was found, so this session runs your shell."


def launch_spec(
    config: Config, name: str, values: dict[str, str], env: dict[str, str], resume: bool = False
) -> LaunchSpec:
    """`values` are the template variables. Refuses a model or a prompt that the agent cannot take."""
    agent = config.agents.get(name)
    if not agent:
        hint = nearest(name, config.agents) or f"choose from {', '.join(config.agents)}"
        raise GraithError("unknown_agent", f"there is no agent {name!r}", hint)
    if (config.sandbox.enabled or agent.sandbox.enabled) and not agent.sandbox.disabled:
        hint = "set sandbox.enabled = false to run agents unconfined"
        raise GraithError("sandbox", "the config asks for a sandbox, and this version has none", hint)
    program = _locate(agent, env)
    if not program:
        hint = f"install it, or set agents.{name}.command"
        raise GraithError("agent_missing", f"{name} runs {agent.command!r}, which is not on your PATH", hint)
    args = agent.resume_args if resume and agent.resume_args else agent.args
    if values["model"] and not _mentions(args, "model"):
        if not agent.model_args and not resume:
            raise _cannot_take(name, "model")
        args = args + agent.model_args
    if values["prompt"] and not _mentions(args, "prompt"):
        args = args + _prompt_args(name, agent, values["prompt"])
    argv = [program, *(expand(arg, values) for arg in args)]
    if len(values["prompt"].encode()) > MAX_PROMPT:
        hint = "save it in a file, and tell the agent to read that"
        raise GraithError("too_large", f"the prompt is over the limit of {MAX_PROMPT} bytes", hint)
    if any("\0" in arg for arg in argv):
        raise GraithError("invalid", "a prompt, model or argument cannot hold a NUL character")
    return LaunchSpec(argv, agent.env)


def _prompt_args(name: str, agent: Agent, prompt: str) -> list[str]:
    args = agent.prompt_args
    if args is None:
        # Nearly every agent takes its prompt last. A shell would take it for a script's name.
        args = [] if os.path.basename(agent.command) in _SHELLS and "-c" not in agent.args else ["{prompt}"]
    if not args:
        raise _cannot_take(name, "prompt")
    if args[0] == "{prompt}" and prompt.startswith("-"):
        hint = f'reword it, or set agents.{name}.prompt_args = ["--", "{{prompt}}"]'
        raise GraithError("invalid", f"{name} would take a prompt that begins with - for an option", hint)
    return args


def _cannot_take(name: str, what: str) -> GraithError:
    return GraithError(
        "invalid", f"{name} takes no {what}", f"leave it out, or set agents.{name}.{what}_args"
    )


def _mentions(args: list[str], variable: str) -> bool:
    return any(f"{{{variable}}}" in arg for arg in args)


def _locate(agent: Agent, env: dict[str, str]) -> str | None:
    env = env | agent.env
    command = os.path.expanduser(agent.command)
    if command == "$SHELL":
        command = env.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    found = shutil.which(command, path=env.get("PATH", os.defpath))
    return found and os.path.abspath(found)
