"""Finds the package indexes of pip and uv, to keep both from PyPI while a private index lacks its login.

They would skip the private index, and install a stranger's package that has a private one's name.
"""

import contextlib
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from graithd.state.sandbox_tools.config_formats import parse_ini

_PROJECT_FILES = "pyproject.toml", "uv.toml", "*requirements*.txt", "requirements/*.txt"
_OPTION = re.compile(r"""^[ \t]*(?:-i|--(extra-)?index-url)[ \t=]*["']?([^\s"']+)""", re.MULTILINE)


class PythonIndex(NamedTuple):
    """An index that `tool` asks about every package. With no tool, only some packages come from it."""

    tool: Literal["pip", "uv", ""]
    url: str
    name: str = ""
    is_main: bool = False  # It stands in for PyPI, and may be a mirror of it.


class PythonIndexes:
    """Collects the indexes that files and variables name, and the tools that log in with a keyring."""

    def __init__(self) -> None:
        self.found: list[PythonIndex] = []
        self.keyring_tools: set[str] = set()

    def add_file(self, name: str, text: str) -> list[PythonIndex]:
        """Add what a file of pip's, of uv's or of a project has, and return its indexes."""
        before = len(self.found)
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):  # Its tool refuses it.
            if name.endswith("pip.conf"):
                for section in parse_ini(text).values():
                    self._add_settings("pip", dict(section))
            elif name.endswith("uv.toml"):
                self._add_uv(tomllib.loads(text))
            elif name.endswith("pyproject.toml"):
                tools = tomllib.loads(text).get("tool", {})
                self._add_uv(tools.get("uv", {}))
                for source in (
                    each for x in ("poetry", "pdm") for each in tools.get(x, {}).get("source", [])
                ):
                    self.found.append(PythonIndex("", str(source.get("url"))))
            elif name.endswith(".txt"):
                for extra, url in _OPTION.findall(text):
                    self.found += (
                        PythonIndex("pip", url, "", not extra),
                        PythonIndex("uv", url, "", not extra),
                    )
        return self.found[before:]

    def add_variables(self, env: dict[str, str]) -> None:
        self._add_settings("pip", {k[4:].lower(): v for k, v in env.items() if k.startswith("PIP_")})
        self._add_settings("uv", {k[3:].lower(): v for k, v in env.items() if k.startswith("UV_")})
        for entry in env.get("UV_INDEX", "").split():
            name, _, url = entry.rpartition("=")
            self.found.append(PythonIndex("uv", url, name))

    def closing_variables(self, is_locked: Callable[[PythonIndex], bool]) -> dict[str, str]:
        """Return the variables that put a locked index in the place of PyPI, for each tool that has one."""
        names = {"pip": ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"], "uv": ["UV_DEFAULT_INDEX"], "": []}
        # The last one wins. A main index may be open to all, and only share its host with a private one.
        locked = sorted(filter(is_locked, self.found), key=lambda index: not index.is_main)
        return {name: index.url for index in locked for name in names[index.tool]}

    def _add_uv(self, document: dict[str, Any]) -> None:
        for table in document, document.get("pip", {}):
            self._add_settings("uv", table)
        for index in document.get("index", []):
            url, name = str(index["url"]), str(index.get("name", ""))
            self.found.append(
                PythonIndex("" if index.get("explicit") else "uv", url, name, bool(index.get("default")))
            )

    def _add_settings(self, tool: Literal["pip", "uv"], table: dict[str, Any]) -> None:
        table = {key.replace("_", "-"): value for key, value in table.items()}
        if table.get("keyring-provider", "") not in ("", "disabled"):
            self.keyring_tools.add(tool)
        for key in "index-url", "extra-index-url":
            urls = value.split() if isinstance(value := table.get(key, ""), str) else value
            self.found += (PythonIndex(tool, str(url), is_main=key == "index-url") for url in urls)


def project_files(checkout: Path) -> Iterator[Path]:
    """Yield the files in which a project can name its indexes."""
    for pattern in _PROJECT_FILES:
        yield from filter(Path.is_file, sorted(checkout.glob(pattern)))
