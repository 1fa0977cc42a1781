"""A Markdown file with YAML front matter, which is what a skill, a command, an agent and a style each are."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protocol.errors import GraithError

LARGEST = 256 << 10

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.S)
# Such as `description: Use when: asked` or `argument-hint: [a] [b]`, which other agents accept.
_ONE_LINE = re.compile(r"""^([\w-]+):[ \t]+(?!["'|>]|\[[^][]*\][ \t]*$)(\S.*?)[ \t]*$(?!\n+[ \t]+\S)""", re.M)
_ARGUMENT = re.compile(r"\$(?:ARGUMENTS|([1-9])(?![\d.,]?\d))")


@dataclass
class Page:
    name: str
    body: str
    fields: dict[str, Any]
    path: Path | None = None  # None if it is graith's own.

    @classmethod
    def read(cls, name: str, path: Path) -> "Page":
        import yaml

        if path.stat().st_size > LARGEST:
            raise GraithError("too_large", "it is over the limit of 256 KiB")
        front = _FRONT_MATTER.match(text := path.read_text("utf-8-sig"))
        quoted = _ONE_LINE.sub(_as_quoted, front[1] or "") if front else ""
        try:
            fields = yaml.load(quoted, yaml.BaseLoader) or {}
        except (yaml.YAMLError, RecursionError) as error:
            raise GraithError(
                "invalid", f"its front matter is not YAML: {' '.join(str(error).split())}"
            ) from None
        if not isinstance(fields, dict):
            raise GraithError("invalid", "its front matter is not a list of `key: value` lines")
        return cls(name, text[front.end() if front else 0 :].strip(), fields, path)

    @property
    def description(self) -> str:
        return " ".join((self.text("description") or self.body.partition("\n")[0].lstrip("# ")).split())

    def text(self, key: str) -> str:
        value = self.fields.get(key, "")
        return value.strip() if isinstance(value, str) else ", ".join(x for x in value if isinstance(x, str))

    def filled(self, arguments: str) -> str:
        """With $ARGUMENTS, and its words as $1 to $9. Where it has none of those, they follow it."""
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        text, count = _ARGUMENT.subn(
            lambda found: "".join(words[int(found[1]) - 1 :][:1]) if found[1] else arguments, self.body
        )
        return text if count else f"{text}\n\n{arguments}".strip()


def _as_quoted(line: re.Match[str]) -> str:
    value = line[2].replace("'", "''")
    return f"{line[1]}: '{value}'"
