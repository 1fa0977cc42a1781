"""A Markdown file with front matter, which is how skills, commands, named agents and styles are written."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gr.agent.customization import front_matter
from protocol.errors import GraithError

MAX_MARKDOWN_BYTES = 256 << 10

_ARGUMENT = re.compile(r"\$ARGUMENTS(?:\[\d\])?|\$\d(?![.,]?\d)")


@dataclass
class MarkdownFile:
    name: str
    body: str
    fields: dict[str, Any]
    path: Path | None = None  # This is None if graith has it built in.
    group: str = ""  # This is the name of the file's plugin or subfolder.

    @classmethod
    def read(cls, name: str, path: Path) -> "MarkdownFile":
        if path.stat().st_size > MAX_MARKDOWN_BYTES:
            raise GraithError("too_large", "it is over the limit of 256 KiB")
        fields, body = front_matter.split(path.read_text("utf-8-sig"))
        return cls(name, body.strip(), fields, path)

    @property
    def description(self) -> str:
        return " ".join((self.text("description") or self.body.partition("\n")[0].lstrip("# ")).split())

    def text(self, key: str) -> str:
        """Return a field of the front matter as text. A list is joined with commas."""
        value = self.fields.get(key, "")
        return value.strip() if isinstance(value, str) else ", ".join(x for x in value if isinstance(x, str))

    def flag(self, key: str, default: bool) -> bool:
        value = self.text(key).lower()
        return value in ("true", "yes", "on", "1") if value else default

    def with_arguments(self, arguments: str) -> str:
        """Return the body with $ARGUMENTS, $1 and the like filled in.

        If the body uses none of the arguments, they are appended to it.
        """
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        # Claude Code has counted from $1 and from $0, and files of both kinds are in use.
        marks = set(_ARGUMENT.findall(self.body))
        first = 1 if marks.isdisjoint(["$0", "$ARGUMENTS[0]"]) else 0
        values = {"$ARGUMENTS": arguments}
        for index, word in enumerate(words[:10]):
            values |= {f"$ARGUMENTS[{index}]": word, f"${index + first}": word}
        # A placeholder with no argument stays, so that an awk script keeps its $2.
        text = _ARGUMENT.sub(lambda found: values.get(found[0], found[0]), self.body)
        return f"{text}\n\n{arguments}".strip() if marks.isdisjoint(values) else text
