"""Lists the config's keys with their descriptions, for the manual and for a new config file."""

import ast
import functools
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec
from msgspec import structs

from protocol.config import schema
from protocol.durations import exact_duration


class KeyReference(NamedTuple):
    name: str
    default: str  # This is written as TOML, and is empty if the key has no default.
    meaning: str
    choices: list[str]


def sections(
    kind: type[msgspec.Struct] = schema.Config, table: str = ""
) -> Iterator[tuple[str, list[KeyReference]]]:
    """Yield the name and the keys of a config table, and then of each table nested in it.

    In a name such as `agents.NAME`, NAME stands for what the user picks. Raises ValueError for a key that has
    no description in the schema.
    """
    descriptions = _descriptions().get(kind.__name__, {})
    keys, subtables = [], []
    for field in structs.fields(kind):
        name = f"{table}.{field.name}".lstrip(".")
        if field.name in descriptions:
            keys.append(_key_reference(field, descriptions[field.name]))
        elif inner := _table_type(field):
            subtables.append((inner, f"{name}.NAME" if get_origin(field.type) is dict else name))
        else:
            raise ValueError(f"the config key {name} has no description: add a string below its field")
    yield table, keys
    for inner, name in subtables:
        yield from sections(inner, name)


def template() -> str:
    """Return the text of a new config file, in which every key is commented out with its default."""
    lines = ["# graith's config, with its defaults. To change one, uncomment it and its table's name."]
    for table, keys in sections():
        if "NAME" not in table:
            lines += ["", f"# [{table}]"] if table else [""]
            for key in keys:
                setting = f"# {key.name} = {key.default}" if key.default else f"# # {key.name} is not set"
                lines.append(f"{setting:38} # {key.meaning}")
    return "\n".join(lines) + "\n"


@functools.cache
def _descriptions() -> dict[str, dict[str, str]]:
    """Return the description of each config key, by class and field name.

    A description is the string below the key's field in `schema.py`. Python discards such strings, so they
    cost a command nothing, and have to be read from the source.
    """
    found: dict[str, dict[str, str]] = {}
    for node in ast.parse(Path(schema.__file__).read_bytes()).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found.setdefault(node.name, {})[name] = " ".join(text.split()).removesuffix(".")
    return found


def _table_type(field: structs.FieldInfo) -> type[msgspec.Struct] | None:
    for inner in get_args(field.type) or [field.type]:
        if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
            return inner
    return None


def _key_reference(field: structs.FieldInfo, meaning: str) -> KeyReference:
    default: Any = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if default in (None, msgspec.NODEFAULT) or isinstance(default, msgspec.Struct):
        written = ""
    else:
        written = json.dumps(exact_duration(default) if isinstance(default, schema.Duration) else default)
    choices = [*filter(None, get_args(field.type))] if get_origin(field.type) is Literal else []
    return KeyReference(field.name, written, meaning, choices)
