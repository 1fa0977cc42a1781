"""Reads config.toml, with errors and warnings that name the key at fault."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import structs

from protocol.config.defaults import AGENTS
from protocol.config.schema import ARG_VARIABLES, PLACEHOLDER, AgentConfig, Config, decode_duration
from protocol.durations import exact_duration
from protocol.errors import GraithError

UNKNOWN_KEY = "unknown key"
MAX_CONFIG_CHARS = 1 << 20
MAX_WARNINGS = 100
MAX_PROBLEM_CHARS = 500

_Table = TypeVar("_Table")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)
_TOML_TYPE_NAMES = {"str": "string", "int": "integer", "bool": "boolean", "object": "table"}


def load_config(path: Path) -> tuple[Config, list[str]]:
    """Return the config in a file, and warnings about it. A missing file counts as empty."""
    return parse_config(read_config(path), path)


def read_config(path: Path) -> str:
    """Return a config file's text, without a BOM and with plain newlines. A missing file counts as empty."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_CHARS + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise GraithError("config", f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise GraithError("config", f"{path} is not UTF-8 text", "save it as UTF-8") from None
    if len(text) > MAX_CONFIG_CHARS:
        raise GraithError("config", f"{path} is over 1 MiB, too large for a config", "check the file's name")
    return text


def parse_config(text: str, path: Path) -> tuple[Config, list[str]]:
    """Return the config in a text, and warnings about it. `path` is only used in messages."""
    try:
        document = _parse_toml(text)
        agents = _convert(document.pop("agents", {}), dict[str, Any], "agents")
        config = _convert(document, Config, "")
        config.agents = _with_defaults(agents)
    except ValueError as error:
        raise GraithError("config", _problem(path, error)) from None
    warnings = chain(
        _unknown_keys(document, Config, ""),
        *(_unknown_keys(table, AgentConfig, f"agents.{name}.") for name, table in agents.items()),
        _unknown_names(config),
    )
    found = [_problem(path, warning) for warning in islice(warnings, MAX_WARNINGS + 1)]
    if len(found) > MAX_WARNINGS:
        cause = f"{found[0]} (and {MAX_WARNINGS} or more other problems)"
        raise GraithError("config", cause, "check that this file is a graith config")
    return config, found


def parse_table(text: str, path: Path, kind: type[_Struct]) -> _Struct:
    """Parse a small TOML document as a struct. Unlike in the config, an unknown key is an error."""
    try:
        table = _convert(document := _parse_toml(text), kind, "")
        if unknown := next(_unknown_keys(document, kind, ""), None):
            raise ValueError(unknown)
    except ValueError as error:
        raise GraithError("config", _problem(path, error)) from None
    return table


def builtin_to_json(config: Config) -> str:
    """Return the config's `builtin` and `prices` tables as JSON, to pass to a session's built-in agent.

    A sandboxed agent cannot read the config file itself.
    """
    tables = {"builtin": config.builtin, "prices": config.prices}
    return msgspec.json.encode(tables, enc_hook=exact_duration).decode()


def builtin_from_json(text: str) -> Config:
    return msgspec.json.decode(text, type=Config, dec_hook=decode_duration)


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return "did you mean X?" for the known name that is closest to a word, or "" if none is close."""
    matches = difflib.get_close_matches(word, list(known), 1, cutoff)
    return f"did you mean {matches[0]}?" if matches else ""


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))  # tomllib accepts CRLF, but not a BOM.
    except RecursionError:
        raise ValueError("its arrays or tables are nested too deeply") from None


def _problem(path: Path, problem: object) -> str:
    return f"{path}: {problem!s:.{MAX_PROBLEM_CHARS}}"


def _with_defaults(tables: dict[str, Any]) -> dict[str, AgentConfig]:
    """Return the shipped agents, overridden key by key with the user's `[agents.NAME]` tables."""
    agents = dict(AGENTS)
    for name, table in tables.items():
        given = _convert(table, AgentConfig, f"agents.{name}")
        chosen = {key: getattr(given, key) for key in table if key in AgentConfig.__struct_fields__}
        agents[name] = structs.replace(AGENTS.get(name, AgentConfig(command=name)), **chosen)
    return agents


def _convert(table: object, kind: type[_Table], prefix: str) -> _Table:
    try:
        return msgspec.convert(table, kind, dec_hook=decode_duration)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        problem = re.sub(
            r"`(\w+)(?: \| null)?`", lambda word: _TOML_TYPE_NAMES.get(word[1], word[1]), problem
        )
        key = (prefix + where.rstrip("`")).lstrip(".")
        raise ValueError(f"{key}: {problem[0].lower()}{problem[1:]}") from None


def _unknown_keys(table: dict[str, Any], kind: type[msgspec.Struct], prefix: str) -> Iterator[str]:
    known = {field.name: field.type for field in structs.fields(kind)}
    for key, value in table.items():
        if key not in known:
            yield f"{UNKNOWN_KEY} {prefix}{key}; {did_you_mean(key, known, 0)}"
            continue
        for inner in get_args(known[key]) or [known[key]]:
            if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                if get_origin(known[key]) is dict:
                    tables = [(f"{key}.{name}", each) for name, each in value.items()]
                else:
                    tables = [(key, each) for each in (value if isinstance(value, list) else [value])]
                for name, each in tables:
                    yield from _unknown_keys(each, inner, f"{prefix}{name}.")


def _unknown_names(config: Config) -> Iterator[str]:
    """Yield warnings about unknown agents and template variables, and keys that are bound twice."""
    if config.default_agent and config.default_agent not in config.agents:
        yield f"default_agent names no agent; {did_you_mean(config.default_agent, config.agents, 0)}"
    keys = list(config.keybindings.bound().values())
    yield from (
        f"keybindings gives {key!r} to several actions" for key in sorted(set(keys)) if keys.count(key) > 1
    )
    if set(PLACEHOLDER.findall(config.branch_prefix)) - {"username"}:
        yield "branch_prefix knows only {username}"
    for name, agent in config.agents.items():
        args = [*agent.args, *agent.resume_args, *agent.fork_args, *agent.model_args]
        for variable in PLACEHOLDER.findall(" ".join([*args, *(agent.prompt_args or [])])):
            if variable not in ARG_VARIABLES and (guess := did_you_mean(variable, ARG_VARIABLES, 0.75)):
                yield f"agents.{name}: {{{variable}}} is no template variable; {guess}"
