"""Writes `protocol/agent_clis.py` from the adapters: `python -m graithd.agents.export`.

`gr`, the config and the sandbox need a few facts about each agent CLI, and may not import the adapters. They
read the facts from that module, which holds only literals and so costs next to nothing to import.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graithd.agents.adapter import Adapter, LaunchContext
from graithd.agents.clis import load_adapters
from protocol import agent_clis
from protocol.config.document import as_table
from protocol.config.schema import AgentConfig

_COMMAND = "python -m graithd.agents.export"
_HEADER = f'''\
"""The facts about each agent CLI that are needed outside `graithd/agents`.

`{_COMMAND}` writes this file from the adapters in `graithd/agents/clis`. Do not edit it.
"""

# fmt: off
# ruff: noqa: E501
'''
_COMMENTS = {
    "DEFAULTS": "The default `[agents.NAME]` table of each CLI, in order of preference.",
    "COMMAND_MARKERS": "The variables that show that an agent CLI ran a command.",
    "OTHER_MARKERS": "Other variables of a running CLI, which a new session must not inherit.",
    "PROTECTED_FOLDERS": "The folders that a CLI takes settings, hooks or programs from: "
    "(variable, default, subpath, writable).",
    "LOGIN_FILES": "The files below the home that hold a CLI's login.",
}
_IMAGINARY_HOME = "/nonexistent"


def check_exported(adapters: dict[str, Adapter]) -> None:
    """Raise an error if `protocol/agent_clis.py` differs from what the adapters declare.

    The sandbox takes its protected folders from that file, so no agent may start while it is out of date.
    """
    for name, table in _tables(adapters).items():
        if json.dumps(getattr(agent_clis, name)) != json.dumps(table):
            raise RuntimeError(f"{name} in protocol/agent_clis.py is out of date: run `{_COMMAND}`")


def check_declarations(adapter: Adapter) -> None:
    """Raise an error if an adapter has a bad detection rule, or leaves a folder of its CLI unprotected."""
    adapter.parsed_rules()
    if not adapter.protected_folders:
        raise TypeError(f"the adapter {adapter.name} has no protected_folders: list its CLI's config folders")
    context = LaunchContext(_IMAGINARY_HOME, _IMAGINARY_HOME, {"HOME": _IMAGINARY_HOME})
    protected = [
        context.folder(each.variable, each.default) / each.subpath for each in adapter.protected_folders
    ]
    home = adapter.home(context, None)
    logins = {file.source for file in home.copies.values() if file.is_login}
    for name in adapter.login_files:
        if f"{_IMAGINARY_HOME}/{name}" not in logins:
            raise TypeError(f"the adapter {adapter.name} does not share ~/{name}: add it to home()'s copies")
    for target in [*home.links.values(), *(Path(file.source) for file in home.copies.values())]:
        if not any(map(target.is_relative_to, protected)):
            path = str(target).replace(_IMAGINARY_HOME, "~")
            raise TypeError(
                f"the adapter {adapter.name} links to {path}: add its folder to protected_folders"
            )


def module_source(adapters: dict[str, Adapter]) -> str:
    """Return the text that `protocol/agent_clis.py` should have."""
    lines = [_HEADER]
    for name, table in _tables(adapters).items():
        lines.append(f"# {_COMMENTS[name]}")
        if isinstance(table, dict):
            lines += [f"{name} = {{", *_dict_lines(table, "    "), "}\n"]
        else:
            lines += [f"{name} = (", *(f"    {item!r}," for item in table), ")\n"]
    return "\n".join(lines)


def _dict_lines(table: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (f"{indent}{key!r}: {{", *_dict_lines(value, indent + "    "), f"{indent}}},")
        else:
            yield f"{indent}{key!r}: {value!r},"


def _tables(adapters: dict[str, Adapter]) -> dict[str, Any]:
    every = adapters.values()
    return {
        "DEFAULTS": {adapter.name: _keys_set_in(adapter.defaults) for adapter in every},
        "COMMAND_MARKERS": [name for adapter in every for name in adapter.command_markers],
        "OTHER_MARKERS": [name for adapter in every for name in adapter.other_markers],
        "PROTECTED_FOLDERS": [tuple(folder) for adapter in every for folder in adapter.protected_folders],
        "LOGIN_FILES": [path for adapter in every for path in adapter.login_files],
    }


def _keys_set_in(agent: AgentConfig) -> dict[str, Any]:
    unset = as_table(AgentConfig())
    return {key: value for key, value in as_table(agent).items() if value != unset.get(key)}


def main() -> None:
    adapters = load_adapters()
    for adapter in adapters.values():
        check_declarations(adapter)
    Path(agent_clis.__file__).write_text(module_source(adapters), "utf-8")


if __name__ == "__main__":
    main()
