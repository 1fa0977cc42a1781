"""Gives MCP tools and parameters names that every model provider accepts.

No part of a tool's name contains `__`, which a permission rule would take for the end of the server's name.
"""

import hashlib
import re
from collections.abc import Callable, Iterable

MAX_NAME_CHARS = 64
MAX_SERVER_CHARS = 30


def tool_prefix(server: str) -> str:
    label = re.sub(r"[^A-Za-z0-9-]+", "_", server).strip("_")
    if not 0 < len(label) <= MAX_SERVER_CHARS:
        label = _with_hash(label, server, MAX_SERVER_CHARS)
    return f"mcp__{label}__"


def tool_names(server: str, tools: Iterable[str]) -> dict[str, str]:
    """Map each of a server's tool names to the name that the model is offered."""
    prefix = tool_prefix(server)
    names = _unique(tools, lambda name: re.sub(r"[^A-Za-z0-9-]+", "_", name), MAX_NAME_CHARS - len(prefix))
    return {original: prefix + safe for original, safe in names.items()}


def parameter_names(parameters: Iterable[str]) -> dict[str, str]:
    return _unique(parameters, lambda name: re.sub(r"[^A-Za-z0-9_.-]", "_", name), MAX_NAME_CHARS)


def _unique(names: Iterable[str], clean: Callable[[str], str], max_chars: int) -> dict[str, str]:
    """Map each tool or parameter name to a unique name that `clean` accepts and that fits in `max_chars`.

    A name that is valid already stays as it is, even if an earlier name would be cleaned to the same text.
    """
    given = dict.fromkeys(names, "")
    taken = {""}
    for name in sorted(given, key=lambda name: (clean(name) != name, name)):
        safe = clean(name)
        while safe in taken or len(safe) > max_chars:
            safe = _with_hash(safe, name + safe, max_chars)
        given[name] = safe
        taken.add(safe)
    return given


def _with_hash(start: str, whole: str, max_chars: int) -> str:
    return f"{start[: max_chars - 7]}-{hashlib.sha256(whole.encode()).hexdigest()[:6]}"
