"""Parses the front matter of Markdown files leniently, since published files are often not valid YAML."""

import re
import textwrap
from typing import Any

from protocol.errors import GraithError

_FENCED = re.compile(r"\s*---[ \t]*\n(.*?\n)??[ \t]*---+[ \t]*(?:\n|\Z)", re.S)
_UNCLOSED = re.compile(r"\s*---[ \t]*\n[\w-]+:")
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:""", re.M)
_PROSE = "description", "argument-hint"  # In these fields, a colon, a bracket or a # is only text.


def split(text: str) -> tuple[dict[str, Any], str]:
    """Split a Markdown text into the fields of its front matter, and its body."""
    if not (fenced := _FENCED.match(text)):
        if _UNCLOSED.match(text):
            raise GraithError("invalid", "its front matter has no closing ---")
        return {}, text
    before, *entries = _KEY.split(textwrap.dedent(fenced[1] or ""))
    if any(line.partition("#")[0].strip() for line in before.split("\n")):
        raise GraithError("invalid", "its front matter is not a list of `key: value` lines")
    fields = {key: _value(key, written) for key, written in zip(entries[::2], entries[1::2], strict=True)}
    return fields, text[fenced.end() :]


def _value(key: str, written: str) -> Any:
    """Parse a front matter field's value as YAML, or return it as written if it is prose or invalid YAML.

    Each field is parsed alone, so that an invalid field spoils no other.
    """
    import yaml

    if key in _PROSE and not written.lstrip().startswith(("'", '"', "|", ">")):
        return written
    try:
        return yaml.load(f"value: {written}", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError):
        return written
