"""Changes config.toml, and keeps its comments, its line ends, its mode and any link that leads to it."""

import codecs
import contextlib
import os
import shutil
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from protocol.config.document import dotted
from protocol.config.load import parse_config, read_config
from protocol.errors import GraithError


def split_key(key: str) -> tuple[str, ...]:
    """As TOML has it: a part with a dot or a slash goes in quotes."""
    path: tuple[str, ...] = ()
    try:
        table: Any = tomllib.loads(f"{key} = 0")
        while isinstance(table, dict):
            [(name, table)] = table.items()
            path += (name,)
    except ValueError:
        raise GraithError("usage", f"{key!r} is not a key", """write it as a.b, or 'a."b/c".d'""") from None
    return path


def set_key(path: Path, key: tuple[str, ...], text: str) -> None:
    """`text` is a TOML value, or a string that needs no quotes. A change that would not load is not made."""
    before, errors = _warnings(read_config(path), path), list[GraithError]()
    for value in _readings(text):
        with _parsed(path) as document:
            table: Any = document
            for name in key[:-1]:
                table = table.setdefault(
                    name, {} if _is_inline(table) else tomlkit.table(name != key[-2] or None)
                )
            table[key[-1]] = value
        try:
            new = [each for each in parse_config(document.as_string(), path)[1] if each not in before]
        except GraithError as error:
            errors.append(error)
            continue
        if unknown := next((each for each in new if "unknown key" in each), None):
            raise GraithError("config", unknown.removeprefix(f"{path}: "))
        return write(path, document.as_string())
    raise GraithError("config", errors[0].message.removeprefix(f"{path}: "), "nothing was changed")


def unset_key(path: Path, key: tuple[str, ...]) -> None:
    with _parsed(path) as document:
        table: Any = document
        for name in key[:-1]:
            table = table.get(name, {})
        if not isinstance(table, dict) or key[-1] not in table:
            raise GraithError("not_found", f"{path} does not set {dotted(*key)}")
        del table[key[-1]]
    write(path, document.as_string())


def back_up(path: Path) -> Path:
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
    text = "\ufeff" * old.startswith(codecs.BOM_UTF8) + (
        text.replace("\n", "\r\n") if b"\r\n" in old else text
    )
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(target, draft) if target.exists() else draft.chmod(0o600)
        draft.replace(target)


@contextlib.contextmanager
def _parsed(path: Path) -> Iterator[tomlkit.TOMLDocument]:
    try:
        yield tomlkit.parse(read_config(path))
    except TOMLKitError as error:
        raise GraithError("config", f"{path}: {error}", "`gr config edit` opens it") from None
    except (TypeError, AttributeError):
        raise GraithError("config", "a part of that key is a value, and not a table") from None


def _is_inline(table: object) -> bool:
    return isinstance(table, tomlkit.items.InlineTable)


def _readings(text: str) -> Iterator[object]:
    if not text.isprintable() and text.encode(errors="replace").decode() != text:
        raise GraithError("invalid", "the value is not UTF-8 text")
    with contextlib.suppress(TOMLKitError):
        yield tomlkit.value(text)
    yield text


def _warnings(text: str, path: Path) -> list[str]:
    try:
        return parse_config(text, path)[1]
    except GraithError:  # The change may be the one that mends it.
        return []
