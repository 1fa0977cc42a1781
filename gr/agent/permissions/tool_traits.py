"""What each tool has declared about itself, looked up by the tool's name.

Defining a `Tool` class records its traits here. Permission rules, named agents, hooks and the front ends
consult them, so none of those keeps a list of tools.
"""

from typing import Literal, NamedTuple

# The most that a tool can do. "none" touches only the agent's own state, and runs unasked in every mode.
# "start" starts another agent. "call" is any other action that needs permission, such as an MCP tool's.
Effect = Literal["none", "read", "edit", "shell", "fetch", "start", "call"]

# How an editor draws a call. These are the tool kinds of the Agent Client Protocol.
DisplayKind = Literal["read", "search", "edit", "execute", "fetch", "think", "switch_mode", "other"]

MCP_PREFIX = "mcp__"


class ToolTraits(NamedTuple):
    """What a tool class declares about itself, such as its `effect`, with the defaults filled in.

    `Tool` says what each field means.
    """

    name: str
    effect: Effect = "call"
    shown_as: DisplayKind = "other"
    denied_with: tuple[str, ...] = ()
    allowed_with: tuple[str, ...] = ()
    comes_with: str = ""
    aliases: tuple[str, ...] = ()


_DEFAULTS: dict[Effect, tuple[DisplayKind, tuple[str, ...]]] = {
    "read": ("read", ("Read",)),
    "edit": ("edit", ("Edit", "Write")),
    "shell": ("execute", ("Bash",)),
    "fetch": ("fetch", ("WebFetch",)),
}
_declared: dict[str, ToolTraits] = {}


def default_traits(name: str, effect: Effect) -> ToolTraits:
    """Return the `ToolTraits` of a tool that sets only `effect`. The defaults are the most restrictive."""
    return ToolTraits(name, effect, *_DEFAULTS.get(effect, ("other", ())))


def declare(traits: ToolTraits) -> None:
    if traits.name in _declared:
        raise TypeError(f"there is a tool named {traits.name} already: rename this one, or set `judged_as`")
    _declared[traits.name] = traits


def is_declared(name: str) -> bool:
    return name in _declared


def traits_of(name: str) -> ToolTraits:
    """Return what the tool called `name` has declared about itself.

    A name with no `Tool` class, such as an MCP tool's, gets the effect "call", which needs permission.
    """
    return _declared.get(name) or ToolTraits(name)


def canonical_name(name: str) -> str:
    """Translate Claude Code's name for a tool into graith's. Any other name is returned as it is."""
    return next((each.name for each in _declared.values() if name in each.aliases), name)


def delegating_tools() -> list[str]:
    """Return the names of the tools that start another agent, and of any whose `comes_with` names those."""
    starters = [each.name for each in _declared.values() if each.effect == "start"]
    return starters + [each.name for each in _declared.values() if each.comes_with in starters]
