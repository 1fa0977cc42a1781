"""Edits config.toml while keeping its comments, line endings and mode, and any symlink to it."""

import codecs
import contextlib
import os
import re
import tempfile
import time
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Item

from protocol.config.document import Table, dotted, flattened
from protocol.config.load import UNKNOWN_KEY, parse_config, read_config
from protocol.errors import GraithError
from protocol.files import write_atomically


def split_key(key: str) -> tuple[str, ...]:
    """Split a dotted TOML key into its parts. A part that holds a dot or a slash must be in quotes."""
    path: tuple[str, ...] = ()
    try:
        table: Any = tomllib.loads(f"{key} = 0")
        while isinstance(table, dict):
            [(name, table)] = table.items()
            path += (name,)
    except ValueError:
        raise GraithError("usage", f"{key!r} is not a key", """write it as a.b, or 'a."b/c".d'""") from None
    return path


def with_key(path: Path, key: tuple[str, ...], text: str) -> str:
    """Return the config file's text with `key` set, without writing it.

    `text` is a TOML value, or else a string without quotes. An invalid key or value is an error.
    """
    old, problems = read_config(path), []
    for value in _possible_values(text):
        wanted = _parsed(old, path)
        _parent(wanted, key)[key[-1]] = value.unwrap()
        new = _first_matching(wanted, _candidate_edits(old, key, value), key)
        if not (problem := _new_problem(old, new, key, path)):
            return new
        problems.append(problem)
    hints = {
        "expected array": """write it as '["a", "b"]'""",
        "missing required": "set the table: '{a = 1, b = 2}'",
    }
    raise GraithError("config", problems[0], next((hints[x] for x in hints if x in problems[0]), ""))


def without_key(path: Path, key: tuple[str, ...]) -> str:
    """Return the config file's text with `key`, which may be a table, removed. Nothing is written."""
    wanted = _parsed(old := read_config(path), path)
    if _parent(wanted, key).pop(key[-1], None) is None:
        raise GraithError("not_found", f"{path} does not set {dotted(*key)}")
    document = tomlkit.parse(old)
    del _parent(document, key)[key[-1]]
    new = _first_matching(wanted, [document.as_string()], key)
    if problem := _new_problem(old, new, key, path):
        raise GraithError("config", problem, "nothing was changed")
    return new


def drops_comments(old: str, new: str) -> bool:
    """Whether the config text `new` lacks a comment that `old` has, as after a table is removed."""
    return any(comment not in new for comment in re.findall(r"(?:^|\s)#(?! ?\[)(.+)", old))


def _candidate_edits(text: str, key: tuple[str, ...], value: Item) -> Iterator[str]:
    """Yield versions of the config file's `text` that may set `key` to `value`, the neatest first.

    Which of them is correct depends on how the file is laid out, so the caller has to check each.
    """
    text += "\n" if text and not text.endswith("\n") else ""

    def under(header: re.Match[str], depth: int) -> str:
        line = f"{dotted(*key[depth:])} = {value.as_string()}"
        return f"{text[: header.start()]}{header[1]}\n{line}\n{text[header.end() :]}"

    def headers(depth: int, before: str = "") -> Iterator[re.Match[str]]:
        return re.finditer(rf"^{before}(\[{re.escape(dotted(*key[:depth]))}\].*)\n", text, re.M)

    if (parent := len(key) - 1) > 0:
        yield from (under(header, parent) for header in [*headers(parent), *headers(parent, "# ")])
        yield f"{text}\n[{dotted(*key[:-1])}]\n{dotted(key[-1])} = {value.as_string()}\n".lstrip("\n")
    yield from (under(header, depth) for depth in range(parent - 1, 0, -1) for header in headers(depth))
    top = re.match(r"(?:#.*\n)+\n|", text)
    yield f"{top[0] if top else ''}{dotted(*key)} = {value.as_string()}\n{text[top.end() if top else 0 :]}"
    # tomlkit handles a key that is already set, and one in an inline table.
    with contextlib.suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        _parent(document, key)[key[-1]] = value
        yield document.as_string()


def _first_matching(wanted: Table, texts: Iterable[str], key: tuple[str, ...]) -> str:
    """Return the first of `texts` that parses as TOML to exactly `wanted`, or raise an error.

    This rejects an edit of `key` that would also move another key into a different table.
    """
    for text in texts:
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if flattened(tomllib.loads(text)) == flattened(wanted):
                return text
    raise GraithError(
        "config", f"{dotted(*key)} cannot be changed as the file is written", "use `gr config edit`"
    )


def _parent(table: Any, key: tuple[str, ...]) -> Any:
    for depth, name in enumerate(key[:-1], 1):
        if not isinstance(table := table.setdefault(name, {}), dict):
            raise GraithError("config", f"{dotted(*key[:depth])} is a value, and not a table")
    return table


def _parsed(text: str, path: Path) -> Table:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise GraithError("config", f"{path}: {error}", "`gr config edit` opens it") from None


def _possible_values(text: str) -> Iterator[Item]:
    """Yield `text` as a TOML value if it is one, and then as a plain string."""
    if text.encode(errors="replace").decode() != text:
        raise GraithError("invalid", "the value is not UTF-8 text")
    with contextlib.suppress(TOMLKitError):
        yield tomlkit.value(text)
    yield tomlkit.string(text)


def _new_problem(old: str, new: str, key: tuple[str, ...], path: Path) -> str:
    """Return the problem that changing `key` has caused in the config, or "" if there is none.

    A file that was already broken may stay broken elsewhere. Otherwise two faults could not be fixed one at a
    time.
    """

    def problems(text: str) -> tuple[list[str], bool]:
        try:
            return [each for each in parse_config(text, path)[1] if UNKNOWN_KEY in each], False
        except GraithError as error:
            return [error.message], True

    (before, was_broken), (after, _) = problems(old), problems(new)
    own = [each for each in after if (key[-1] in each if was_broken else each not in before)]
    return own[0].removeprefix(f"{path}: ") if own else ""


def back_up(path: Path) -> Path:
    """Copy the file to a new, dated `.bak` file beside it, and return the copy's path."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    fd, name = tempfile.mkstemp(prefix=f"{path.name}.{stamp}-", suffix=".bak", dir=path.parent)
    with open(fd, "wb") as backup:
        backup.write(path.read_bytes())
        backup.flush()
        os.fsync(fd)
    return Path(name)


def write(path: Path, text: str) -> None:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    old = target.read_bytes() if target.exists() else b""
    if b"\r\n" in old:
        text = text.replace("\n", "\r\n")
    if old.startswith(codecs.BOM_UTF8):
        text = f"\ufeff{text}"
    write_atomically(target, text.encode(), keep_mode=True)
