"""Chooses an agent, checks that it can be launched, and builds its arguments from its config."""

import os
import pwd
import shutil
import sys
from typing import Literal

from msgspec.structs import replace

from graithd.agents.adapter import without_options
from graithd.agents.catalog import adapter_for
from protocol.config.defaults import AGENTS, BUILTIN, SHELL
from protocol.config.load import did_you_mean
from protocol.config.schema import AgentConfig, Config, expand
from protocol.errors import GraithError
from protocol.messages.sessions import MAX_PROMPT

_SHELLS = {"sh", "bash", "zsh", "fish", "dash", "ksh", "csh", "tcsh", "nu", "$SHELL"}
_PROMPT_LAST = ["--", "{prompt}"]

LaunchMode = Literal["begin", "resume", "fork"]


def default_agent(config: Config, env: dict[str, str]) -> tuple[str, str]:
    """Return the agent to use when none is named, and a notice for the user if graith chose it."""
    if config.default_agent:
        return config.default_agent, ""
    for name in AGENTS:
        if name not in (BUILTIN, SHELL) and _find_program(config.agents[name], env):
            return name, f"Using {name}, the first agent CLI found. Set default_agent to choose another."
    return BUILTIN, "No agent CLI was found, so this session runs the built-in agent."


def installed_agents(config: Config, env: dict[str, str]) -> list[str]:
    """Return the names of the agents whose programs are installed, with the default agent first."""
    found = (name for name, agent in config.agents.items() if _find_program(agent, env))
    return list(dict.fromkeys([default_agent(config, env)[0], *found]))


def is_shell(agent: AgentConfig) -> bool:
    """Whether the agent is an interactive shell, which would run a typed line as a command."""
    return os.path.basename(agent.command) in _SHELLS and "-c" not in agent.args


def check_launch(config: Config, name: str, model: str, prompt: str, env: dict[str, str]) -> str:
    """Return the path of an agent's program, or raise if it is missing or cannot take the model or prompt."""
    agent = config.agents.get(name)
    if not agent:
        hint = did_you_mean(name, config.agents) or f"choose from {', '.join(config.agents)}"
        raise GraithError("unknown_agent", f"there is no agent {name!r}", hint)
    program = _find_program(agent, env)
    if not program:
        hint = f"install it, or set agents.{name}.command"
        raise GraithError("agent_missing", f"{name} runs {agent.command!r}, which is not on your PATH", hint)
    if model and not (_mentions(agent.args, "model") or _with_defaults(name, agent).model_args):
        raise _cannot_take(name, "model")
    if model.startswith("-"):
        raise GraithError("invalid", f"{name} would take the model {model[:80]!r} for an option")
    if prompt and not _mentions(agent.args, "prompt"):
        _prompt_args(name, _with_defaults(name, agent), prompt)
    if len(prompt.encode()) > MAX_PROMPT:
        hint = "save it in a file, and tell the agent to read that"
        raise GraithError("too_large", f"the prompt is over the limit of {MAX_PROMPT} bytes", hint)
    if "\0" in "".join([model, prompt, *agent.args]):
        raise GraithError("invalid", "a prompt, model or argument cannot hold a NUL character")
    return program


def agent_arguments(
    name: str,
    agent: AgentConfig,
    mode: LaunchMode,
    values: dict[str, str],
    added: list[str],
    unattended: bool = False,
) -> list[str]:
    """Return an agent's arguments: the configured ones, then `added`, then those for the prompt.

    `values` fills in templates such as `{model}`. With `unattended`, the adapter's arguments that turn
    permission prompts off replace the user's permission options.
    """
    agent = _with_defaults(name, agent)
    choices = {"begin": [], "resume": [agent.resume_args], "fork": [agent.fork_args, agent.resume_args]}[mode]
    choices = [*choices, agent.args]
    if adapter := adapter_for(name, agent):
        # The adapter supplies the conversation options. If `resume_args` holds nothing else, it becomes empty
        # here, and `args` applies to a restart too.
        choices = [without_options(args, adapter.conversation_options) for args in choices]
    args = next(filter(None, choices), [])
    if adapter and adapter.defaults.prompt_args == _PROMPT_LAST:
        args = [arg for arg in args if arg not in _PROMPT_LAST]  # These must come after `added`.
    if values["model"] and not _mentions(args, "model"):
        args = _without_model(args) + agent.model_args if adapter else args + agent.model_args
    last = (
        _prompt_args(name, agent, values["prompt"])
        if values["prompt"] and not _mentions(args, "prompt")
        else []
    )
    if adapter and not values["model"] and _mentions(args, "model"):
        args = _without_model(args)  # The CLIs refuse an empty model.
    if adapter and unattended:
        args = [*adapter.unattended_args, *without_options(args, adapter.permission_options)]
    first = adapter.leading_args if adapter else ()
    return [*first, *(expand(arg, values) for arg in args), *added, *(expand(arg, values) for arg in last)]


def _without_model(args: list[str]) -> list[str]:
    return without_options(args, {"-m": True, "--model": True})


def _with_defaults(name: str, agent: AgentConfig) -> AgentConfig:
    """Fill in an agent's missing `model_args` and `prompt_args` from the defaults of its adapter."""
    if not (adapter := adapter_for(name, agent)):
        return agent
    shipped = adapter.defaults
    prompt_args = shipped.prompt_args if agent.prompt_args is None else agent.prompt_args
    return replace(agent, model_args=agent.model_args or shipped.model_args, prompt_args=prompt_args)


def _prompt_args(name: str, agent: AgentConfig, prompt: str) -> list[str]:
    args = agent.prompt_args
    if args is None:
        # Nearly every agent takes its prompt last. A shell would take it for a script's name.
        args = [] if is_shell(agent) else ["{prompt}"]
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


def _find_program(agent: AgentConfig, env: dict[str, str]) -> str | None:
    if agent.command == BUILTIN:
        return sys.executable
    env = env | agent.env
    command = os.path.expanduser(agent.command)
    if command == "$SHELL":
        command = env.get("SHELL") or pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    found = shutil.which(command, path=env.get("PATH", os.defpath))
    return found and os.path.abspath(found)
