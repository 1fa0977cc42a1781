"""Converts a config to the tables and dotted keys that a user sees, and hides its secrets."""

import json
import re
from typing import Any

import msgspec

from protocol.durations import exact_duration

HIDDEN = "<hidden>"

Table = dict[str, Any]

_SECRET_NAME = re.compile(
    r"key|token(?!s)|secret|pass|pwd|(?<![a-z])pat\b|auth(?!or\b|or_)|credential|cookie|bearer", re.IGNORECASE
)
_LIKE_A_KEY = re.compile(r"(?<![\w/.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]*\w{16}[\w-]*", re.ASCII)
_IN_A_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=\?)\w+=[^\s\"']+")
_AFTER_A_NAME = re.compile(rf"(?P<name>(?:{_SECRET_NAME.pattern})[\w-]*[=:]\s*).+", re.IGNORECASE | re.S)


def as_table(struct: msgspec.Struct) -> Table:
    """Return a config struct as plain tables. Keys that are None are left out, since TOML has no null."""

    def without_nulls(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_nulls(each) for key, each in value.items() if each is not None}
        return [*map(without_nulls, value)] if isinstance(value, list) else value

    return dict(without_nulls(msgspec.to_builtins(struct, enc_hook=exact_duration)))


def flattened(table: Table, path: tuple[str, ...] = ()) -> Table:
    """Return the values of nested tables by their dotted keys."""
    flat: Table = {}
    for key, value in table.items():
        flat |= flattened(value, (*path, key)) if isinstance(value, dict) else {dotted(*path, key): value}
    return flat


def dotted(*path: str) -> str:
    """Join the parts of a key with dots, quoting those that TOML would need quoted."""
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key) for key in path)


def without_secrets(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Return a config value with its secrets replaced by a placeholder.

    A secret is recognised by a name such as `token`, or by looking like an API key or a URL's password. Any
    other secret gets through.
    """
    if isinstance(value, dict):
        return {key: without_secrets(each, (*path, key)) for key, each in value.items()}
    if isinstance(value, list):
        flags = [re.fullmatch(r"-[\w-]+", str(each)) and _SECRET_NAME.search(each) for each in ["", *value]]
        return [
            HIDDEN if flag else without_secrets(each, path) for flag, each in zip(flags, value, strict=False)
        ]
    if not (isinstance(value, str) and value):
        return value
    # A webhook's address, or a notification topic's name, is itself the secret that guards it.
    is_webhook = path == ("notifications", "command") and re.search(r"://|\w\.\w+/|curl|wget", value)
    if is_webhook or (path[:1] + path[2:3] == ("agents", "env") and _SECRET_NAME.search(path[-1])):
        return HIDDEN
    return _AFTER_A_NAME.sub(rf"\g<name>{HIDDEN}", _IN_A_URL.sub(HIDDEN, _LIKE_A_KEY.sub(HIDDEN, value)))
