"""Names that every provider accepts. None has `__` within a part, where a rule would take it for the end."""

import hashlib
import re
from collections.abc import Callable, Iterable

LONGEST = 64
LONGEST_SERVER = 30


def prefix_of(server: str) -> str:
    label = re.sub(r"[^A-Za-z0-9-]+", "_", server).strip("_")
    return f"mcp__{label if 0 < len(label) <= LONGEST_SERVER else _marked(label, server, LONGEST_SERVER)}__"


def tool_names(server: str, tools: Iterable[str]) -> dict[str, str]:
    prefix = prefix_of(server)
    names = _unique(tools, lambda name: re.sub(r"[^A-Za-z0-9-]+", "_", name), LONGEST - len(prefix))
    return {theirs: prefix + ours for theirs, ours in names.items()}


def parameter_names(parameters: Iterable[str]) -> dict[str, str]:
    return _unique(parameters, lambda name: re.sub(r"[^A-Za-z0-9_.-]", "_", name), LONGEST)


def _unique(names: Iterable[str], clean: Callable[[str], str], room: int) -> dict[str, str]:
    """One that is valid keeps its name, whatever comes before it."""
    given = dict.fromkeys(names, "")
    taken = {""}
    for name in sorted(given, key=lambda name: (clean(name) != name, name)):
        ours = clean(name)
        while ours in taken or len(ours) > room:
            ours = _marked(ours, name + ours, room)
        given[name] = ours
        taken.add(ours)
    return given


def _marked(start: str, whole: str, room: int) -> str:
    return f"{start[: room - 7]}-{hashlib.sha256(whole.encode()).hexdigest()[:6]}"
