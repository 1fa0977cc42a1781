"""Adds to and removes from the lists of the config's `[sandbox]` table, keeping the file's comments."""

import os
from typing import Any

import tomlkit
from tomlkit.items import Array

from gr.commands.shared.config_file import back_up, drops_comments, split_key, with_key, write
from gr.commands.shared.invocation import Invocation
from protocol.config.load import read_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sandbox import CONFIG_KEYS, AllowanceKind, ScopedAllowance
from protocol.paths import tilde


def add_to_config(invocation: Invocation, allowance: ScopedAllowance) -> None:
    entries = _entries(invocation, allowance.kind)
    if any(_names(entry, allowance.target) for entry in entries):
        return
    if allowance.kind == "write":  # A path that is in both lists is refused.
        _remove(invocation, "read", allowance.target)
    entries.append(tilde(allowance.target))
    _save(invocation, allowance.kind, entries)


def remove_from_config(invocation: Invocation, target: str) -> list[ScopedAllowance]:
    """Remove a path or a host from the lists of `[sandbox]` in the config file, and return what went.

    Removing the last allowed host is refused, since an empty list allows every host.
    """
    return [each for kind in CONFIG_KEYS for each in _remove(invocation, kind, target)]


def _remove(invocation: Invocation, kind: AllowanceKind, target: str) -> list[ScopedAllowance]:
    entries = _entries(invocation, kind)
    if not (found := [index for index, entry in enumerate(entries) if _names(entry, target)]):
        return []
    if kind == "host" and len(found) == len(entries):
        cause = f"{target} is the last host in {CONFIG_KEYS[kind]}, and an empty list allows every host"
        raise GraithError("sandbox", cause, "replace the list with `block = true` in `gr config edit`")
    for index in reversed(found):
        del entries[index]
    _save(invocation, kind, entries)
    return [ScopedAllowance(kind, target, "config", CONFIG_KEYS[kind])]


def _names(entry: str, target: str) -> bool:
    """Whether an entry of a `[sandbox]` list stands for `target`, which is a full path or a host."""
    if not os.path.isabs(target):
        return entry.lower() == target
    return os.path.realpath(os.path.expanduser(entry)) == os.path.realpath(target)


def _entries(invocation: Invocation, kind: AllowanceKind) -> Array:
    found: Any = tomlkit.parse(read_config(invocation.connector.config_path))
    for name in split_key(CONFIG_KEYS[kind]):
        found = found.get(name, {})
    return found if isinstance(found, Array) else tomlkit.array()


def _save(invocation: Invocation, kind: AllowanceKind, entries: Array) -> None:
    file = invocation.connector.config_path
    text = with_key(file, split_key(CONFIG_KEYS[kind]), entries.as_string())
    if drops_comments(read_config(file), text):
        invocation.notice(Notice(f"A comment went with it. The old file is {tilde(back_up(file))}.", "info"))
    write(file, text)
