"""Describes a tool call for the person who has to approve it."""

import json
from typing import Any

from protocol.messages.hooks import MAX_DETAIL

_SUBJECT_KEYS = "command", "file_path", "filepath", "notebook_path", "url", "path", "plan"


def describe_call(tool: str, arguments: object) -> tuple[str, str]:
    """Return two texts for approving a tool call: what it acts on, and its diff if it is an edit.

    The first is the exact command, path or URL, with any flags that are set. For an MCP tool, or a call that
    has none of those, it is all the arguments as JSON.
    """
    fields = arguments if isinstance(arguments, dict) else {}
    # An MCP tool's `path` or `command` may be its least important argument, so all of them are shown.
    subjects = [] if tool.startswith("mcp_") else [fields.get(key) for key in _SUBJECT_KEYS]
    subject = next((each for each in subjects if each and isinstance(each, str)), None)
    if subject and tool == "apply_patch" and subject.startswith("*** Begin Patch"):
        files = [line.partition(": ")[2] for line in subject.splitlines() if line.startswith("*** ")]
        return _truncated("\n".join(filter(None, files))), _truncated(subject)
    if subject is None:
        return _truncated(json.dumps(arguments, ensure_ascii=False) if arguments else ""), ""
    # Flags are shown too: without `replace_all`, an edit would pass for a single replacement.
    options = [key for key, value in fields.items() if value is True]
    options += [f"{key} {fields[key]}" for key in ("workdir", "dir_path") if fields.get(key)]
    return _truncated(subject) + _truncated("".join(f"\n(with {each})" for each in options)), _truncated(
        _diff_of(fields)
    )


def _diff_of(fields: dict[str, Any]) -> str:
    if isinstance(fields.get("diff"), str):
        return str(fields["diff"])
    sides = [("-", "old_string"), ("+", "new_string"), ("+", "content"), ("+", "new_source")]
    return "\n".join(sign + line for sign, key in sides for line in str(fields.get(key, "")).splitlines())


def _truncated(text: str) -> str:
    text = text.encode(errors="replace").decode()
    over = len(text) - MAX_DETAIL
    return f"{text[:MAX_DETAIL]}\n[{over} more characters are not shown]" if over > 0 else text
