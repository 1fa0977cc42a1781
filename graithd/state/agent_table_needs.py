"""Finds the files and variables that an `[agents.NAME]` table names, which its agent needs in a sandbox."""

import os
from itertools import pairwise
from pathlib import Path

from graithd.state.command_needs import CommandNeeds
from protocol.config.defaults import BUILTIN
from protocol.config.schema import AgentConfig

_SHELLS = "sh", "bash", "dash", "zsh", "fish"
_MAX_SHEBANG_BYTES = 256


def add_table_needs(needs: CommandNeeds, config_file: Path, agent: AgentConfig, program: str) -> None:
    """Add an agent's program, the files that its arguments and variables name, and each one's interpreter.

    An argument counts only if it is a file's whole path, or a shell's script. Any other may be a prompt or
    a rule that names a path in order to keep the agent away from it.
    """
    lists = agent.args, agent.resume_args, agent.fork_args, agent.model_args, agent.prompt_args or []
    values = [arg.partition("=")[2] if arg.startswith("-") else arg for args in lists for arg in args]
    values += agent.env.values()
    # Any other program's folder is granted already. A virtualenv's python is a link that leads out of it.
    if agent.command != BUILTIN and (Path(program).parent.parent / "pyvenv.cfg").is_file():
        values.append(program)
    files = [value for value in dict.fromkeys(values) if os.path.isabs(value) and os.path.isfile(value)]
    needs.add_commands(config_file, files)
    for file in map(Path, filter(None, [program, *files])):
        needs.add_commands(file, _shebang_of(file))
    if os.path.basename(program) in _SHELLS:
        for args in lists:
            scripts = [arg for flag, arg in pairwise(args) if flag in ("-c", "-lc", "-ec")]
            needs.add_commands(config_file, scripts)


def _shebang_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            line = stream.readline(_MAX_SHEBANG_BYTES)
    except OSError:
        return ""
    return os.fsdecode(line[2:]).strip() if line.startswith(b"#!") and b"\0" not in line else ""
