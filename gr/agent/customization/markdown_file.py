"""A Markdown file with front matter, which is what a skill, a command, an agent and a style each are."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gr.agent.customization import front_matter
from protocol.errors import GraithError

LARGEST = 256 << 10

_ARGUMENT = re.compile(r"\$ARGUMENTS(?:\[\d\])?|\$\d(?![.,]?\d)")


@dataclass
class Page:
    name: str
    body: str
    fields: dict[str, Any]
    path: Path | None = None  # None if it is graith's own.
    group: str = ""  # Its plugin or subfolder.

    @classmethod
    def read(cls, name: str, path: Path) -> "Page":
        if path.stat().st_size > LARGEST:
            raise GraithError("too_large", "it is over the limit of 256 KiB")
        fields, body = front_matter.split(path.read_text("utf-8-sig"))
        return cls(name, body.strip(), fields, path)

    @property
    def description(self) -> str:
        return " ".join((self.text("description") or self.body.partition("\n")[0].lstrip("# ")).split())

    def text(self, key: str) -> str:
        value = self.fields.get(key, "")
        return value.strip() if isinstance(value, str) else ", ".join(x for x in value if isinstance(x, str))

    def flag(self, key: str, default: bool) -> bool:
        value = self.text(key).lower()
        return value in ("true", "yes", "on", "1") if value else default

    def filled(self, arguments: str) -> str:
        """With $ARGUMENTS, and its words by number. Where it takes none of them, they follow it."""
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        # Claude Code once counted from $1, and now counts from $0. Files of both kinds are about.
        marks = set(_ARGUMENT.findall(self.body))
        first = 1 if marks.isdisjoint(["$0", "$ARGUMENTS[0]"]) else 0
        values = {"$ARGUMENTS": arguments}
        for index, word in enumerate(words[:10]):
            values |= {f"$ARGUMENTS[{index}]": word, f"${index + first}": word}
        text = _ARGUMENT.sub(lambda found: values.get(found[0], found[0]), self.body)  # awk keeps its $2.
        return f"{text}\n\n{arguments}".strip() if marks.isdisjoint(values) else text
