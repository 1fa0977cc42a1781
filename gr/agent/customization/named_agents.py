"""Named agents: presets of a prompt, a model and a set of tools for the built-in agent.

A named agent can narrow the permissions, and never widen them.
"""

from dataclasses import dataclass
from pathlib import Path

from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.permissions.rules import PermissionRule, split_rules
from gr.agent.permissions.tool_traits import MCP_PREFIX, canonical_name, traits_of
from protocol.errors import GraithError

# These values of `model` are Claude Code's shorthands, which name no provider's model.
_CLAUDE_MODEL_ALIASES = "inherit", "haiku", "sonnet", "opus", "fable"


@dataclass(frozen=True)
class NamedAgent:
    name: str
    description: str
    prompt: str = ""
    model: str = ""
    read_only: bool = False
    tools: tuple[str, ...] = ()  # An empty tuple admits every tool.
    max_turns: int = 0
    path: Path | None = None
    withheld: tuple[str, ...] = ()

    @classmethod
    def of(cls, file: MarkdownFile) -> "NamedAgent":
        """Build a named agent from its Markdown file."""
        tools, withheld = _tools(file.text("tools")), _tools(file.text("disallowedTools"))
        writes = not tools or any(map(_may_write, tools))
        writes = writes and file.text("permissionMode") != "plan"
        access = file.text("access") or ("full" if writes else "read-only")
        turns, model = file.text("max_turns") or file.text("maxTurns") or "0", file.text("model")
        if access not in ("full", "read-only"):
            raise GraithError("invalid", f"its access is {access!r}, and not full or read-only")
        if not turns.isdecimal():
            raise GraithError("invalid", f"its max_turns is {turns!r}, and not a number")
        return cls(
            file.name,
            file.description,
            file.body,
            model="" if model.removesuffix("[1m]") in _CLAUDE_MODEL_ALIASES else model,
            read_only=access != "full",
            tools=tools,
            max_turns=int(turns),
            path=file.path,
            withheld=withheld,
        )

    def has_tool(self, tool: str) -> bool:
        """Whether the named agent is offered the tool."""
        if self.read_only and traits_of(tool).effect == "edit":
            return False
        if any(PermissionRule(each).denies_all_of(tool) for each in self.withheld):
            return False
        names = tool, traits_of(tool).comes_with or tool
        return not self.tools or any(
            PermissionRule(each).allows_all_of(name) for each in self.tools for name in names
        )


def _tools(listed: str) -> tuple[str, ...]:
    """Parse a named agent's list of tools into graith's names for them. `Bash(git *)` becomes `Bash`."""
    names = (PermissionRule.parse(each.partition("(")[0]).tool for each in split_rules(listed))
    return tuple(map(canonical_name, names))


def _may_write(tool: str) -> bool:
    return tool.startswith(("*", MCP_PREFIX)) or traits_of(tool).effect in ("edit", "shell")


DEFAULT_AGENT = NamedAgent("build", "Reads, edits and runs commands.")
BUILTIN_AGENTS = [
    DEFAULT_AGENT,
    NamedAgent(
        "plan",
        "Only reads, and works out how to do something.",
        "Study the code, and answer with a plan: the steps, the files that each touches, and the risks.",
        read_only=True,
    ),
    NamedAgent(
        "explore",
        "Only searches and reads, to answer a question about code.",
        "Find the answer with as few reads as will do. Give it briefly, with each place as path:line.",
        read_only=True,
        tools=("Read", "Glob", "Grep", "Bash", "Lsp"),
    ),
]
